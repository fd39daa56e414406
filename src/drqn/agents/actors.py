"""Actors select the actions of N environments at once. No TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from drqn.agents.action_selection import ActionSelector, mask_values
from drqn.agents.exploration import EpsilonGreedy
from drqn.errors import Diverged
from drqn.specs import Arrays, EnvSpec


class Actor(ABC):
    def __init__(self, spec: EnvSpec, selector: ActionSelector, env_count: int, rng: np.random.Generator) -> None:
        self.spec = spec
        self.selector = selector
        self.rng = rng
        self.exploration = EpsilonGreedy()
        self.previous_action = np.zeros((env_count, *spec.action_spec.shape), spec.action_spec.dtype)
        self.previous_reward: np.ndarray | None = None  # The caller sets it to the reward of each next observation.
        self.stacked_observation: Arrays = {}  # The network's latest input, as [envs, stack, ...] arrays.
        self._behavior_values = np.empty(0)

    def select_actions(
        self, observation: Arrays, first: np.ndarray, epsilon: float, action_mask: np.ndarray | None = None
    ) -> np.ndarray:
        self.observe(observation, first)
        explore_mask, repeat_mask = self.exploration.sample_masks(epsilon, first, self.rng)
        actions = self.spec.sample_actions(len(first), self.rng, action_mask)
        if action_mask is not None:  # A held action that is no longer allowed is replaced by the new random one.
            repeat_mask = repeat_mask & action_mask[np.arange(len(first)), self.previous_action]
        actions[repeat_mask] = self.previous_action[repeat_mask]
        if not explore_mask.all():
            if not np.isfinite(values := self.compute_values()).all():
                raise Diverged
            self._behavior_values = values = mask_values(values, action_mask)
            actions[~explore_mask] = self.selector.select_actions(values, self.rng)[~explore_mask]
        self.previous_action = actions
        return actions

    @abstractmethod
    def observe(self, observation: Arrays, first: np.ndarray) -> None:
        """Takes each environment's next observation. Where it is `first`, the frame stack or core state is reset."""

    @abstractmethod
    def compute_values(self) -> np.ndarray:
        """[envs, outputs] at the latest observations."""

    def get_extras(self) -> Arrays:
        """The columns that the replay buffer may store with the latest observations."""
        return {"behaviour": self._behavior_values}

    def keep_envs(self, indices: np.ndarray) -> None:
        """Discards the state of all other environments."""
        self.previous_action = self.previous_action[indices]


class ScriptedActor(Actor):
    """Takes the action that `get_action` returns: a constant, or the keyboard's."""

    def __init__(self, get_action: Callable[[], int], spec: EnvSpec, env_count: int, rng: np.random.Generator) -> None:
        super().__init__(spec, ActionSelector(), env_count, rng)
        self._get_action = get_action

    def observe(self, observation: Arrays, first: np.ndarray) -> None:
        self.stacked_observation = {name: array[:, None] for name, array in observation.items()}

    def compute_values(self) -> np.ndarray:
        values = np.zeros((len(self.previous_action), self.spec.action_count))
        values[:, self._get_action()] = 1
        return values


ActorFactory = Callable[[int, np.random.Generator], Actor]  # Takes the number of environments.
