"""Reads settings from Python, flags, presets and files, and merges them by precedence."""

import dataclasses
import functools
import json
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from drqn.config.agents import AGENTS, DEFAULT_AGENT
from drqn.config.declaration import Scope
from drqn.config.keywords import Keywords
from drqn.config.optimizer_settings import drop_other_optimizer_settings, fill_version_1_constants
from drqn.config.schedule_settings import drop_overridden_schedules
from drqn.config.settings import SETTINGS
from drqn.errors import BadInput, suggest_match

Values = dict[str, Any]
MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 16
# tomllib's time and memory are quadratic in the number of a dotted key's parts.
DEEP_DOTTED_KEY = re.compile(rf"""\.(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{MAX_NESTING}}}""")
PUBLIC_SETTINGS = {name: setting for name, setting in SETTINGS.items() if not setting.is_internal}
# In a settings file, these only require that the same Keras encoder or Retro integration is passed again.
VERIFIED_INTERNAL_SETTINGS = ("own_torso", "retro_integration_digest")
# What a settings.json of format version 1 means by omitting these.
VERSION_1_IMPLIED_SETTINGS = {"normalize_rewards": False, "legacy_observations": True}
KEYWORD_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.kind is Keywords)
NETWORK_TYPES = SETTINGS["network_type"].choices
TABLE_SELECTORS = ("agent", "network_type")  # Their values select the tables of a file.
TOP_LEVEL_SCOPES = (Scope.COMMAND, Scope.LOCAL)  # These settings are read before a table is selected.
FLAG_ONLY_SETTINGS = ("config", "retro_integration", "track")  # An integration can contain scripts.


def normalize_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def suggest_setting(name: str) -> str:
    """Returns a sentence that suggests settings similar to the unknown `name`."""
    if (negated := re.sub("^no_?", "", name)) in PUBLIC_SETTINGS and SETTINGS[negated].kind is bool:
        return f"Did you mean --{negated}=False?"
    if similar := [f"--{candidate}" for candidate in PUBLIC_SETTINGS if name in candidate.split("_")]:
        return f"Did you mean {' or '.join(similar)}?"
    return suggest_match(name, PUBLIC_SETTINGS, prefix="--").strip() or "--help_all lists all settings."


def parse_values(raw: Mapping[str, Any]) -> Values:
    """Returns the validated, typed values by canonical name."""
    values = {}
    for raw_name, value in raw.items():
        name = normalize_name(raw_name)
        if name not in SETTINGS:
            raise BadInput(f"There is no setting {raw_name!r:.80}. {suggest_setting(name)}")
        if name == "restore" and isinstance(value, bool):
            value = str(value)
        values[name] = SETTINGS[name].read(value)
    return values


def parse_saved_values(raw: Any, *scopes: Scope) -> Values:
    """Parses the settings of a model or checkpoint, and drops those outside `scopes`."""
    try:
        values = parse_values(raw)
    except BadInput as error:
        cause = str(error).partition(". ")[0].removesuffix(".")
        raise BadInput(f"This release cannot use its settings. {cause}. Upgrade drqn to open it.") from None
    return {name: value for name, value in values.items() if SETTINGS[name].scope in scopes}


class Layers(NamedTuple):
    """The values of each source, lowest precedence first, after the agent and network tables are applied."""

    preset: Values
    file: Values
    overrides: Values  # Flags or keywords.

    @property
    def is_run_file(self) -> bool:
        """Whether the file is a run's settings.json, which also lists the derived and unused settings."""
        return "own_torso" in self.file

    def merge_values(self) -> Values:
        lr_method = (self.preset | self.file | self.overrides).get("lr_method")
        preset, file = (drop_other_optimizer_settings(layer, lr_method) for layer in (self.preset, self.file))
        preset = drop_overridden_schedules(preset, file | self.overrides)
        file = drop_overridden_schedules(file, self.overrides)
        # None clears the saved value of a FREE or LOCAL setting. In other scopes it means unspecified.
        return {
            name: value
            for name, value in (preset | file | self.overrides).items()
            if value is not None or SETTINGS[name].scope in (Scope.FREE, Scope.LOCAL)
        }


class _Table:
    """Common settings, and nested tables per agent or network type. An agent's table may nest network tables."""

    def __init__(self, raw: Any, allowed_titles: tuple[str, ...] = (*AGENTS, *NETWORK_TYPES)) -> None:
        if not isinstance(raw, dict):
            raise BadInput("The file must contain key-value pairs, such as steps = 1000.")
        self.common = parse_values({key: value for key, value in raw.items() if not _is_table(key, value)})
        raw_tables = {key.lower(): value for key, value in raw.items() if _is_table(key, value)}
        self.tables = {title: _parse_nested_table(title, value, allowed_titles) for title, value in raw_tables.items()}
        if flag_only_names := [name for name in FLAG_ONLY_SETTINGS if name in self.common]:
            raise BadInput(
                f"A settings file cannot name code, another file or a tracker. Pass --{flag_only_names[0]} as a flag."
            )

    def select_values(self, titles: list[str]) -> Values:
        """Merges the tables that `titles` names over the common settings. Earlier titles take precedence."""
        values = self.common
        for title in reversed(titles):
            if title in self.tables:
                values = values | self.tables[title].select_values(titles)
        return values


@dataclasses.dataclass(frozen=True)
class Request:
    """The setting sources of one command. Its preset and settings file are read once, by `read_request`."""

    overrides: Values  # Flags or keywords.
    preset_name: str | None
    preset: _Table
    file: _Table

    @functools.cached_property
    def values(self) -> Values:
        """The merged sources, without the saved settings of a model or run."""
        return self.select_layers({}).merge_values()

    def add_overrides(self, **overrides: Any) -> "Request":
        """Returns a copy. `overrides` must not select another preset or settings file."""
        return dataclasses.replace(self, overrides=self.overrides | overrides)

    def select_layers(self, saved: Values) -> Layers:
        """The agent and network type select the tables. They default to those in `saved`, from a model or run."""
        titles = get_table_titles(saved | self.preset.common | self.file.common | self.overrides)
        if self.preset_name and titles[0] not in (DEFAULT_AGENT, *self.preset.tables):
            raise BadInput(f"--preset={self.preset_name} has no values for --agent={titles[0]}. Remove --preset.")
        file_values = {
            name: value
            for name, value in self.file.select_values(titles).items()
            if name in PUBLIC_SETTINGS or name in (*VERIFIED_INTERNAL_SETTINGS, *VERSION_1_IMPLIED_SETTINGS)
        }
        layers = Layers(self.preset.select_values(titles), file_values, self.overrides)
        if layers.is_run_file:
            return layers._replace(file=VERSION_1_IMPLIED_SETTINGS | fill_version_1_constants(file_values))
        return layers


def read_request(overrides: Values | Request) -> Request:
    """Reads the settings file and the preset that `overrides` names. A Request is returned unchanged."""
    if isinstance(overrides, Request):
        return overrides
    file = _read_file(Path(overrides["config"])) if overrides.get("config") else _Table({})
    preset_name = (file.common | overrides).get("preset")
    preset = read_package_file(f"presets/{preset_name}.toml") if preset_name else _Table({})
    return Request(overrides, preset_name, preset, file)


def merge_overrides(overrides: Values) -> Values:
    """Merges the preset, the settings file and `overrides`, in increasing precedence."""
    return read_request(overrides).values


def load_preset(name: str) -> Values:
    """The preset's top-level values, without its agent and network tables."""
    return read_package_file(f"presets/{name}.toml").common


def get_table_titles(values: Values) -> list[str]:
    return [values.get(name, SETTINGS[name].default) for name in TABLE_SELECTORS]


def _is_table(key: str, value: Any) -> bool:
    return isinstance(value, dict) and normalize_name(key) not in KEYWORD_SETTINGS


def _parse_nested_table(title: str, raw: Values, allowed_titles: tuple[str, ...]) -> _Table:
    if title not in allowed_titles:
        raise BadInput(
            "A table must name a network type, an agent or both, such as [drqn], [ppo] or [ppo.drqn]. "
            f"Move the settings in [{title:.80}] to the top level."
        )
    table = _Table(raw, NETWORK_TYPES if title in AGENTS else ())
    for name in table.common:
        if name in TABLE_SELECTORS or SETTINGS[name].scope in TOP_LEVEL_SCOPES:
            raise BadInput(f"{name} cannot depend on the network or agent. Move it from [{title}] to the top level.")
    return table


def read_package_file(name: str) -> _Table:
    return _Table(tomllib.loads(resources.files(__package__).joinpath(name).read_text("utf-8")))


def parse_file(path: Path) -> Any:
    """Returns the contents of a settings file, without validating its names and values."""
    if not path.is_file():
        raise BadInput("There is no such file. Pass a TOML or JSON file, such as a run's settings.json.")
    if not path.stat().st_size:
        raise BadInput("The file is empty. Add settings to it, or remove --config.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput("The file exceeds the limit of 1 MB. Check the path.")
    contents = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else _parse_toml(path)
    if _exceeds_depth(contents, MAX_NESTING):
        raise BadInput(f"The nesting depth exceeds {MAX_NESTING} levels. Use key-value pairs, such as steps = 1000.")
    return contents


def _parse_toml(path: Path) -> Values:
    text = path.read_text("utf-8-sig")
    if DEEP_DOTTED_KEY.search(text):
        raise BadInput(f"A dotted key exceeds {MAX_NESTING} levels. Use key-value pairs, such as steps = 1000.")
    return tomllib.loads(text)


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not max_depth or any(_exceeds_depth(item, max_depth - 1) for item in items)


def _read_file(path: Path) -> _Table:
    try:
        table = _Table(parse_file(path))
        if len(table.tables) == 1 and not table.common:
            (title,) = table.tables
            raise BadInput(
                f"The file's only table, [{title}], applies only to {title}. Move its keys to the top level."
            )
        return table
    except BadInput as error:
        raise BadInput(f"--config={path}: {error}") from None
    except OSError as error:
        raise BadInput(f"--config={path!s:.300} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"--config={path}: {error}. It must be valid TOML, or JSON if named .json, in UTF-8.") from None
