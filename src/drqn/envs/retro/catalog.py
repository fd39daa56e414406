"""Resolves a Retro game's integration files, states, scenario and actions without starting an emulator."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from drqn.envs.options import EnvOptions
from drqn.envs.retro import digest as retro_digest
from drqn.envs.retro import files as retro_files
from drqn.errors import BadInput, suggest_match

RELATIVE_GAME_NAME = "."  # The game name to pass to stable-retro with an `Integration` as `inttype`.
NOOP = "NOOP"
SONIC_ACTIONS = ("LEFT", "RIGHT", "LEFT+DOWN", "RIGHT+DOWN", "DOWN", "DOWN+B", "B")
DIRECTIONS = ("LEFT", "RIGHT", "UP", "DOWN")
FACE_BUTTONS = {"Atari2600": ("BUTTON",), "PCEngine": ("II", "I"), "Snes": ("B", "Y", "A")} | dict.fromkeys(
    ("Genesis", "32x", "SCD", "Saturn", "FBNeo"), ("B", "A", "C")
)

ActionFilter = list[list[list[str]]]  # Groups of button combinations. An action takes at most one from each group.


class Integration(NamedTuple):
    """The search path for one game's ROM, states and scenarios.

    Also passed as stable-retro's `inttype`, because the library's lookup ranks its experimental integrations
    above custom ones, and treats `Game` and `Game-v0` as different games.
    """

    name: str
    paths: list[str]  # Directories, in order of precedence.

    def find_files(self, pattern: str) -> list[Path]:
        return [file for directory in self.paths for file in Path(directory).glob(pattern)]


def import_retro() -> Any:
    try:
        import stable_retro
    except ImportError as error:
        raise BadInput(
            f"--gym=retro needs stable-retro, which cannot be imported: {error}. It is installed with drqn only on "
            "x86-64 Linux and on macOS. On Windows, use WSL; on ARM Linux, build it from source."
        ) from None
    return stable_retro


def is_sonic(game: str) -> bool:
    return game.lower().startswith(("sonicthehedgehog", "sonicandknuckles", "sonicblast-"))


def strip_version(game: str) -> str:
    return re.sub(r"-v0$", "", game.lower())


def find_integration(options: EnvOptions) -> Integration:
    """Returns the integration of `options.env_name`. A custom directory takes precedence over the built-in one."""
    root = Path(import_retro().data.path())
    # Later entries take precedence: many stable games have an obsolete duplicate under experimental.
    built_in = _index_by_name(
        path for tier in ("experimental", "contrib", "stable") for path in (root / tier).glob("*-*/")
    )
    custom = _index_by_name(_list_custom_directories(options))
    name = strip_version(options.env_name)
    directories = [index[name] for index in (custom, built_in) if name in index]
    if not directories:
        names = [directory.name.removesuffix("-v0") for directory in (built_in | custom).values()]
        hint = suggest_match(name, names) or " For example, Airstriker-Genesis is built in."
        raise BadInput(
            f"--env_name={options.env_name!r:.80} matches no Retro game.{hint} "
            "For a custom game, pass its directory as --retro_integration."
        )
    game = directories[0].name.removesuffix("-v0")
    if options.retro_integration and name not in custom:
        raise BadInput(
            f"--retro_integration={options.retro_integration} has no directory named {game}, so it would have no "
            "effect. Move the game's files to a directory of that name, or remove the flag."
        )
    return Integration(game, list(map(str, directories)))


def _index_by_name(directories: Iterable[Path]) -> dict[str, Path]:
    return {strip_version(directory.name): directory for directory in directories}


def _list_custom_directories(options: EnvOptions) -> list[Path]:
    if not options.retro_integration:
        return []
    directory = Path(options.retro_integration).resolve()
    if not directory.is_dir():
        raise BadInput(f"--retro_integration={directory} is not a directory. Pass the directory with the game's files.")
    return [directory, *directory.glob("*/")]


def resolve_options(options: EnvOptions) -> EnvOptions:
    """Validates the states, scenario and actions, and makes them explicit so that a saved model records them."""
    retro = import_retro()
    digest = _compute_integration_digest(options)
    retro_digest.validate_digest(options, digest)
    integration = find_integration(options)
    game, metadata = integration.name, _read_json_object(integration, "metadata")
    try:
        rom = retro.data.get_original_romfile_path(RELATIVE_GAME_NAME, integration)
    except FileNotFoundError:
        if Path(integration.paths[-1]).is_relative_to(retro.data.path()):
            fix = "Import it with: python -m stable_retro.import ROM_DIRECTORY"
        else:
            fix = f"Copy it to {integration.paths[0]} as rom.EXTENSION, such as rom.md, rom.nes or rom.sfc."
        raise BadInput(f"The ROM of {game} is missing. {fix}") from None
    if not integration.find_files("data.json"):
        raise BadInput(f"{game} has no data.json. Add one to {integration.paths[0]}.")
    system = retro.get_romfile_system(rom)
    buttons = [button for button in retro.get_system_info(system)["buttons"] if button]
    scenario = _resolve_scenario(options.retro_scenario, integration)
    actions = SONIC_ACTIONS if is_sonic(game) else _get_default_actions(system)
    if (action_filter := read_action_filter(integration, scenario)) is not None:
        actions = _apply_action_filter(actions, action_filter, buttons)
    return dataclasses.replace(
        options,
        retro_state=_resolve_states(options, integration, _list_default_states(metadata)),
        retro_integration_digest=digest,
        retro_scenario=scenario,
        retro_actions=tuple(
            "+".join(_match_name(button.strip(), [NOOP, *buttons], "button", game) for button in action.split("+"))
            for action in options.retro_actions or actions
        ),
    )


def _compute_integration_digest(options: EnvOptions) -> str | None:
    if not options.retro_integration:
        return None
    directory = Path(find_integration(options).paths[0])
    try:
        return retro_digest.compute_digest(directory, import_retro().data.EMU_EXTENSIONS)
    except OSError as error:
        raise BadInput(
            f"Cannot read {error.filename} in --retro_integration: {error.strerror}. Check its permissions."
        ) from None


def _read_json_object(integration: Integration, name: str) -> dict[str, Any]:
    """`name` is a file's stem in `integration`, or an absolute path."""
    files = [file for file in integration.find_files("*.json") if file.stem == name]
    files = [Path(name)] if Path(name).is_absolute() else files
    return retro_files.read_json_object(files[0]) if files else {}


def read_action_filter(integration: Integration, scenario: str) -> ActionFilter | None:
    """Returns the scenario's `actions`, or None if it has none."""
    groups = _read_json_object(integration, scenario).get("actions")
    if groups is not None and not _is_nested_string_list(groups, depth=3):
        raise BadInput(
            f'"actions" in {Path(scenario).stem}.json of {integration.name} must be a list of groups of button '
            'combinations, such as [[[], ["LEFT"], ["RIGHT"]], [[], ["B"]]].'
        )
    return groups


def _is_nested_string_list(value: Any, depth: int) -> bool:
    if depth == 0:
        return isinstance(value, str)
    return isinstance(value, list) and all(_is_nested_string_list(item, depth - 1) for item in value)


def _apply_action_filter(actions: Iterable[str], action_filter: ActionFilter, buttons: list[str]) -> tuple[str, ...]:
    """Removes the actions that `action_filter` forbids, and adds one for each allowed button that is then missing."""

    def is_allowed(action: str) -> bool:
        pressed = set(action.split("+")) - {NOOP}
        allowed: set[str] = set()
        for group in action_filter:
            pressed_in_group = pressed & set().union(*group)
            if pressed_in_group in map(set, group):
                allowed |= pressed_in_group
        return allowed == pressed

    filtered_actions = list(filter(is_allowed, actions))
    for combination in sorted((combination for group in action_filter for combination in group), key=len):
        used_buttons = {button for action in filtered_actions for button in action.split("+")}
        if set(combination) <= set(buttons) and not set(combination) <= used_buttons:
            filtered_actions.append("+".join(combination))
    return tuple(filtered_actions) or (NOOP,)


def _list_default_states(metadata: dict[str, Any]) -> list[Any]:
    """Lists defaults in stable-retro's order of precedence. `default_player_state` has one entry per player count."""
    player_states = metadata.get("default_player_state")
    return [*(player_states[:1] if isinstance(player_states, list) else ()), metadata.get("default_state")]


def _resolve_scenario(scenario: str, integration: Integration) -> str:
    if retro_files.is_path(scenario, ".json"):
        return retro_files.find_scenario_file(scenario)
    available = {file.stem for file in integration.find_files("*.json")} - {"data", "metadata"}
    return _match_name(scenario.removesuffix(".json"), sorted(available), "scenario", integration.name)


def _resolve_states(options: EnvOptions, integration: Integration, defaults: list[Any]) -> tuple[str, ...]:
    """Returns names in `integration` and absolute paths."""
    available = sorted({file.stem for file in integration.find_files("[!._]*.state")})
    states: list[str] = []
    for state in options.retro_state or ("Start",):
        name = state.removesuffix(".state")
        if retro_files.is_path(state, ".state"):
            states += retro_files.list_state_files(state)
        elif name.lower() == "all" and name not in available:
            states += available
        elif name.lower() == "start" and not (options.retro_state and "Start" in available):
            states += [default for default in (*defaults, *available) if default in available][:1]
        else:
            states.append(_match_name(name, available, "state", integration.name))
    names = [retro_files.get_state_name(state).lower() for state in dict.fromkeys(states)]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"Two Retro states are named {duplicate!r}, so their scores would be merged. Rename one file.")
    return tuple(states)


def _get_default_actions(system: str) -> tuple[str, ...]:
    """Returns NOOP, the directions, the face buttons, and the primary button combined with LEFT and RIGHT."""
    face_buttons = FACE_BUTTONS.get(system, ("B", "A"))
    primary_button = "A" if system in ("Nes", "GameBoy", "GbColor", "GbAdvance") else face_buttons[0]
    return (NOOP, *DIRECTIONS, *face_buttons, f"LEFT+{primary_button}", f"RIGHT+{primary_button}")


def _match_name(name: str, available: list[str], kind: str, game: str) -> str:
    """Returns the entry of `available` that equals `name` case-insensitively."""
    for candidate in available:
        if candidate.lower() == name.lower():
            return candidate
    hint = suggest_match(name, available)
    raise BadInput(f"{game} has no {kind} {name!r:.80}.{hint} Available: {', '.join(available) or 'none'}.")
