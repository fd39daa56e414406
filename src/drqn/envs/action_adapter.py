"""Converts an agent's actions to members of a Gymnasium action space, and that space's masks to the agent's."""

import math
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from drqn.envs.observation_spaces import ARRAY_SPACE_TYPES, get_bounds
from drqn.errors import BadInput
from drqn.raw_spaces import RawActionSpace
from drqn.specs import EnvSpec

MAX_ACTIONS = 10_000


class ActionAdapter:
    """It needs no environment."""

    def __init__(self, space: RawActionSpace) -> None:
        self.space = space
        self._action_count = math.prod(space.value_counts)

    def to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        """[batch] indices, or [batch, size] continuous actions within their bounds, to [batch, *space.shape]."""
        if self.space.value_counts:
            actions = np.transpose(np.unravel_index(actions, self.space.value_counts)) + self.space.starts
        return actions.astype(self.space.dtype).reshape(-1, *self.space.shape)

    def list_names(self) -> tuple[str, ...]:
        """The values of each discrete action, or the indices of a continuous action's dimensions."""
        if not self.space.value_counts:
            return tuple(map(str, range(math.prod(self.space.shape))))
        actions = self.to_env_actions(np.arange(self._action_count)).reshape(self._action_count, -1)
        return tuple(",".join(str(int(value)) for value in action) for action in actions)

    def convert_mask(self, mask: Any) -> np.ndarray:
        """To bool [actions]. `mask` has an entry for each value of each element of the action, or for each action."""
        value_counts = self.space.value_counts
        entries = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple) else np.ravel(mask)
        if entries.size not in (sum(value_counts), self._action_count) or not ((entries == 0) | (entries == 1)).all():
            raise BadInput(f"action_mask must have {sum(value_counts)} entries, each 0 or 1, but is {mask!r:.100}.")
        if len(value_counts) == 1 or entries.size != sum(value_counts):
            return entries.astype(bool)
        element_masks = np.split(entries.astype(bool), np.cumsum(value_counts)[:-1])
        return np.logical_and.reduce(np.meshgrid(*element_masks, indexing="ij")).ravel()


def infer_action_space(spec: EnvSpec) -> RawActionSpace:
    """For a spec without `raw_action_space`. Unnamed discrete actions have their values as names."""
    if spec.is_continuous:
        return RawActionSpace((spec.action_count,), "float32")
    start = int(spec.action_names[0]) if re.fullmatch(r"-?\d+", spec.action_names[0]) else 0
    has_value_names = spec.action_names == tuple(map(str, range(start, start + spec.action_count)))
    return RawActionSpace((), "int64", (start * has_value_names,), (spec.action_count,))


def describe_action_space(space: Any) -> RawActionSpace:
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        if space.is_bounded() and 0 < space.low.size <= MAX_ACTIONS:
            return RawActionSpace(space.shape, space.dtype.name)
    elif isinstance(space, ARRAY_SPACE_TYPES) and all(space.shape or ()):
        low, high = (bound.ravel() for bound in get_bounds(space))
        value_counts = tuple(map(int, high - low + 1))
        if math.prod(value_counts) > MAX_ACTIONS:
            raise BadInput(
                f"The env's action space {space!s:.100} has more than {MAX_ACTIONS:,} combinations of values, and "
                "each needs a network output. Select the useful ones with a gymnasium.ActionWrapper."
            )
        return RawActionSpace(space.shape or (), np.dtype(space.dtype).name, tuple(map(int, low)), value_counts)
    raise BadInput(
        f"The env's action space is {space!s:.100}, but it must be Discrete, MultiDiscrete, MultiBinary, or a Box with "
        f"finite bounds and up to {MAX_ACTIONS:,} elements. Change it with a gymnasium.ActionWrapper."
    )
