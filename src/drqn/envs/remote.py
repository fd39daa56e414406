"""A `VectorEnv` whose envs are sharded across Ray actors. Requires a Ray connection."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from drqn.envs import gymnasium_names
from drqn.envs.base import EnvOutput, VectorEnv, concatenate_outputs
from drqn.envs.factory import get_wrapper_type
from drqn.envs.options import EnvOptions
from drqn.envs.remote_worker import EnvWorker, Reply
from drqn.errors import BadInput, EnvCrashed
from drqn.runtime.ray_cluster.connection import describe_cause

START_TIMEOUT_SECONDS = 120
CLOSE_TIMEOUT_SECONDS = 5
MAX_WORKER_FAILURES = 3  # Consecutive failures of one worker, without a successful step.
ACTOR_OPTIONS: dict[str, Any] = {"scheduling_strategy": "SPREAD", "enable_task_events": False}


@dataclasses.dataclass
class _Shard:
    env_indices: slice
    actor: Any = None
    reply_ref: Any = None  # The ObjectRef of the pending reply.
    failure_count: int = 0


class RemoteWrapper(VectorEnv):
    def __init__(
        self,
        options: EnvOptions,
        count: int,
        worker_count: int,
        rng: np.random.Generator,
        render_frames: bool,
        print_message: Callable[[str], None],
    ) -> None:
        super().__init__(options, count, rng)
        self._wrapper_type = get_wrapper_type(options)
        self.is_emulator = self._wrapper_type.is_emulator
        self._render_frames, self._print_message = render_frames, print_message
        self._actor_type = ray.remote(EnvWorker)
        index_groups = np.array_split(range(self.env_count), worker_count)
        self._shards = [_Shard(slice(int(indices[0]), int(indices[-1]) + 1)) for indices in index_groups]
        try:
            reserve_cpu = _count_available_cpus() >= len(self._shards)
            open_refs = [self._start_worker(shard, reserve_cpu) for shard in self._shards]
            self.spec, self.steps_per_second = ray.get(open_refs, timeout=START_TIMEOUT_SECONDS)[0]
        except BaseException as error:
            self.close()
            if isinstance(error, RayError):
                raise BadInput(
                    f"An env worker failed to start: {describe_cause(error)}. "
                    f"Install drqn and the files of --env_name={options.env_name} on every node."
                ) from None
            raise

    def _start_worker(self, shard: _Shard, reserve_cpu: bool) -> Any:
        """Creates the actor of `shard`. With `reserve_cpu` and no free CPU, Ray could queue it indefinitely."""
        count = shard.env_indices.stop - shard.env_indices.start
        render_frames = self._render_frames and shard is self._shards[0]
        # Each env gets the same seed as in a local VectorEnv, so results do not depend on the worker count.
        rng = copy.deepcopy(self._rng)
        self._wrapper_type.skip_seeds(self._rng, count)
        options = dataclasses.replace(self._options, threads=1)
        shard.actor = self._actor_type.options(num_cpus=int(reserve_cpu), **ACTOR_OPTIONS).remote()
        return shard.actor.open.remote(
            str(Path.cwd()), gymnasium_names.get_registration(options.env_name), options, count, rng, render_frames
        )

    def _start(self) -> EnvOutput:
        for shard in self._shards:
            shard.reply_ref = shard.actor.reset.remote()
        return self._recv(restart=self._ended)

    def _send(self, actions: np.ndarray, restart: np.ndarray) -> None:
        for shard in self._shards:
            shard.reply_ref = shard.actor.step.remote(actions[shard.env_indices], restart[shard.env_indices])

    def _recv(self, restart: np.ndarray) -> EnvOutput:
        outputs, rgb_frames = zip(*map(self._wait_for_reply, self._shards), strict=True)
        self._rgb_frame = rgb_frames[0]
        return concatenate_outputs(outputs)

    def _wait_for_reply(self, shard: _Shard) -> Reply:
        try:
            reply = ray.get(shard.reply_ref)
        except RayError as error:
            return self._restart_worker(shard, error)
        shard.failure_count = 0
        return reply

    def _restart_worker(self, shard: _Shard, error: RayError) -> Reply:
        """Restarts a failed actor. The next timestep of its envs is `first`, without a preceding `last`."""
        if isinstance(error, RayTaskError) and not (self.is_emulator and isinstance(error.cause, EnvCrashed)):
            # The env's code raised the exception, so a new worker would raise it again.
            raise EnvCrashed(f"{describe_cause(error)}.") from error
        shard.failure_count += 1
        worker_name = f"Env worker {self._shards.index(shard) + 1} of {len(self._shards)}"
        if shard.failure_count > MAX_WORKER_FAILURES:
            raise EnvCrashed(f"{worker_name} failed {shard.failure_count} consecutive times: {describe_cause(error)}.")
        self._print_message(f"{worker_name} failed. Restarting it with new episodes.")
        self._ended = self._ended.copy()  # The previous TimeStep references this array.
        self._ended[shard.env_indices] = True
        try:
            ray.kill(shard.actor)
            reserve_cpu = shard.failure_count == 1 and _count_available_cpus() >= 1
            ray.get(self._start_worker(shard, reserve_cpu), timeout=START_TIMEOUT_SECONDS)
            return ray.get(shard.actor.reset.remote())
        except RayError as restart_error:
            return self._restart_worker(shard, restart_error)

    def render_frame(self) -> np.ndarray:
        return self._rgb_frame

    def close(self) -> None:
        actors = [shard.actor for shard in self._shards if shard.actor]
        with contextlib.suppress(RayError):
            ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=CLOSE_TIMEOUT_SECONDS)
            for actor in actors:
                ray.kill(actor)


def _count_available_cpus() -> float:
    return ray.available_resources().get("CPU", 0)
