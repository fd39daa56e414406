"""States and scenarios that are passed by path, instead of by their name in an integration."""

import gzip
import json
import os
from pathlib import Path
from typing import Any

from drqn.errors import BadInput

GZIP_MAGIC = b"\x1f\x8b"


def is_path(value: str, suffix: str) -> bool:
    """A value without a directory is a name, unless it has `suffix` and that file exists."""
    return "/" in value or os.sep in value or (value.endswith(suffix) and os.path.isfile(value))  # noqa: PTH113


def get_state_name(state: str) -> str:
    """`state` is resolved: a name, or an absolute path."""
    return Path(state).name.removesuffix(".state")


def list_state_files(value: str) -> list[str]:
    """Returns the absolute path of the file `value`, or those of the states in the directory `value`."""
    path = _make_absolute(value)
    if os.path.isdir(path) and (files := sorted(path.glob("[!._]*.state"))):  # noqa: PTH112 - Path's methods can raise.
        return list(map(str, files))
    if not os.path.isfile(path):  # noqa: PTH113
        raise BadInput(
            f"The Retro state {path!s:.300} is neither a file nor a directory with .state files. "
            "Pass its current path as --retro_state."
        )
    return [str(path)]


def find_scenario_file(value: str) -> str:
    path = _make_absolute(value)
    if path.suffix != ".json" or not os.path.isfile(path):  # noqa: PTH113
        raise BadInput(f"The scenario {path!s:.300} is not a .json file. Pass its current path as --retro_scenario.")
    return str(path)


def read_state(path: Path) -> bytes:
    """stable-retro's states are compressed, but the bytes of `em.get_state()` are accepted too."""
    content = path.read_bytes()
    return gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"Cannot start the Retro game: {path} is not a JSON object: {error}. Correct it.") from None


def list_scripts(scenario: str) -> list[Path]:
    """The Lua files that a scenario runs. Empty for a name, whose scripts belong to its integration."""
    if not is_path(scenario, ".json"):
        return []
    path = Path(find_scenario_file(scenario))
    scripts = read_json_object(path).get("scripts") or []
    if not isinstance(scripts, list):
        raise BadInput(f'"scripts" in {path} must be a list of file names, such as ["script.lua"].')
    return [path.parent / str(script) for script in scripts]


def _make_absolute(value: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(value)))  # noqa: PTH100, PTH111 - Path's methods can raise.
