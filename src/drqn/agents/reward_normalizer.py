"""Scales rewards so that returns have the same magnitude in every environment. No TensorFlow."""

import numpy as np

from drqn.specs import Arrays

MIN_RETURN_BOUND = 1e-12  # Keeps the scale in the range of a saved setting.


class RewardNormalizer:
    """Maps the largest absolute discounted sum of rewards so far to `normalized_return`.

    A standard deviation would instead scale a rare reward to a huge target, whose gradient is then clipped.
    Rewards are stored unscaled, and are scaled when they are sampled, so that a batch has one scale.
    """

    def __init__(self, discount: float, normalized_return: float, scale: float | None = None) -> None:
        self.scale = scale  # None until a reward is not 0.
        self._discount = discount
        self._normalized_return = normalized_return
        self._sums: np.ndarray | float = 0.0

    def observe(self, rewards: np.ndarray, first: np.ndarray) -> None:
        """Takes consecutive vector steps, of which the first starts an episode in every environment."""
        previous_sums = 0.0 if first.all() else self._sums * ~first
        self._sums = self._discount * previous_sums + rewards.astype(np.float64)
        if (bound := float(np.abs(self._sums).max())) > MIN_RETURN_BOUND:
            self.scale = min(self.scale or np.inf, self._normalized_return / bound)

    def scale_rewards(self, batch: Arrays) -> Arrays:
        return batch | {"reward": batch["reward"] * np.float32(self.scale or 1)}
