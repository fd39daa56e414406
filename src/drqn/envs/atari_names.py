"""Resolves Atari env names and ROM files to ale-py's ROM ids and paths."""

import functools
import hashlib
import json
import os
import re
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from ale_py import ALEInterface, roms

from drqn.errors import BadInput
from drqn.runtime.streams import suppress_output

ENV_NAME_PATTERN = re.compile(r"(ale_py:)?(ale/)?(?P<game>.+?)(noframeskip|deterministic)?(-v(?P<version>[045]))?")
STICKY_ACTIONS_BY_VERSION = {"0": 0.25, "4": 0.0, "5": 0.25}
MAX_ROM_BYTES = 2**20
# ALE's vector interface does not report the television standard. All other ROMs are NTSC.
PAL_ROMS = (
    "adventure",
    "air_raid",
    "keystone_kapers",
    "king_kong",
    "klax",
    "laser_gates",
    "mr_do",
    "pacman",
    "sir_lancelot",
    "space_war",
)


class AtariName(NamedTuple):
    rom: str  # Such as space_invaders.
    sticky_actions: float | None  # None if the name has no version suffix.


def parse_name(name: str) -> AtariName | None:
    match = ENV_NAME_PATTERN.fullmatch(name.lower())
    roms_by_key = {_strip_punctuation(rom): rom for rom in roms.get_all_rom_ids()}
    if not match or _strip_punctuation(match["game"]) not in roms_by_key:
        return None
    return AtariName(roms_by_key[_strip_punctuation(match["game"])], STICKY_ACTIONS_BY_VERSION.get(match["version"]))


def get_title(rom: str) -> str:
    return rom.title().replace("_", "")


def list_titles() -> list[str]:
    return [get_title(rom) for rom in roms.get_all_rom_ids()]


def is_rom_file(name: str) -> bool:
    return name.lower().endswith((".bin", ".a26"))


def identify_rom(name: str) -> str | None:
    """Returns the ROM id for a game name, or for a ROM file by its checksum. None if unknown or unreadable."""
    if not is_rom_file(name):
        parsed = parse_name(name)
        return parsed.rom if parsed else None
    try:
        path = Path(name).expanduser()
        if not path.is_file() or path.stat().st_size > MAX_ROM_BYTES:
            return None
        return _load_rom_ids_by_md5().get(hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest())
    except (OSError, RuntimeError):  # RuntimeError: ~user is unknown.
        return None


def find_rom_path(name: str) -> Path:
    """Returns the path of a supported ROM. `name` is a game name or the path of a ROM file."""
    rom = identify_rom(name)
    with suppress_output():
        if is_rom_file(name):
            path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser can raise.
            if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
                raise BadInput(f"--env_name={name!r:.300} is not a readable ROM file. Check the path.")
            # ALE matches file names as well as contents, so it rejects a ROM that is named after another game.
            if rom and ALEInterface.isSupportedROM(path) == rom:
                return path
        if rom is None:
            raise BadInput(f"Unsupported ROM: ale-py cannot read the score of --env_name={name}. Use a supported ROM.")
        path = _find_installed_rom(rom)
        # ALE terminates the process if it loads an unsupported ROM.
        if not ALEInterface.isSupportedROM(path):
            raise BadInput(f"ale-py has no single-player support for {get_title(rom)}. Choose another --env_name.")
    return path


def _find_installed_rom(rom: str) -> Path:
    try:
        path = roms.get_rom_path(rom)
    except OSError as error:
        if directory := os.environ.get("ALE_ROMS_DIR"):
            source, fix = f"ALE_ROMS_DIR={directory}", f"Copy ale-py's {rom}.bin there, or unset ALE_ROMS_DIR."
        else:
            source, fix = "the ale-py package", "Reinstall ale-py."
        reason = error.strerror or str(error).splitlines()[0].rstrip("!")
        raise BadInput(f"Cannot load {rom}.bin from {source}: {reason}. {fix}") from None
    assert path
    return path


@functools.cache
def _load_rom_ids_by_md5() -> dict[str, str]:
    checksums = json.loads(resources.files(roms).joinpath("md5.json").read_bytes())
    return {md5: file_name.removesuffix(".bin") for file_name, md5 in checksums.items()}


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[ _'*.-]", "", name)
