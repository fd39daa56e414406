"""Parses the arguments of `drqn sweep`, and prints its result."""

import dataclasses
import json
import sys
from collections.abc import Sequence

from drqn import api
from drqn.cli import flags
from drqn.config.settings import SETTINGS
from drqn.errors import Interrupted
from drqn.runtime.console import print_message
from drqn.runtime.streams import redirect_stdout_to_stderr
from drqn.sweeps.options import OPTIONS

DESCRIPTION = """\
Trains every combination of the listed values as a separate run on Ray, and writes a report.

  %(prog)s --env_name=Pong,Breakout --network_type=dqn,drqn --seed=1,2,3 --preset=fast

It takes the training flags. A comma-separated list is an axis of the grid, as is a list in the --config file, where a
list-valued setting takes a list of lists. atari57 and atari5 are sets of Atari games. --threads is the CPU count per
run. Repeat the command to resume the unfinished runs."""


def main(arguments: Sequence[str], program: str) -> int:
    """Returns the exit status. `arguments` follow `sweep` on the command line, and `program` precedes it."""
    raw_flags = flags.parse_raw_flags(arguments, f"{program} sweep", DESCRIPTION, OPTIONS)
    as_json = SETTINGS["json"].read(raw_flags.get("json", False))
    with redirect_stdout_to_stderr(as_json):
        try:
            result = api.sweep(**raw_flags)
            exit_status = 1 if result.failed else 0
        except Interrupted as interruption:
            result, exit_status = interruption.result, 128 + interruption.signal
        for run_directory, error_message in result.failed.items():
            print(f"Error: {run_directory} failed. {error_message}", file=sys.stderr)
        if exit_status:
            print_message(
                f"{len(result.finished)} of {len(result.runs)} runs have finished. "
                "Repeat the command to resume the rest."
            )
    if as_json:
        print_message(json.dumps(dataclasses.asdict(result)))
    return exit_status
