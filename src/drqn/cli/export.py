"""Parses the arguments of `drqn export`, and prints its result."""

import dataclasses
from collections.abc import Sequence

from drqn import api
from drqn.cli import flags
from drqn.commands.export_options import OPTIONS
from drqn.config.settings import SETTINGS
from drqn.errors import BadInput
from drqn.registry import NETWORK_KINDS
from drqn.runtime.console import print_message

USAGE = "PATH --output=OUT"
DESCRIPTION = """\
Writes a SavedModel, LiteRT or ONNX model that runs without drqn. It maps the raw
observation and a state to the action and the next state. PATH is a model file
or a run directory."""
CODE_FLAGS = {
    **{kind: f"The custom {kind} that the model was trained with" for kind in NETWORK_KINDS},
    "env_name": "The MODULE:ID of a model that records no observation space",
    "env_wrappers": "That environment's wrappers",
}


def main(arguments: Sequence[str], program: str) -> int:
    """Returns the exit status. `arguments` follow `export` on the command line, and `program` precedes it."""
    options = OPTIONS | {
        name: dataclasses.replace(SETTINGS[name], help=text, default=None, choices=())
        for name, text in CODE_FLAGS.items()
    }
    paths, values = flags.parse_command(arguments, f"{program} export", USAGE, DESCRIPTION, options)
    if len(paths) != 1:
        raise BadInput(f"export takes one model file or run directory, not {len(paths)}: {program} export {USAGE}")
    result = api.export(paths[0], values.pop("output", None), **values)
    print_message(f"{result.format} model: {result.output}")
    width = max(map(len, result.inputs | result.outputs))
    for title, tensors in (("Input ", result.inputs), ("Output", result.outputs)):
        for name, description in tensors.items():
            print_message(f"  {title}  {name:<{width}}  {description}")
    print_message(f"The state is zeros at an episode's start. Actions: {' '.join(result.action_names):.200}")
    return 0
