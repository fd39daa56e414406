"""Decides which environments take a random action. No TensorFlow."""

import numpy as np


class EpsilonGreedy:
    """With a `spread`, environment i of N uses epsilon ** (1 + spread * i / (N - 1)), as Ape-X (Horgan et al. 2018)."""

    def __init__(self, env_count: int = 1, spread: float = 0.0) -> None:
        self._exponents = np.linspace(1, 1 + spread, env_count) if spread else 1.0

    def sample_masks(
        self, epsilon: float, first: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which environments explore, and which of those repeat their previous action."""
        return rng.random(len(first)) < epsilon**self._exponents, np.zeros_like(first)


class RepeatedActionExploration(EpsilonGreedy):
    """A random action lasts n steps with a probability proportional to 1 / n² (Dabney et al. 2021).

    Unlike in the paper, epsilon remains the fraction of steps that are random.
    """

    def __init__(self, max_duration: int, env_count: int, spread: float = 0.0) -> None:
        super().__init__(env_count, spread)
        self._durations = np.arange(1, max_duration + 1)
        self._probs = self._durations**-2.0 / np.sum(self._durations**-2.0)
        self._mean_duration = self._durations @ self._probs
        self._remaining_steps = np.zeros(env_count, np.int64)

    def sample_masks(
        self, epsilon: float, first: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        epsilons = epsilon**self._exponents
        start_probs = epsilons / (epsilons + (1 - epsilons) * self._mean_duration)
        repeat_mask = (self._remaining_steps > 0) & ~first
        start_mask = ~repeat_mask & (rng.random(len(first)) < start_probs)
        if start_mask.any():
            self._remaining_steps[start_mask] = rng.choice(self._durations, start_mask.sum(), p=self._probs)
        explore_mask = start_mask | repeat_mask
        self._remaining_steps = (self._remaining_steps - 1) * explore_mask
        return explore_mask, repeat_mask
