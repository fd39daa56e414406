"""Parses the path arguments of the commands that take many runs."""

import os
from collections.abc import Iterable
from pathlib import Path

from drqn.errors import BadInput

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
RUNS_PARAMETER = "RUN (a run directory, or a directory with runs under it)"


def parse_path(value: object, parameter_name: str) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise BadInput(f"{parameter_name} must be a path, not {value!r:.80}.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises for an unknown user.


def parse_paths(values: object, parameter_name: str) -> list[Path]:
    """Accepts one path, or an iterable of at least one."""
    items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not (paths := [parse_path(item, parameter_name) for item in items]):
        raise BadInput(f"Pass at least one path as {parameter_name}.")
    return paths
