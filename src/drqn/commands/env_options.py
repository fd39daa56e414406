"""Converts settings to environment options, without importing TensorFlow."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from drqn.config import Config
from drqn.config.settings import EVAL_ENV_SETTINGS
from drqn.envs.base import VectorEnv
from drqn.envs.descriptions import format_spec
from drqn.envs.factory import create_envs, get_env_kind, open_single_envs, resolve_env_options
from drqn.envs.options import EnvOptions
from drqn.envs.retro.digest import compute_files_digest
from drqn.errors import BadInput
from drqn.storage.demonstration_file import read_format_version


def create_env_options(config: Config) -> EnvOptions:
    return EnvOptions(**{field.name: getattr(config, field.name) for field in dataclasses.fields(EnvOptions)})


def _get_eval_overrides(config: Config) -> dict[str, Any]:
    return {name: value for name in EVAL_ENV_SETTINGS if (value := getattr(config, name)) is not None}


def create_eval_env_options(config: Config) -> EnvOptions:
    changes = {name.removeprefix("eval_"): value for name, value in _get_eval_overrides(config).items()}
    if config.eval_env_name:
        changes.setdefault("env_kwargs", {})
    options = create_env_options(config)
    return resolve_env_options(dataclasses.replace(options, **changes)) if changes else options


def validate_eval_env(config: Config, training_envs: VectorEnv) -> None:
    """Creates a separate evaluation environment once, so that an invalid one is rejected before training."""
    flags = " and ".join(f"--{name}" for name in _get_eval_overrides(config))
    if not (config.eval_freq and flags):
        return
    with contextlib.ExitStack() as stack:
        try:
            create_env = functools.partial(create_envs, create_eval_env_options(config), 1)
            (env,) = open_single_envs(create_env, [np.random.default_rng(0)], stack, training_envs)
        except BadInput as error:
            raise BadInput(f"Check {flags}. {error}") from error.__cause__
        if env.spec != training_envs.spec:
            raise BadInput(
                f"Env spec mismatch: training has {format_spec(training_envs.spec)}, but evaluation with {flags} "
                f"has {format_spec(env.spec)}. Both environments must have the same spaces."
            )


def _starts_from_version_1_demonstrations(config: Config) -> bool:
    if config.net_path or config.restore or get_env_kind(config.gym, config.env_name) != "gymnasium":
        return False
    path = Path(config.demonstrations or "")
    return path.is_file() and read_format_version(path) == 1


def resolve_env_settings(config: Config) -> Config:
    """Validates the environment, and fills in the settings that depend on it."""
    if _starts_from_version_1_demonstrations(config):  # Their observations are already converted.
        config = dataclasses.replace(config, legacy_observations=True)
    options = resolve_env_options(create_env_options(config))
    files_digest = compute_files_digest(options) if config.gym == "retro" else None
    episodes = config.episodes if config.train else round_up_episode_count(config.episodes, options)
    return dataclasses.replace(config, **vars(options), retro_files_digest=files_digest, episodes=episodes)


def round_up_episode_count(episode_count: int, options: EnvOptions) -> int:
    """To a multiple of the number of Retro states, so that each has the same weight in the mean score."""
    return episode_count + -episode_count % (len(options.retro_state or ()) or 1)
