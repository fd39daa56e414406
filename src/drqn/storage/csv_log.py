"""Appends to and rolls back a CSV log, preserving its dialect, its row order and any user-added columns."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from drqn.storage import files
from drqn.storage.csv_format import BOM, KEY_COLUMN, CsvFormat, encode_text, escape_formula, read_format, read_text

Row = Mapping[str, float | str]
TEXT_COLUMNS = ("state",)


def get_pending_path(path: Path) -> Path:
    """Returns the file that buffers the rows of `path` while `path` cannot be written."""
    return path.with_suffix(".pending.csv")


def append_rows(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    """The format is detected on every call, since a spreadsheet can re-save the file during a run."""
    csv_format = read_format(path)
    if csv_format is None:
        csv_format = CsvFormat(tuple(columns))
        path.write_bytes(encode_text(csv_format.format_rows([columns])))
    elif missing_columns := [name for name in columns if name.lower() not in csv_format.columns]:
        csv_format = _add_columns(path, csv_format, missing_columns)
    lowercase_rows = ({name.lower(): value for name, value in row.items()} for row in rows)
    text = csv_format.format_rows(
        [_format_field(csv_format, row.get(name.lower(), "")) for name in csv_format.columns] for row in lowercase_rows
    )
    with path.open("a+b") as file:
        file.seek(-1, os.SEEK_END)
        separator = "" if file.read(1) in b"\r\n" else csv_format.line_terminator
        file.write(encode_text(separator + text))


def _format_field(csv_format: CsvFormat, value: float | str) -> str:
    return escape_formula(value) if isinstance(value, str) else csv_format.format_number(value)


def merge_pending_rows(path: Path) -> None:
    pending_path = get_pending_path(path)
    if csv_format := read_format(pending_path):
        # Opening for writing raises if either file is locked. A locked pending file would be merged twice.
        pending_path.open("ab").close()
        append_rows(path, csv_format.columns, [])
        rows = []
        for fields in csv_format.parse_rows(read_text(pending_path))[csv_format.header_index + 1 :]:
            values = {
                name: field if name in TEXT_COLUMNS else csv_format.parse_number(field)
                for name, field in zip(csv_format.columns, fields, strict=False)
            }
            rows.append({name: value for name, value in values.items() if value is not None})
        append_rows(path, csv_format.columns, rows)
        pending_path.unlink()


def drop_rows_after(path: Path, steps: int) -> None:
    """Drops the rows whose steps column exceeds `steps`, and a last row that a killed process left incomplete."""
    if (csv_format := read_format(path)) is None:
        return
    text = read_text(path)
    rows = csv_format.parse_rows(text)
    key_index, data_start = csv_format.columns.index(KEY_COLUMN), csv_format.header_index + 1
    fields = {index: row[key_index] for index, row in enumerate(rows) if index >= data_start and key_index < len(row)}
    row_steps = dict(zip(fields, csv_format.parse_step_counts(list(fields.values())), strict=True))
    last_index = len(rows) - 1
    is_incomplete = not text.endswith(("\r", "\n")) and len(rows[-1]) < len(csv_format.columns)
    if is_incomplete and row_steps.get(last_index, 0) is not None:
        row_steps[last_index] = math.inf
    retained_rows = [row for index, row in enumerate(rows) if (row_steps.get(index) or 0) <= steps]
    if len(retained_rows) < len(rows):
        _rewrite_file(path, text, csv_format, retained_rows)


def _add_columns(path: Path, csv_format: CsvFormat, names: Sequence[str]) -> CsvFormat:
    text = read_text(path)
    rows = csv_format.parse_rows(text)
    rows[csv_format.header_index] += names
    for row in rows[csv_format.header_index + 1 :]:
        row += [""] * len(names)
    _rewrite_file(path, text, csv_format, rows)
    return dataclasses.replace(csv_format, columns=(*csv_format.columns, *names))


def _rewrite_file(path: Path, old_text: str, csv_format: CsvFormat, rows: Sequence[Sequence[str]]) -> None:
    files.write_atomically(path, encode_text(BOM * old_text.startswith(BOM) + csv_format.format_rows(rows)))
