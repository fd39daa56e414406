"""The DQN's frame stack."""

import numpy as np
from numpy.typing import DTypeLike


class History:
    """The latest frames, or vectors, of N environments, oldest first. An episode's first frame fills the stack."""

    def __init__(self, length: int, env_count: int, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> None:
        self.frames = np.zeros((env_count, length, *shape), dtype)

    def add(self, frame: np.ndarray, first: np.ndarray) -> None:
        self.frames = np.concatenate([self.frames[:, 1:], frame[:, None]], axis=1)
        if first.any():
            self.frames[first] = frame[first, None]
