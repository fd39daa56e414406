"""The modes, difficulties and screen size of an Atari game."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ale_py

from drqn.envs.atari_names import find_rom_path, get_title, identify_rom
from drqn.errors import BadInput
from drqn.runtime.streams import suppress_output


class GameInfo(NamedTuple):
    modes: tuple[int, ...]
    difficulties: tuple[int, ...]
    default_mode: int
    default_difficulty: int
    screen_shape: tuple[int, ...]


def get_game_info(env_name: str) -> GameInfo:
    return _load_game_info(find_rom_path(env_name))


@functools.cache
def _load_game_info(rom_path: Path) -> GameInfo:
    with suppress_output():
        emulator = ale_py.ALEInterface()
        emulator.loadROM(str(rom_path))
    state: Any = emulator.cloneState()
    mode, difficulty = state.getCurrentMode(), state.getDifficulty()
    # Backgammon does not list its default difficulty.
    difficulties = sorted({difficulty, *emulator.getAvailableDifficulties()})
    return GameInfo(
        tuple(emulator.getAvailableModes()), tuple(difficulties), mode, difficulty, tuple(emulator.getScreenDims())
    )


def validate_variant(env_name: str, mode: int | None, difficulty: int | None) -> None:
    for flag, value, field in (("game_mode", mode, "modes"), ("game_difficulty", difficulty, "difficulties")):
        if value is not None and value not in (available := getattr(get_game_info(env_name), field)):
            title = get_title(identify_rom(env_name) or env_name)
            raise BadInput(f"{title} has no --{flag}={value}. Its {field} are: {', '.join(map(str, available))}.")


def is_default_variant(env_name: str, mode: int | None, difficulty: int | None) -> bool:
    if mode is None and difficulty is None:  # Avoids loading the ROM.
        return True
    info = get_game_info(env_name)
    return mode in (None, info.default_mode) and difficulty in (None, info.default_difficulty)


def find_baseline_rom(settings: Mapping[str, Any]) -> str | None:
    """Returns the ROM id whose published scores apply to `settings`: an Atari game's default mode and difficulty."""
    rom = _identify_game(settings)
    return rom if rom and is_default_variant(rom, settings.get("game_mode"), settings.get("game_difficulty")) else None


def format_env_title(settings: Mapping[str, Any]) -> str:
    """Equal for all aliases of an Atari game, and different for its variants, whose scores are not comparable."""
    if not (rom := _identify_game(settings)):
        return settings["env_name"]
    info = None if find_baseline_rom(settings) else get_game_info(rom)
    defaults = {"game_mode": info.default_mode, "game_difficulty": info.default_difficulty} if info else {}
    changed = {name: settings.get(name) for name, default in defaults.items() if settings.get(name) != default}
    return ", ".join([get_title(rom), *describe_variant(changed)])


def _identify_game(settings: Mapping[str, Any]) -> str | None:
    return None if settings.get("gym") == "retro" else identify_rom(settings["env_name"])


def describe_variant(settings: Mapping[str, Any]) -> list[str]:
    """Such as ["mode 1", "difficulty 0"], without the settings that are None."""
    values = {name: settings.get(f"game_{name}") for name in ("mode", "difficulty")}
    return [f"{name} {value}" for name, value in values.items() if value is not None]
