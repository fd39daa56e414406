"""The command-line entry point: runs a command, prints its result or error, and returns the exit status."""

import contextlib
import dataclasses
import json
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from drqn.cli import evaluate, export, flags, list_runs, report, sweep
from drqn.commands.dispatch import run_play, run_training
from drqn.commands.results import OutputFailed, PlayGridResult, PlayResult, TrainResult
from drqn.config.loading import Request, Values, read_request
from drqn.errors import BadInput, Interrupted, RunFailed, suggest_match
from drqn.registry import NETWORK_KINDS
from drqn.runtime.console import format_flag, format_score, print_message, quote_argument
from drqn.runtime.streams import guard_standard_streams

DESCRIPTION = """\
Train and play DQN and DRQN agents on Atari, Retro and Gymnasium environments.

{examples}

Commands (%(prog)s COMMAND -h describes one):
{commands}"""
EXAMPLES = {
    "--env_name=Pong --preset=fast": "Train",
    "--restore=True": "Resume the newest run",
    "--train=False --net_path=PATH": "Play a model or a run",
}
RECORD_DESCRIPTION = "Records demonstrations to --output: from the model at --net_path or, without one, the keyboard."
RECORD_SETTINGS = ("output", "net_path", "env_name", "policy", "episodes", "play_epsilon", "seed", "render", "json")


class Command(NamedTuple):
    main: Callable[[Sequence[str], str], int]  # From the arguments after its name, and the program, to the exit status.
    usage: str
    summary: str


def _record(arguments: Sequence[str], program: str) -> int:
    overrides = flags.parse_flags(arguments, f"{program} record", RECORD_DESCRIPTION, RECORD_SETTINGS)
    if not overrides.get("output"):
        raise BadInput("record needs --output=PATH, the demonstration file to write.")
    policy = "model" if overrides.get("net_path") else "keyboard"
    return _train_or_play({"policy": policy} | overrides | {"train": False})


COMMANDS = {
    "sweep": Command(sweep.main, "--env_name=A,B --seed=1,2,3", "Train every combination of settings"),
    "list": Command(list_runs.main, "[DIRECTORY]", "List runs, with their status and scores"),
    "evaluate": Command(evaluate.main, "RUN... --episodes=N", "Play each run's model and store its score"),
    "report": Command(report.main, "RUN... --output=FILE", "Plot and compare runs"),
    "export": Command(export.main, export.USAGE, "Write a SavedModel, LiteRT or ONNX model"),
    "record": Command(_record, "--output=FILE", "Record demonstrations"),
}


def run() -> NoReturn:
    with guard_standard_streams():
        sys.exit(main(sys.argv[1:]))


def main(arguments: list[str]) -> int:
    try:
        name = arguments[0] if arguments else ""
        if name in COMMANDS:
            return COMMANDS[name].main(arguments[1:], _format_program())
        if name.isalpha():
            hint = suggest_match(name, COMMANDS) or " Training and play take only flags, written as --name=value."
            raise BadInput(f"{name!r:.80} is not a flag or one of the commands {', '.join(COMMANDS)}.{hint}")
        return _train_or_play(flags.parse_flags(arguments, _format_program(), _format_description()))
    except (BadInput, RunFailed) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _format_description() -> str:
    return DESCRIPTION.format(
        examples="\n".join(f"  %(prog)s {example:<33}{summary}" for example, summary in EXAMPLES.items()),
        commands="\n".join(f"  {f'{name} {usage}':<38}{summary}" for name, (_, usage, summary) in COMMANDS.items()),
    )


def _train_or_play(overrides: Values) -> int:
    request = read_request(overrides)
    as_json = request.values.get("json")
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        result, exit_status = _run_command(request)
    if as_json:
        print_message(json.dumps(dataclasses.asdict(result)))
    return exit_status


def _run_command(request: Request) -> tuple[TrainResult | PlayResult | PlayGridResult, int]:
    """Trains or plays, prints the result, and returns it with the exit status."""
    result: TrainResult | PlayResult | PlayGridResult
    try:
        result = run_training(request, time.monotonic()) if request.values.get("train", True) else run_play(request)
        exit_status = 0
    except Interrupted as interruption:
        result, exit_status = interruption.result, 128 + interruption.signal
    except OutputFailed as error:
        print(f"Error: {error}", file=sys.stderr)
        result, exit_status = error.result, 1
    if isinstance(result, PlayResult):
        _print_play_result(result)
    elif isinstance(result, PlayGridResult):
        for point in result.results:
            flags_text = " ".join(format_flag(name, point.protocol[name]) for name in result.varied_settings)
            _print_play_result(point, prefix=f"{flags_text}: ")
    else:
        _print_train_result(result, request.values, is_interrupted=bool(exit_status))
    return result, exit_status


def _print_train_result(result: TrainResult, requested: Values, is_interrupted: bool) -> None:
    from drqn.commands.code_settings import format_code_flags

    score = "no completed episode yet" if result.score is None else f"recent score {format_score(result.score)}"
    print_message(
        f"{'Stopped' if is_interrupted else 'Finished'} at step {result.steps:,}: {result.updates:,} updates, {score}."
    )
    print_message(f"Model: {result.model}")
    play_flags = format_flag("net_path", result.model) + format_code_flags(requested, NETWORK_KINDS)
    print_message(f"Play it:  {_format_program()} --train=False {play_flags}")
    if is_interrupted:
        print_message(
            f"Continue: {_format_program()} {format_flag('restore', result.run)}{format_code_flags(requested)}"
        )


def _print_play_result(result: PlayResult, prefix: str = "") -> None:
    if result.mean is None:
        print_message(f"{prefix}No episode was completed.")
        return
    line = f"Mean of {len(result.scores)} episode{'s' * (len(result.scores) > 1)}: {format_score(result.mean, 2)}"
    if result.interval:
        line += " (95% interval {} to {})".format(*(format_score(bound, 2) for bound in result.interval))
    if result.human_normalized is not None:
        line += f", human-normalized {result.human_normalized:.0%}"
    if result.truncated:
        line += f"; {result.truncated} truncated"
    if result.auto_fire:
        line += "; FIRE pressed after each lost life (--auto_fire)"
    print_message(prefix + line)
    if len(result.state_means) > 1:
        for state, mean in result.state_means.items():
            print_message(f"  {state}: {format_score(mean, 2)} (mean of {result.states.count(state)})")


def _format_program() -> str:
    """Returns the command that starts this program, in the form that the user invoked."""
    script, python = Path(sys.argv[0]), _format_executable(sys.executable, "python", "python3")
    if script.stem == "drqn":
        return _format_executable(sys.argv[0], "drqn")
    return {"main.py": f"{python} {quote_argument(sys.argv[0])}", "__main__.py": f"{python} -m drqn"}.get(
        script.name, "drqn"
    )


def _format_executable(path: str, *names: str) -> str:
    """The first of `names` that PATH finds in the directory of `path`, else `path`: a venv may not be activated."""
    for name in names:
        if (found := shutil.which(name)) and Path(found).parent.resolve() == Path(path).parent.resolve():
            return name
    return quote_argument(path)
