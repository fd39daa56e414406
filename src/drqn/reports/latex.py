"""Renders a report's table as a LaTeX tabular that needs no package."""

import re
import textwrap
import unicodedata

from drqn.reports.content import Report
from drqn.reports.footnotes import list_table_footnotes
from drqn.reports.summary import build_summary_table, compute_estimates
from drqn.reports.text import format_range

# Only a document class defines \section, so the file works both alone and in \input.
PROLOGUE = (
    r"\ifdefined\section\else\documentclass{article}\def\drqnend{\end{document}}"
    r"\pagestyle{empty}\begin{document}\noindent\fi"
)
EPILOGUE = r"\ifdefined\drqnend\expandafter\drqnend\fi"
MAX_INLINE_COLUMNS = 2
REPLACEMENTS = {
    **{character: rf"\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\, these would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\dots{}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "ε": r"$\varepsilon$",
    "λ": r"$\lambda$",  # Unicode spells it LAMDA.
    "Λ": r"$\Lambda$",
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδζηθικμνξπρστυφχψω"},
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΥΦΨΩ"},
    **{character: character for character in "ßæÆœŒøØłŁ°²³µ·‘’“”"},  # Every engine has these.
}
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def render_latex(report: Report) -> bytes:
    estimates = compute_estimates(report)
    table = build_summary_table(report, estimates)
    run_counts = [estimate.run_count for estimate in estimates if estimate.env_title] or [0]
    source = "evaluation" if report.uses_stored_scores else "training"
    counts = format_range(min(run_counts), max(run_counts))
    note = f"IQM [95% CI] of the {source} {report.metric.name}, over {counts} run{'s' * (counts != '1')}"
    rows = [cells for row in table.rows for cells in _format_row(row.cells)]
    lines = [
        *(f"% {line}" for line in textwrap.wrap(" ".join(list_table_footnotes(report, estimates)), 110)),
        PROLOGUE,
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\hline",
        " & ".join(map(escape_text, table.header)) + r" \\",
        r"\hline",
        *(" & ".join(cells) + r" \\" for cells in rows),
        r"\hline",
        rf"\multicolumn{{{len(table.header)}}}{{l}}{{\footnotesize {escape_text(note)}}}",
        r"\end{tabular}",
        EPILOGUE,
    ]
    return ("\n".join(lines) + "\n").encode()


def escape_text(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Prevents ligatures, such as a dash from --.


def _escape_character(character: str) -> str:
    if character in REPLACEMENTS or character.isascii():
        return REPLACEMENTS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in ACCENTS:
        return rf"\{ACCENTS[marks[0]]}{{{letter}}}"
    # pdfLaTeX would stop at this character, so it gets the code point. XeLaTeX and LuaLaTeX define \Umathchar.
    return rf"\ifdefined\Umathchar {character}\else(U+{ord(character):04X})\fi{{}}"


def _format_row(cells: list[str]) -> list[list[str]]:
    """In a wide table, the intervals get a row of their own, so that it fits a page."""
    label, numbers = escape_text(cells[0]), list(map(_format_numbers, cells[1:]))
    values, _, intervals = zip(*(number.partition(" ") for number in numbers), strict=True)
    if len(numbers) <= MAX_INLINE_COLUMNS or not any(intervals):
        return [[label, *numbers]]
    return [[label, *values], ["", *(rf"{{\scriptsize {interval}}}" for interval in intervals)]]


def _format_numbers(cell: str) -> str:
    return re.sub(r"(?<!e)-", "$-$", cell).replace("–", "--")
