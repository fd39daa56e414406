"""Validates `--env_workers`, and creates a run's environments in Ray actors."""

import contextlib
from collections.abc import Iterator

import numpy as np

from drqn.commands.env_options import create_env_options
from drqn.config import Config
from drqn.envs.base import VectorEnv
from drqn.errors import BadInput
from drqn.runtime.console import print_message
from drqn.runtime.ray_cluster.connection import connect_ray, validate_address
from drqn.runtime.ray_cluster.library import require_ray


def validate_workers(config: Config) -> None:
    if config.ray_address and not config.env_workers:
        raise BadInput("--ray_address needs --env_workers=N, or drqn sweep. Otherwise remove it.")
    if config.env_workers > config.num_envs:
        raise BadInput(
            f"--env_workers={config.env_workers} exceeds --num_envs={config.num_envs}, and every worker needs an "
            f"environment. Set it to at most {config.num_envs}."
        )
    if config.env_workers:
        validate_address(config.ray_address)
        require_ray("--env_workers")


@contextlib.contextmanager
def create_remote_envs(config: Config, rng: np.random.Generator, render_frames: bool) -> Iterator[VectorEnv]:
    with connect_ray(config.ray_address):
        from drqn.envs.remote import RemoteWrapper

        with RemoteWrapper(
            create_env_options(config), config.num_envs, config.env_workers, rng, render_frames, print_message
        ) as envs:
            yield envs
