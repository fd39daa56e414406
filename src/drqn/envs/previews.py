"""Converts stored frames of any kind to RGB, for display."""

import numpy as np

from drqn.specs import EnvSpec

PALETTE_SEED = 0


def create_previews(spec: EnvSpec, frames: np.ndarray) -> np.ndarray:
    """[count, *spec.stored_frame_shape] to uint8 [count, height, width, 3]."""
    channels = frames.reshape(len(frames), *spec.frame_shape, spec.channel_count)
    if spec.is_categorical:  # Each combination of values gets an arbitrary color, and all zeros are black.
        palette = np.random.default_rng(PALETTE_SEED).integers(32, 128, (spec.channel_count, 3)) * 2 + 1
        return (channels @ palette).astype(np.uint8)
    return np.ascontiguousarray(channels[..., [0, 1, 2] if spec.channel_count >= 3 else [0, 0, 0]])
