"""Validates `env_name` and creates the matching `VectorEnv`."""

import contextlib
import dataclasses
import difflib
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Literal

import numpy as np

from drqn.envs import atari_games, atari_names, gymnasium_names, vizdoom_names
from drqn.envs.atari import GymWrapper
from drqn.envs.base import VectorEnv
from drqn.envs.gymnasium_env import GymnasiumWrapper
from drqn.envs.options import EnvOptions
from drqn.envs.retro import catalog as retro_catalog
from drqn.envs.retro.wrapper import RetroWrapper
from drqn.envs.vizdoom.wrapper import VizdoomWrapper
from drqn.errors import BadInput

MAX_SUGGESTIONS = 3
WrapperType = type[GymWrapper | RetroWrapper | VizdoomWrapper | GymnasiumWrapper]
WRAPPER_TYPES: dict[str, WrapperType] = {
    "atari": GymWrapper,
    "retro": RetroWrapper,
    "vizdoom": VizdoomWrapper,
    "gymnasium": GymnasiumWrapper,
}


def get_env_id(env_name: str) -> str:
    """Returns the canonical id shared by all aliases of `env_name`. A ROM file is identified by its checksum."""
    if rom := atari_names.identify_rom(env_name):
        return rom
    if atari_names.is_rom_file(env_name):  # Saved settings can name a file that no longer exists.
        return get_env_id(PurePath(env_name).stem)
    name = env_name.rpartition(":")[2]
    gymnasium_id = not name.startswith(gymnasium_names.FACTORY_NAMESPACE) and gymnasium_names.find_env_id(name)
    return retro_catalog.strip_version(gymnasium_id or name)


def is_atari(env_name: str) -> bool:
    return atari_names.is_rom_file(env_name) or bool(atari_names.parse_name(env_name))


def get_env_kind(gym: str, env_name: str) -> Literal["atari", "retro", "gymnasium"]:
    """Returns the backend that `gym` and `env_name` select, without validating `env_name`."""
    if gym == "retro":
        return "retro"
    return "atari" if is_atari(env_name) else "gymnasium"


def get_settings_kind(
    gym: str, env_name: str, legacy_observations: bool
) -> Literal["atari", "retro", "vizdoom", "gymnasium"]:
    """Like `get_env_kind`, but distinguishes ViZDoom, a Gymnasium environment with its own settings and defaults.

    In format version 1, it was an ordinary Gymnasium environment, without frame skipping.
    """
    env_kind = get_env_kind(gym, env_name)
    is_vizdoom = env_kind == "gymnasium" and vizdoom_names.is_vizdoom(env_name) and not legacy_observations
    return "vizdoom" if is_vizdoom else env_kind


def get_implied_sticky_actions(env_name: str) -> float | None:
    atari_name = atari_names.parse_name(env_name)
    return atari_name.sticky_actions if atari_name else None


def resolve_env_options(options: EnvOptions) -> EnvOptions:
    """Validates `options.env_name`, and resolves the options whose defaults depend on it."""
    if options.sticky_actions is None:
        options = dataclasses.replace(options, sticky_actions=get_implied_sticky_actions(options.env_name) or 0.0)
    env_kind = get_env_kind(options.gym, options.env_name)
    if env_kind == "retro":
        return retro_catalog.resolve_options(options)
    if env_kind == "atari":
        atari_names.find_rom_path(options.env_name)
        atari_games.validate_variant(options.env_name, options.game_mode, options.game_difficulty)
    elif not gymnasium_names.find_env_id(options.env_name):
        raise _create_unknown_env_error(options.env_name)
    return dataclasses.replace(options, retro_state=None, retro_integration_digest=None)


def create_envs(options: EnvOptions, count: int, rng: np.random.Generator, render_frames: bool = False) -> VectorEnv:
    return get_wrapper_type(options)(options, count, rng, render_frames)


def open_single_envs(
    create_env: Callable[[np.random.Generator], VectorEnv],
    rngs: Sequence[np.random.Generator],
    stack: contextlib.ExitStack,
    training_envs: VectorEnv | None = None,
) -> list[VectorEnv]:
    """One env per generator, or as many as the simulator allows at once. `stack` closes them.

    If it allows none beside `training_envs`, those are suspended until then.
    """
    try:
        envs = [stack.enter_context(create_env(rngs[0]))]
    except BadInput:
        if not training_envs:
            raise
        stack.enter_context(training_envs.suspend())
        return open_single_envs(create_env, rngs, stack)
    with contextlib.suppress(BadInput):
        for rng in rngs[1:]:
            envs.append(stack.enter_context(create_env(rng)))
    for index, env in enumerate(envs):
        env.select_episode(index)
    return envs


def get_wrapper_type(options: EnvOptions) -> WrapperType:
    return WRAPPER_TYPES[get_settings_kind(options.gym, options.env_name, options.legacy_observations)]


def _create_unknown_env_error(name: str) -> BadInput:
    if vizdoom_names.is_vizdoom(name) and not vizdoom_names.is_installed():
        return BadInput(vizdoom_names.MISSING_PACKAGE_MESSAGE)
    if re.search(r"(?i)-(genesis|s?nes|sms|gameboy|gb\w+|atari2600|pcengine|arcade)", name):
        return BadInput(f"--env_name={name!r:.80} is not an Atari game. For a Retro game, add --gym=retro.")
    stem = re.sub(r"(?i)^(ale_py:)?(ale/)?|noframeskip|deterministic|(-ram)?-v\d+$", "", name)
    # Without their versions, like `stem`. The latest version of an id is registered last.
    candidates = {
        re.sub(r"-v\d+$", "", candidate).lower(): candidate
        for candidate in (*atari_names.list_titles(), *gymnasium_names.list_registered_ids())
    }
    matches = difflib.get_close_matches(stem.lower(), candidates, MAX_SUGGESTIONS, cutoff=0.7)
    suggestion = f" Did you mean {' or '.join(candidates[match] for match in matches)}?" * bool(matches)
    suggestion += " For RAM observations, add --obs_type=ram." * ("-ram" in name.lower())
    return BadInput(
        f"--env_name={name!r:.80} matches no Atari game or Gymnasium environment.{suggestion} "
        "If a module registers it, pass MODULE:ID, such as minigrid:MiniGrid-Empty-5x5-v0."
    )
