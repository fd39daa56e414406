"""Detects the dialect of a CSV log, which a spreadsheet may have changed, and parses and formats rows in it."""

import csv
import dataclasses
import functools
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from drqn.errors import BadInput

KEY_COLUMN = "steps"
DELIMITERS = ",;\t|"
SAMPLE_BYTES = 8192
BOM = "\ufeff"
# Exactly three digits after a separator could be a thousands group, so they identify no decimal mark.
DECIMAL_NUMBER = re.compile(r"-?[\d.,'\s]*\d([.,])(?:\d{1,2}|\d{4,}|\d+[eE][-+]?\d+)")
# Digit groups as in 1,800,000 or 18,00,000, and an optional fraction after the other mark.
GROUPED_NUMBER = re.compile(
    r"-?[1-9]\d{0,2}(?P<separator>[.,])(?:\d{2,3}(?P=separator))*\d{3}(?P<fraction>(?!(?P=separator))[.,]\d+)?"
)


class _TitleRow(list[str]):
    """One line above the header, as a single field. It need not be valid CSV, so it is written back verbatim."""


@dataclasses.dataclass(frozen=True)
class CsvFormat:
    columns: tuple[str, ...]  # In file order, lowercase.
    header_index: int = 0  # The number of lines above the header.
    delimiter: str = ","
    decimal_mark: str = "."
    line_terminator: str = "\n"
    skip_initial_space: bool = False  # Whether a space precedes the opening quote of a field.

    def parse_rows(self, text: str) -> list[list[str]]:
        lines = _split_lines(text)
        title_rows: list[list[str]] = [_TitleRow([line]) for line in lines[: self.header_index]]
        reader = csv.reader(
            lines[self.header_index :], delimiter=self.delimiter, skipinitialspace=self.skip_initial_space
        )
        return title_rows + list(reader)

    def format_rows(self, rows: Iterable[Sequence[str]]) -> str:
        output = io.StringIO()
        writer = csv.writer(output, delimiter=self.delimiter, lineterminator=self.line_terminator)
        for row in rows:
            if isinstance(row, _TitleRow):
                output.write(row[0])
            else:
                writer.writerow(row)
        return output.getvalue()

    def parse_number(self, field: str) -> float | None:
        """Returns None if `field` is empty or not numeric. `decimal_mark` decides only ambiguous forms like 1.800."""
        text = re.sub(r"[\s'’]", "", field)
        if match := GROUPED_NUMBER.fullmatch(text):
            separator = match["separator"]
            if separator != self.decimal_mark or text.count(separator) > 1 or match["fraction"]:
                text = text.replace(separator, "")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return None

    def parse_step_counts(self, fields: Sequence[str]) -> list[float | None]:
        """Step counts are integers, so a field such as 1.800 shows that the column's mark is a thousands separator."""
        values = [self.parse_number(field) for field in fields]
        if all(value is None or value.is_integer() for value in values):
            return values
        other_format = dataclasses.replace(self, decimal_mark="," if self.decimal_mark == "." else ".")
        return [other_format.parse_number(field) for field in fields]

    def format_number(self, value: float) -> str:
        return str(int(value)) if value % 1 == 0 else f"{value:.8g}".replace(".", self.decimal_mark)


def read_text(path: Path, max_bytes: int = -1) -> str:
    """Returns "" for a missing file. `encode_text` restores any bytes that are not UTF-8."""
    try:
        with path.open("rb") as file:
            return file.read(max_bytes).decode(errors="surrogateescape")
    except FileNotFoundError:
        return ""


def escape_formula(text: str) -> str:
    """A spreadsheet evaluates a field that starts with one of these characters, unless an apostrophe precedes it."""
    return re.sub(r"^(?=\s*[-+=@])", "'", text)


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_format(path: Path) -> CsvFormat | None:
    """Returns None for a missing or blank file. Raises BadInput if it has no header with a steps column."""
    sample = read_text(path, SAMPLE_BYTES)
    if not sample.removeprefix(BOM).strip():
        return None
    if csv_format := _detect_format(sample):
        return csv_format
    raise BadInput(f"{path} has no header with a {KEY_COLUMN} column. Restore the header in UTF-8, or move the file.")


@functools.lru_cache(maxsize=16)  # Called for every appended row.
def _detect_format(sample: str) -> CsvFormat | None:
    lines = _split_lines(sample)
    candidates = [
        CsvFormat(columns, index, delimiter, skip_initial_space=f'{delimiter} "' in line)
        for index, line in enumerate(lines)
        if KEY_COLUMN in line.lower()
        for delimiter in DELIMITERS
        if KEY_COLUMN in (columns := _parse_header(line, delimiter)) and len(columns) > 1
    ]
    if not candidates:
        return None
    csv_format = max(candidates, key=lambda candidate: _rank_header(candidate, sample))
    rows = csv_format.parse_rows(sample)[csv_format.header_index + 1 :]
    numbers = (DECIMAL_NUMBER.fullmatch(field.strip()) for row in rows for field in row)
    decimal_mark = next((number[1] for number in numbers if number), "," if csv_format.delimiter == ";" else ".")
    line_terminator = match[0] if (match := re.search(r"\r\n|\r|\n", sample)) else "\n"
    return dataclasses.replace(csv_format, decimal_mark=decimal_mark, line_terminator=line_terminator)


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text.removeprefix(BOM), newline="").readlines()


def _parse_header(line: str, delimiter: str) -> tuple[str, ...]:
    fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return tuple(field.strip().lower() for field in fields)


def _rank_header(candidate: CsvFormat, sample: str) -> tuple[bool, int, int]:
    """A title may have a `steps` field too. The header is followed by step counts, and has the most column names."""
    key_index, has_data = candidate.columns.index(KEY_COLUMN), False
    for row in candidate.parse_rows(sample)[candidate.header_index + 1 :]:
        has_data = key_index < len(row) and candidate.parse_number(row[key_index]) is not None
        if has_data or any(KEY_COLUMN in field.lower() for field in row):
            break
    name_count = sum(bool(name) and candidate.parse_number(name) is None for name in candidate.columns)
    # Of equal candidates, the first precedes all the data. Without data, the last follows all the titles.
    return has_data, name_count, -candidate.header_index if has_data else candidate.header_index
