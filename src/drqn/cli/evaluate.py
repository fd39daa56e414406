"""Parses the arguments of `drqn evaluate`, and prints its result."""

import dataclasses
import json
import sys
from collections.abc import Sequence

from drqn.api import evaluate
from drqn.cli import flags
from drqn.config.loading import PUBLIC_SETTINGS
from drqn.errors import Interrupted
from drqn.runtime.console import print_message
from drqn.runtime.streams import redirect_stdout_to_stderr

USAGE = "RUN... [--episodes=N] [--name=value ...]"
DESCRIPTION = """\
Plays the latest model of every run at any depth under each RUN, and stores the
scores with the run, for drqn report and drqn list. A run may be training.
It takes play's protocol settings. Each is by default the run's own."""
SHOWN_OPTIONS = {
    **{name: PUBLIC_SETTINGS[name] for name in ("episodes", "device", "threads", "json")},
    **{
        name: dataclasses.replace(PUBLIC_SETTINGS[name], default=None, is_play_axis=False)
        for name in ("play_epsilon", "max_steps", "sticky_actions", "flicker", "env_kwargs")
    },
    "seed": dataclasses.replace(PUBLIC_SETTINGS["seed"], help="The seed of the episodes"),
}


def main(arguments: Sequence[str], program: str) -> int:
    """Returns the exit status. `arguments` follow `evaluate` on the command line, and `program` precedes it."""
    paths, values = flags.parse_command(
        arguments, f"{program} evaluate", USAGE, DESCRIPTION, PUBLIC_SETTINGS | SHOWN_OPTIONS, SHOWN_OPTIONS
    )
    as_json = PUBLIC_SETTINGS["json"].read(values.pop("json", False))
    with redirect_stdout_to_stderr(as_json):
        try:
            result = evaluate(paths, **values)
            exit_status = 1 if result.failed else 0
        except Interrupted as interruption:
            result, exit_status = interruption.result, 128 + interruption.signal
        for run_directory, error_message in result.failed.items():
            print(f"Error: {run_directory} was not evaluated. {error_message}", file=sys.stderr)
        print_message(f"Stored the scores of {len(result.evaluated)} run{'s' * (len(result.evaluated) != 1)}.")
    if as_json:
        print_message(json.dumps(dataclasses.asdict(result)))
    return exit_status
