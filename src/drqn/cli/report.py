"""Parses the arguments of `drqn report`."""

import dataclasses
from collections.abc import Sequence

from drqn.cli import flags
from drqn.commands.report import DEFAULT_OUTPUT, report
from drqn.errors import BadInput
from drqn.reports.options import REPORT_OPTIONS
from drqn.runtime.console import print_message

USAGE = "RUN... [--output=FILE] [--name=value ...]"
DESCRIPTION = """\
Plots and tabulates the runs at any depth under each RUN. Runs that differ only
in seed form a group, which has a mean curve with a 95%% confidence band.

  %(prog)s runs --label=dqn=DQN --output=curves.pdf --output=table.tex"""
REPEATABLE_OPTIONS = {
    "output": dataclasses.replace(
        REPORT_OPTIONS["title"],
        name="output",
        is_path=True,
        default=DEFAULT_OUTPUT,
        help="A web page (.html), figure (.pdf, .svg, .png) or table (.csv, .tex). Repeat it for several",
    ),
    "label": dataclasses.replace(
        REPORT_OPTIONS["title"],
        name="label",
        help="VALUE=TEXT: the label of the group with that value of the grouping setting. Repeat it, in display order",
    ),
}


def main(arguments: Sequence[str], program: str) -> int:
    """Returns the exit status. `arguments` follow `report` on the command line, and `program` precedes it."""
    options = REPEATABLE_OPTIONS | REPORT_OPTIONS
    paths, values = flags.parse_command(
        arguments, f"{program} report", USAGE, DESCRIPTION, options, repeatable_names=REPEATABLE_OPTIONS
    )
    outputs: list[str] = values.pop("output", [DEFAULT_OUTPUT])
    labels = _parse_labels(values.pop("label", []))
    for path in report(paths, outputs, labels=labels, **values):
        print_message(f"Report: {path}")
    return 0


def _parse_labels(items: Sequence[str]) -> dict[str, str]:
    labels = {}
    for item in items:
        key, _, text = item.partition("=")
        if not text.strip() or key in labels:
            raise BadInput(f"--label must be VALUE=TEXT, once per value, such as --label=dqn=DQN, not {item!r:.80}.")
        labels[key] = text
    return labels
