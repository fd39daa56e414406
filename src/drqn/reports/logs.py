"""Parses CSV logs, including those that are still being written or were re-saved by a spreadsheet."""

import contextlib
import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from drqn.errors import BadInput
from drqn.storage.csv_format import CsvFormat, read_format
from drqn.storage.files import report_read_errors

REPAIR_HINT = "Repair the file, or move it out of the run directory."
# Matches a number whose comma cannot be a thousands separator.
DECIMAL_COMMA = re.compile(r",(\d{1,2}|\d{4,})$|,\d+[eE]|^-?0,|\..*,")


def read_log(path: Path, columns: Sequence[str], optional_columns: Sequence[str] = ()) -> np.ndarray:
    """Returns [rows, columns + optional_columns], sorted by the first column.

    A missing optional value is NaN, and a missing file has no rows.
    """
    with report_read_errors(path, "a CSV file in UTF-8", REPAIR_HINT):
        try:
            text = path.read_text("utf-8-sig")
        except FileNotFoundError:
            text = ""
    # Without a line terminator, the header may be incomplete.
    if "\n" not in text or not (csv_format := read_format(path)):
        return np.empty((0, len(columns) + len(optional_columns)))
    with report_read_errors(path, "a CSV file in UTF-8", REPAIR_HINT):
        rows = _parse_table(text, csv_format, columns, optional_columns)
    rows = rows[np.isfinite(rows[:, : len(columns)]).all(axis=1)]
    return rows[np.argsort(rows[:, 0], kind="stable")]


def list_columns(path: Path) -> list[str]:
    """Empty if the header is missing or invalid, which `read_log` reports."""
    with contextlib.suppress(BadInput):
        return list(dict.fromkeys(csv_format.columns)) if (csv_format := read_format(path)) else []
    return []


def _parse_table(
    text: str, csv_format: CsvFormat, columns: Sequence[str], optional_columns: Sequence[str]
) -> np.ndarray:
    header = csv_format.columns
    if missing_columns := [column for column in columns if column not in header]:
        raise BadInput(f"The header has no {missing_columns[0]} column. {REPAIR_HINT}")
    header_line_count = csv_format.header_index + 1
    body = "".join(text.split("\n", header_line_count)[header_line_count:])

    # An unterminated last line is complete if it reaches the last column, which has one digit or is not parsed.
    terminated_lines, _, last_line = body.rpartition("\n")
    if last_line.count(csv_format.delimiter) < max(index for index, name in enumerate(header) if name):
        body = terminated_lines
    all_columns = [*columns, *optional_columns]
    present_columns = [column for column in all_columns if column in header]
    indices = [header.index(column) for column in present_columns]
    values = _parse_body(body, csv_format.delimiter, indices, header_line_count + 1)
    rows = np.full((len(values), len(all_columns)), np.nan)
    rows[:, [all_columns.index(column) for column in present_columns]] = values
    return rows


def _parse_body(body: str, delimiter: str, indices: Sequence[int], first_line_number: int) -> np.ndarray:
    if not re.search(r"\S", body):
        return np.empty((0, len(indices)))
    if delimiter == ",":
        with contextlib.suppress(ValueError):
            return np.loadtxt(io.StringIO(body), delimiter=",", quotechar='"', comments=None, usecols=indices, ndmin=2)
    return _parse_lines(body, delimiter, indices, first_line_number)


def _parse_lines(body: str, delimiter: str, indices: Sequence[int], first_line_number: int) -> np.ndarray:
    """Slower than `np.loadtxt`, but accepts empty fields and localized numbers, and reports invalid lines."""
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True)
    lines = {number: [field.strip() for field in fields] for number, fields in enumerate(reader, first_line_number)}
    numeric_fields = [fields[index] for fields in lines.values() for index in indices if index < len(fields)]
    # `CsvFormat.decimal_mark` comes from a prefix of the file, which may be ambiguous, and rows may mix both marks.
    has_decimal_comma = any(map(DECIMAL_COMMA.search, numeric_fields)) or (
        delimiter == ";" and not any("." in field for field in numeric_fields)
    )
    thousands_separator = re.compile(rf"(?<=\d)[{'.' if has_decimal_comma else ','}\s'’](?=\d{{3}}(?!\d))")
    rows = []
    for line_number, fields in lines.items():
        if any(fields):
            try:
                texts = [thousands_separator.sub("", fields[index]) or "nan" for index in indices]
                rows.append([float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for text in texts])
            except (ValueError, IndexError):
                raise BadInput(
                    f"Line {line_number} is not a row of numbers: {delimiter.join(fields)!r:.60}. {REPAIR_HINT}"
                ) from None
    return np.array(rows).reshape(-1, len(indices))
