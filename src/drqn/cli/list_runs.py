"""Parses the arguments of `drqn list`, and prints its table."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence

from drqn.api import list_runs
from drqn.cli import flags
from drqn.commands.results import RunInfo
from drqn.config.settings import SETTINGS
from drqn.reports.text import MISSING_VALUE_TEXT, Row, Table, format_table, sanitize_text
from drqn.runtime.console import format_score, print_message

USAGE = "[DIRECTORY] [--json]"
DESCRIPTION = """\
Lists the runs at any depth under DIRECTORY, by default the current one. Score is
the mean of the last 20 training episodes, and Evaluation is from drqn evaluate."""
HEADER = ["Run", "Environment", "Agent", "Status", "Steps", "Score", "Evaluation"]


def main(arguments: Sequence[str], program: str) -> int:
    """Returns the exit status. `arguments` follow `list` on the command line, and `program` precedes it."""
    options = {"json": SETTINGS["json"]}
    paths, values = flags.parse_command(arguments, f"{program} list", USAGE, DESCRIPTION, options)
    as_json = SETTINGS["json"].read(values.get("json", False))
    with contextlib.redirect_stdout(sys.stderr):
        runs = list_runs(paths or ".")
    if as_json:
        print_message(json.dumps({"runs": list(map(dataclasses.asdict, runs))}))
    elif runs:
        print_message("\n".join(format_table(Table("", HEADER, list(map(_format_row, runs))), text_column_count=4)))
    else:
        print_message(f"No run found in {', '.join(paths) or 'the current directory'}.")
    for error in (run.error for run in runs if run.error):
        print(f"Warning: {error}", file=sys.stderr)
    return 0


def _format_row(run: RunInfo) -> Row:
    steps = (
        None
        if run.steps is None
        else f"{run.steps:,}" + f" of {run.total_steps:,}" * (run.steps < (run.total_steps or 0))
    )
    score, evaluation = (None if value is None else format_score(value) for value in (run.score, run.evaluation_score))
    cells = (
        run.run,
        run.env_name,
        run.agent,
        run.status,
        steps,
        score,
        evaluation or "outdated" * run.has_outdated_score,
    )
    return Row([sanitize_text(cell or MISSING_VALUE_TEXT, 1000) for cell in cells])
