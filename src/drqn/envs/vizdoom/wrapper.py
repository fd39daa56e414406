"""A `VectorEnv` that steps ViZDoom in worker processes.

ViZDoom replaces its process's signal handlers, writes to its working directory, and leaves its games running if that
process is killed. A worker confines all three, and steps while the learner runs.
"""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np

from drqn.envs.base import EnvOutput, VectorEnv, concatenate_outputs
from drqn.envs.gymnasium_instances import create_env_factory
from drqn.envs.options import EnvOptions
from drqn.envs.vizdoom.env import make_doom_env
from drqn.envs.worker_process import WorkerProcess

MAX_WORKERS = 4
CLOSE_TIMEOUT_SECONDS = 20


class VizdoomWrapper(VectorEnv):
    is_emulator = False

    def __init__(self, options: EnvOptions, count: int, rng: np.random.Generator, render_frames: bool = False) -> None:
        import cloudpickle  # It serializes wrappers that are lambdas, or are defined in __main__.

        super().__init__(options, count, rng)
        factory = create_env_factory(options)
        make_env = functools.partial(make_doom_env, factory.make_env, factory.env_id, options.frame_skip)
        pickled_factory = cloudpickle.dumps(dataclasses.replace(factory, make_env=make_env))
        self._shards = np.array_split(range(count), min(count, self.thread_budget.emulator_threads, MAX_WORKERS))
        self._workers: list[WorkerProcess] = []
        self._is_step_pending = False
        try:
            for shard in self._shards:
                self._workers.append(WorkerProcess("drqn.envs.vizdoom.worker", "ViZDoom"))
                is_rendered = render_frames and shard is self._shards[0]
                self._workers[-1].send((options, len(shard), copy.deepcopy(rng), is_rendered, pickled_factory))
                self.skip_seeds(rng, len(shard))  # So that an env's seed does not depend on the worker count.
            self.spec, self.steps_per_second = self._receive_replies()[0]
        except BaseException:
            self.close()
            raise

    def _start(self) -> EnvOutput:
        if self._is_step_pending:
            self._receive_replies()
        for worker in self._workers:
            worker.send(None)
        return self._recv(restart=self._ended)

    def _send(self, actions: np.ndarray, restart: np.ndarray) -> None:
        for worker, shard in zip(self._workers, self._shards, strict=True):
            worker.send((actions[shard], restart[shard]))
        self._is_step_pending = True

    def _recv(self, restart: np.ndarray) -> EnvOutput:
        self._is_step_pending = False
        outputs, rgb_frames = zip(*self._receive_replies(), strict=True)
        self._rgb_frame = rgb_frames[0]
        return concatenate_outputs(outputs)

    def _receive_replies(self) -> list[Any]:
        replies = [worker.recv() for worker in self._workers]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def render_frame(self) -> np.ndarray:
        return self._rgb_frame

    def close(self) -> None:
        for worker in self._workers:
            worker.close(CLOSE_TIMEOUT_SECONDS)
