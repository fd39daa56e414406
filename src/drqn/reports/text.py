"""Formats names, numbers and tables as plain text, without matplotlib."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MISSING_VALUE_TEXT = "–"
MAX_TEXT_LENGTH = 200


class Row(NamedTuple):
    cells: list[str]
    color: str | None = None  # Set in the row of a group.
    is_nested: bool = False  # Set in the row of a run, which is indented under its group.


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[Row]


def sanitize_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Replaces unprintable characters, and elides the middle of a long text, since names often differ in a suffix."""
    text = "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in text)
    return text if len(text) <= max_length else f"{text[: (max_length - 1) // 2]}…{text[-(max_length // 2) :]}"


def format_setting_value(settings: Mapping[str, Any], name: str) -> str:
    value = settings.get(name, MISSING_VALUE_TEXT)
    return sanitize_text(",".join(map(str, value)) or "[]" if isinstance(value, list) else str(value))


def get_number_format(value: float) -> str:
    """Returns the format spec for `value`, and for the spread that is shown with it."""
    return "#.3g" if 0 < abs(value) < 1 else "z,.2f" if abs(value) < 1000 else "z,.0f"


def format_range(minimum: float, maximum: float) -> str:
    return f"{minimum:,.0f}" if minimum == maximum else f"{minimum:,.0f} to {maximum:,.0f}"


def format_table(table: Table, text_column_count: int = 1) -> list[str]:
    """Returns lines that are aligned in a monospace font: the leading text columns left, and the others right."""
    grid = [table.header, *(row.cells for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return [
        "   ".join(
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        for cells in grid
    ]
