"""A T-maze (Bakker 2002), which measures for how many steps an agent can retain one bit."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

ACTION_NAMES = ("NORTH", "SOUTH", "EAST", "WEST")
NORTH, SOUTH, EAST, WEST = range(4)
CUE_NORTH, CUE_SOUTH, CORRIDOR, JUNCTION = range(4)
DELAY_REWARD = -0.1
TIME_LIMIT_FACTOR = 2


class TMaze(gymnasium.Env[int, int]):
    """The first observation is a cue, and the junction is `length` steps east of it.

    There, the turn that the cue named ends the episode with a reward of 1, and the other turn with -1.
    By default each step moves east, and the actions are the two turns, so a policy without memory scores 0.
    With `walk`, the agent also selects EAST or WEST. A step that neither moves east nor turns at the junction gets
    DELAY_REWARD, and an episode is truncated after TIME_LIMIT_FACTOR times the steps that it needs.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(self, length: int = 100, walk: bool = False) -> None:
        if type(length) is not int or length < 1:
            raise ValueError(f"length must be an integer of at least 1, not {length!r}")
        if not isinstance(walk, bool):
            raise ValueError(f"walk must be true or false, not {walk!r}")
        self.observation_space = gymnasium.spaces.Discrete(4)  # type: ignore[assignment]
        self._action_names = ACTION_NAMES if walk else ACTION_NAMES[:EAST]
        self.action_space = gymnasium.spaces.Discrete(len(self._action_names))  # type: ignore[assignment]
        self._length = length
        self._walk = walk

    def get_action_meanings(self) -> list[str]:
        return list(self._action_names)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._goal, self._position, self._step_count = int(self.np_random.integers(2)), 0, 0
        return (CUE_NORTH, CUE_SOUTH)[self._goal], {}

    def step(self, action: int | np.integer) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._position == self._length and action in (NORTH, SOUTH):
            is_success = bool(action == self._goal)
            return JUNCTION, 1.0 if is_success else -1.0, True, False, {"is_success": is_success}
        offset = int(action == EAST) - int(action == WEST) if self._walk else 1
        position = min(max(self._position + offset, 0), self._length)
        reward = 0.0 if position > self._position else DELAY_REWARD
        self._position, self._step_count = position, self._step_count + 1
        is_truncated = self._step_count >= TIME_LIMIT_FACTOR * (self._length + 1)
        observation = JUNCTION if position == self._length else CORRIDOR
        return observation, reward, False, is_truncated, {"is_success": False} if is_truncated else {}
