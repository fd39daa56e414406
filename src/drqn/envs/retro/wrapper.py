"""A `VectorEnv` with one subprocess per Retro env, because stable-retro allows one emulator per process."""

import itertools

import numpy as np

from drqn.envs.base import EnvOutput, VectorEnv
from drqn.envs.options import EnvOptions
from drqn.envs.retro.files import get_state_name
from drqn.envs.worker_process import WorkerProcess
from drqn.errors import BadInput
from drqn.specs import EnvSpec


class RetroWrapper(VectorEnv):
    """Each env cycles through the states, from a random one."""

    def __init__(self, options: EnvOptions, count: int, rng: np.random.Generator, render_frames: bool = False) -> None:
        super().__init__(options, count, rng)
        self.spec = EnvSpec((options.screen_height, options.screen_width), options.retro_actions or ())
        self._workers: list[WorkerProcess] = []
        self._is_step_pending = False
        self._states = options.retro_state or (None,)
        self._state_names = [get_state_name(state) for state in options.retro_state or ()]
        env_rngs = rng.spawn(count)
        self._next_state_indices = np.array([env_rng.integers(len(self._states)) for env_rng in env_rngs])
        self._state_indices = self._next_state_indices
        try:
            self._workers.extend(WorkerProcess("drqn.envs.retro.worker", "Retro") for _ in range(count))
            for index, (worker, env_rng) in enumerate(zip(self._workers, env_rngs, strict=True)):
                worker.send((options, env_rng, render_frames and index == 0))
            for worker in self._workers:
                reply = worker.recv()  # The frame rate, or an error message.
                if isinstance(reply, str):
                    raise BadInput(f"Cannot start {options.env_name}: {reply}. Check its integration files.")
                self.steps_per_second = reply / options.frame_skip
        except BaseException:
            self.close()
            raise

    @staticmethod
    def skip_seeds(rng: np.random.Generator, count: int) -> None:
        rng.spawn(count)

    def select_episode(self, index: int) -> None:
        self._next_state_indices = (index + np.arange(self.env_count)) % len(self._states)

    @property
    def has_episode_ended(self) -> bool:
        """Whether the latest timestep of env 0 is `last`."""
        return bool(self._ended[0])

    def pop_movie(self) -> bytes:
        """Returns the current episode of env 0 as a .bk2 file, once. Empty before its first step, or during a step."""
        if self._is_step_pending or not self._episode_steps[0]:
            return b""
        self._workers[0].send(("pop_movie", None))
        if isinstance(reply := self._workers[0].recv(), OSError):
            raise reply
        return reply

    def _start(self) -> EnvOutput:
        restart_all = np.ones(self.env_count, bool)
        if self._is_step_pending:
            self._recv(restart=restart_all)
        self._send(np.zeros(self.env_count, int), restart=restart_all)
        return self._recv(restart=restart_all)

    def _send(self, actions: np.ndarray, restart: np.ndarray) -> None:
        self._state_indices = np.where(restart, self._next_state_indices, self._state_indices)
        self._next_state_indices = (self._next_state_indices + restart) % len(self._states)
        requests = [
            ("reset", self._states[state_index]) if ended else ("step", action)
            for action, ended, state_index in zip(actions.tolist(), restart, self._state_indices, strict=True)
        ]
        self._unsent_requests = zip(self._workers, requests, strict=True)
        self._send_requests(self.thread_budget.emulator_threads if self.thread_budget.is_strict else self.env_count)
        self._is_step_pending = True

    def _recv(self, restart: np.ndarray) -> EnvOutput:
        self._is_step_pending = False
        replies = []
        for worker in self._workers:
            replies.append(worker.recv())
            self._send_requests(1)
        outputs, rgb_frames = zip(*replies, strict=True)
        self._rgb_frame = rgb_frames[0]
        names = tuple(self._state_names[index] for index in self._state_indices if self._state_names)
        return EnvOutput._make(map(np.array, zip(*outputs, strict=True)))._replace(info=(), initial_state=names)

    def _send_requests(self, count: int) -> None:
        for worker, request in itertools.islice(self._unsent_requests, count):
            worker.send(request)

    def render_frame(self) -> np.ndarray:
        return self._rgb_frame

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
