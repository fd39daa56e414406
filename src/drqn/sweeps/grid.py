"""Expands the lists in flags and in a settings file into their Cartesian product."""

import contextlib
import dataclasses
import itertools
import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from drqn.config.declaration import Scope, Setting
from drqn.config.keywords import Keywords
from drqn.config.loading import Values, merge_overrides, normalize_name, parse_file, parse_values
from drqn.config.settings import SETTINGS
from drqn.envs import atari_names
from drqn.errors import BadInput
from drqn.scores import load_reference_scores

MAX_TRIALS = 10_000
ATARI_5 = ("battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert")  # Aitchison et al., ICML 2023.
ATARI_SUITE_PATTERN = re.compile(r"(?i)atari-?(?P<size>57|5)(?P<version>-v[045])?")
SWEEPABLE_LOCAL_SETTINGS = ("preset", "net_path")  # Local in scope, but they affect learning.
MAX_TABLE_DEPTH = 3


class SettingKey(NamedTuple):
    name: str
    table_path: tuple[str, ...] | None = None  # The enclosing tables in the settings file, or None for a flag.


@dataclasses.dataclass(frozen=True)
class GridPoint:
    """One combination of the grid, with a single value per setting."""

    flags: Values
    file_settings: dict[str, Any]
    varied_settings: Values  # The values on the axes that have more than one value.

    def remove_setting(self, name: str) -> "GridPoint":
        layers = (self.flags, self.file_settings, self.varied_settings)
        return GridPoint(*(_remove_key(values, name) for values in layers))

    @contextlib.contextmanager
    def create_overrides(self) -> Iterator[Values]:
        """Yields `flags`, with `config` naming a temporary copy of `file_settings`.

        The copy is loaded like any settings file: its tables apply, and it cannot request an import.
        """
        if not self.flags.get("config"):
            yield self.flags
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "settings.json")
            path.write_text(json.dumps(self.file_settings, default=str))
            try:
                yield self.flags | {"config": str(path)}
            except BadInput as error:
                error.args = (str(error).replace(str(path), self.flags["config"]),)
                raise


def _remove_key(values: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns a copy of `values` without the key `name` at any depth."""
    return {
        key: _remove_key(value, name) if isinstance(value, dict) and key not in SETTINGS else value
        for key, value in values.items()
        if key != name
    }


def expand_grid(flags: Mapping[str, Any]) -> list[GridPoint]:
    axes = {SettingKey(normalize_name(name)): _parse_axis(name, value) for name, value in flags.items()}
    (config_path,) = axes.get(SettingKey("config"), [None])
    file_settings = _read_settings_file(config_path) if config_path else {}
    try:
        for table_path, name, value in _flatten_tables(file_settings, ()):
            key, axis = SettingKey(normalize_name(name), table_path), _parse_axis(name, value)
            axes[key] = axis[:1] if SettingKey(key.name) in axes else axis  # A flag overrides the file's axis.
    except ValueError as error:  # BadInput, or an integer that exceeds Python's digit limit for str().
        raise BadInput(f"--config={config_path}: {error}") from None
    axis_sizes = {key: len(axis) for key, axis in axes.items() if len(axis) > 1}
    if math.prod(axis_sizes.values()) > MAX_TRIALS:
        shape = " × ".join(f"{size} {key.name}" for key, size in axis_sizes.items())
        raise BadInput(f"The grid has over {MAX_TRIALS:,} runs: {shape}. Split it into several sweeps.")

    combinations = itertools.product(*axes.values())
    return [_create_point(dict(zip(axes, values, strict=True)), axis_sizes) for values in combinations]


def _create_point(values: Mapping[SettingKey, Any], varied_keys: Iterable[SettingKey]) -> GridPoint:
    point = GridPoint({}, {}, {key.name: values[key] for key in varied_keys})
    for key, value in values.items():
        table = point.flags if key.table_path is None else point.file_settings
        for table_name in key.table_path or ():
            table = table.setdefault(table_name, {})
        table[key.name] = value
    return point


def _parse_axis(raw_name: str, value: Any) -> list[Any]:
    """Returns the validated, distinct values of one setting."""
    name = normalize_name(raw_name)
    items = _split_values(SETTINGS[name], value) if name in SETTINGS else [value]
    if not items:
        raise BadInput(f"--{name} is an empty list. Pass at least one value, or remove it.")
    axis = list(dict.fromkeys(parse_values({raw_name: item})[name] for item in items))
    if len(axis) > 1 and SETTINGS[name].scope in (Scope.COMMAND, Scope.LOCAL) and name not in SWEEPABLE_LOCAL_SETTINGS:
        raise BadInput(
            f"--{name} has {len(axis)} values, but must be the same for all runs of a sweep. Pass one value."
        )
    return axis


def _split_values(setting: Setting, value: Any) -> list[Any]:
    is_sequence = isinstance(value, list | tuple | range)
    if setting.is_list:
        is_nested = is_sequence and value and all(isinstance(item, list | tuple) for item in value)
        return list(value) if is_nested else [value]
    if setting.kind is Keywords and isinstance(value, str):  # An axis is a JSON array, since objects contain commas.
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
        return value if isinstance(value, list) else [value]
    if is_sequence:
        items = list(value[: MAX_TRIALS + 1])
    elif isinstance(value, str) and not setting.is_path:
        if setting.kind in (int, float) and re.search(r"\d,0\d", value):
            raise BadInput(
                f"--{setting.name}={value:.80} is ambiguous: in a sweep, a comma separates values. "
                "Write numbers like 0.25, 800000, 800_000 or 8e5."
            )
        items = value.split(",")
    else:
        items = [value]
    return [name for item in items for name in _expand_atari_suite(item)] if setting.name == "env_name" else items


def _expand_atari_suite(env_name: Any) -> list[Any]:
    """Returns the game titles of atari5 or atari57, or [env_name] for any other value."""
    if not isinstance(env_name, str) or not (match := ATARI_SUITE_PATTERN.fullmatch(env_name.strip())):
        return [env_name]
    roms = ATARI_5 if match["size"] == "5" else load_reference_scores()
    return [atari_names.get_title(rom) + (match["version"] or "") for rom in roms]


def _read_settings_file(path: str) -> dict[str, Any]:
    content = None
    with contextlib.suppress(OSError, ValueError, RecursionError):
        content = parse_file(Path(path))
    if not isinstance(content, dict):
        merge_overrides({"config": path})  # Raises the same BadInput as for a single run.
        raise BadInput(f"--config={path} was modified while it was being read. Run the command again.")
    return content


def _flatten_tables(table: dict[str, Any], table_path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str, Any]]:
    """Yields the table path, name and value of every setting."""
    for name, value in table.items():
        if isinstance(value, dict) and normalize_name(name) not in SETTINGS and len(table_path) < MAX_TABLE_DEPTH:
            yield from _flatten_tables(value, (*table_path, name))
        else:
            yield table_path, name, value
