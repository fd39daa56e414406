"""Independent random number generators, derived from the seed of a run."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    WEIGHTS = 0
    ENVS = 1
    EXPLORATION = 2
    SAMPLING = 3
    PLAY = 4
    EVALUATION = 5
    HELD_OUT = 6
    LOSS_WEIGHTS = 7


def create_rng(seed: int | None, purpose: Purpose, steps: int = 0) -> np.random.Generator:
    """Returns a generator that is independent for each `purpose` and for each initial `steps`, as after a resume."""
    assert seed is not None, "seed is None: resolve the settings before creating a generator."
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, steps)))


def draw_seed(rng: np.random.Generator) -> int:
    """Returns a 31-bit seed, the largest size that ALE and TensorFlow accept."""
    return int(rng.integers(2**31 - 1))
