"""Interprets a network's values, [envs, outputs], as actions. No TensorFlow."""

import dataclasses

import numpy as np

from drqn.specs import MASKED_VALUE


def mask_values(values: np.ndarray, action_mask: np.ndarray | None) -> np.ndarray:
    """Lowers the Q-values or logits of the masked actions. They are the first outputs."""
    if action_mask is not None:
        values = values.copy()
        values[:, : action_mask.shape[1]][~action_mask] = MASKED_VALUE
    return values


class ActionSelector:
    """Greedy on Q-values."""

    display_title = "Action values"

    def select_actions(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return values.argmax(axis=1)

    def compute_state_values(self, values: np.ndarray) -> np.ndarray:
        return values.max(axis=1)

    def compute_display_values(self, values: np.ndarray) -> np.ndarray:
        """One per action, for the panel."""
        return values


@dataclasses.dataclass
class PolicySelector(ActionSelector):
    """The values are a policy's parameters, then the state value."""

    is_stochastic: bool  # False selects the mode.

    def compute_state_values(self, values: np.ndarray) -> np.ndarray:
        return values[:, -1]


class CategoricalSelector(PolicySelector):
    display_title = "Action probabilities"

    def select_actions(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        logits = values[:, :-1]
        return (logits + rng.gumbel(size=logits.shape) if self.is_stochastic else logits).argmax(axis=1)

    def compute_display_values(self, values: np.ndarray) -> np.ndarray:
        logits = values[:, :-1]
        return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


class GaussianSelector(PolicySelector):
    display_title = "Mean actions"

    def select_actions(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, stds = np.split(values[:, :-1], 2, axis=1)
        return means + stds * rng.standard_normal(means.shape) if self.is_stochastic else means

    def compute_display_values(self, values: np.ndarray) -> np.ndarray:
        return values[:, : values.shape[1] // 2]
