"""The `VectorEnv` base class, which converts raw environment outputs to `TimeStep`s."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from drqn.envs.options import EnvOptions
from drqn.runtime.seeding import draw_seed
from drqn.runtime.threads import create_thread_budget
from drqn.specs import EnvSpec, TimeStep

NTSC_FRAME_RATE, PAL_FRAME_RATE = 60, 50


class EnvOutput(NamedTuple):
    """The raw output of one env, or of N envs as arrays with a leading batch axis."""

    frame: np.ndarray
    reward: np.ndarray | float
    score: np.ndarray | float
    lives: np.ndarray | int
    game_over: np.ndarray | bool
    timed_out: np.ndarray | bool = False  # The env's built-in time limit was reached.
    vector: np.ndarray = np.zeros(0, np.float32)
    action_mask: np.ndarray = np.zeros(0, bool)
    info: tuple[Mapping[str, float], ...] = ()
    initial_state: tuple[str, ...] = ()


def concatenate_outputs(outputs: Sequence[EnvOutput]) -> EnvOutput:
    # The default of `timed_out` has no batch axis.
    outputs = [output._replace(timed_out=np.broadcast_to(output.timed_out, len(output.frame))) for output in outputs]
    fields = dict(zip(EnvOutput._fields, zip(*outputs, strict=True), strict=True))
    merged: dict[str, Any] = {name: sum(fields.pop(name), ()) for name in ("info", "initial_state")}
    merged |= {name: np.concatenate(arrays) for name, arrays in fields.items()}
    return EnvOutput(**merged)


class VectorEnv(ABC):
    """`count` environments with an asynchronous step: `send` submits the actions and `recv` waits for the result."""

    spec: EnvSpec
    is_emulator = True  # Atari or Retro: has frame skipping and no-op starts, and steps without the GIL.

    def __init__(self, options: EnvOptions, count: int, rng: np.random.Generator) -> None:
        self.env_count = count
        self.steps_per_second = NTSC_FRAME_RATE / options.frame_skip  # In real time.
        self.thread_budget = create_thread_budget(options.threads)
        self._options = options
        self._rng = rng
        self._episode_steps = np.zeros(count, np.int64)
        self._lives = np.zeros(count, np.int64)
        self._ended = np.ones(count, bool)

    @staticmethod
    def skip_seeds(rng: np.random.Generator, count: int) -> None:
        """Advances `rng` exactly as seeding `count` envs of this type would."""
        for _ in range(count):
            draw_seed(rng)

    def reset(self) -> TimeStep:
        self._ended = np.ones(self.env_count, bool)
        return self._create_timestep(self._start())

    def send(self, actions: np.ndarray) -> None:
        """Starts a vector step. An env whose previous timestep was `last` ignores its action and resets."""
        self._actions_to_send = actions
        if not self.thread_budget.is_serial:
            self._send(actions, restart=self._ended)

    def recv(self) -> TimeStep:
        if self.thread_budget.is_serial:  # The envs step only while the caller waits.
            self._send(self._actions_to_send, restart=self._ended)
        return self._create_timestep(self._recv(restart=self._ended))

    def select_episode(self, index: int) -> None:  # noqa: B027 - only Retro has several initial states.
        """Makes the next episode number `index` of an evaluation, whose episodes cycle through the initial states."""

    def suspend(self) -> contextlib.AbstractContextManager[None]:
        """Between `send` and `recv`, releases whatever prevents the creation of another instance."""
        return contextlib.nullcontext()

    def _create_timestep(self, output: EnvOutput) -> TimeStep:
        """Applies `max_steps`, the life-loss settings and `flicker` to `output`."""
        options, first = self._options, self._ended
        continuing = ~first
        lives, game_over = np.array(output.lives), continuing & output.game_over
        life_lost = continuing & (lives < self._lives)
        self._lives = lives
        self._episode_steps = (self._episode_steps + 1) * continuing
        truncated = ((self._episode_steps >= options.max_steps) | (continuing & output.timed_out)) & ~game_over
        self._ended = game_over | truncated
        vector = output.vector.reshape(self.env_count, self.spec.vector_size)
        if options.flicker:
            blank_mask = self._rng.random(self.env_count) < options.flicker
            output.frame[blank_mask] = vector[blank_mask] = 0
        is_terminal = game_over | life_lost if options.life_ends_return else game_over
        return TimeStep(
            frame=output.frame,
            reward=(output.reward * continuing - options.life_cost * life_lost).astype(np.float32),
            score=(output.score * continuing).astype(np.float64),
            life_lost=life_lost,
            discount=(~is_terminal).astype(np.float32),
            first=first,
            last=self._ended,
            truncated=truncated,
            vector=vector,
            action_mask=output.action_mask.reshape(self.env_count, self.spec.action_count * self.spec.has_action_mask),
            info=output.info,
            initial_state=output.initial_state,
        )

    @abstractmethod
    def _start(self) -> EnvOutput: ...

    @abstractmethod
    def _send(self, actions: np.ndarray, restart: np.ndarray) -> None: ...

    @abstractmethod
    def _recv(self, restart: np.ndarray) -> EnvOutput: ...

    @abstractmethod
    def render_frame(self) -> np.ndarray:
        """Returns the latest RGB frame of env 0, uint8 [height, width, 3]. Requires `render_frames=True`."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
