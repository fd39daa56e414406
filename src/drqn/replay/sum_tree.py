"""Samples many indices in proportion to their weights, in a few array operations."""

import math

import numpy as np

FAN_OUT = 32


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # Leaves first. Each is [nodes of the level above, FAN_OUT].
        while size > 1 or not self._levels:
            size = math.ceil(size / FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))

    @property
    def leaves(self) -> np.ndarray:
        return self._levels[0].ravel()

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self._levels:
            level.ravel()[indices] = weights
            indices = np.unique(indices // FAN_OUT)
            weights = level[indices].sum(axis=1)  # Recomputed, so that rounding errors do not accumulate.

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves at these fractions, in [0, 1), of the total weight. Never one of weight 0."""
        rows = np.arange(len(fractions))
        nodes = np.zeros(len(fractions), np.int64)
        remaining = fractions * self.total
        for level in reversed(self._levels):
            children = level[nodes]
            cumulative_sums = children.cumsum(axis=1)
            remaining = remaining.clip(0, np.nextafter(cumulative_sums[:, -1], 0))
            branches = (cumulative_sums <= remaining[:, None]).sum(axis=1)
            remaining -= cumulative_sums[rows, branches] - children[rows, branches]
            nodes = nodes * FAN_OUT + branches
        return nodes
