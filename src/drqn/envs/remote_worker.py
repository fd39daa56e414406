"""The Ray actor that steps one shard of a `RemoteWrapper`'s envs."""

from typing import Any

import numpy as np

from drqn.envs import gymnasium_names
from drqn.envs.base import EnvOutput
from drqn.envs.factory import create_envs
from drqn.envs.options import EnvOptions
from drqn.runtime.ray_cluster.private import enter_worker
from drqn.specs import EnvSpec

Reply = tuple[EnvOutput, np.ndarray | None]  # The RGB frame is None unless `render_frames` is set.


class EnvWorker:
    """Returns raw `EnvOutput`s. `RemoteWrapper` converts them to `TimeStep`s in the learner's process."""

    def open(
        self,
        working_directory: str,
        registration: Any,
        options: EnvOptions,
        count: int,
        rng: np.random.Generator,
        render_frames: bool,
    ) -> tuple[EnvSpec, float]:
        enter_worker(working_directory)
        gymnasium_names.add_registration(registration)
        self._envs, self._render_frames = create_envs(options, count, rng, render_frames), render_frames
        return self._envs.spec, self._envs.steps_per_second

    def reset(self) -> Reply:
        return self._create_reply(self._envs._start())

    def step(self, actions: np.ndarray, restart: np.ndarray) -> Reply:
        self._envs._send(actions, restart)
        return self._create_reply(self._envs._recv(restart))

    def close(self) -> None:
        self._envs.close()

    def _create_reply(self, output: EnvOutput) -> Reply:
        return output, self._envs.render_frame() if self._render_frames else None
