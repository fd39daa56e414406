"""The observation preprocessing of format version 1. It is frozen, since the models of that format depend on it."""

import itertools
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from gymnasium import Space, spaces

from drqn.envs.observation_spaces import ARRAY_SPACE_TYPES, iterate_subspaces
from drqn.errors import BadInput

IMAGE_CHANNEL_COUNTS = (1, 3)
MIN_IMAGE_SIZE = 5  # Pixels per side. A smaller Box is flattened into the vector.


class LegacyObservationAdapter:
    """Tiles images horizontally into a grayscale frame, and flattens the rest into a vector (one-hot if discrete)."""

    def __init__(self, space: Space, screen_shape: tuple[int, ...]) -> None:
        leaves = [(path, leaf) for path, leaf in iterate_subspaces(space) if isinstance(leaf, ARRAY_SPACE_TYPES)]
        self._image_leaves = [(path, leaf) for path, leaf in leaves if _is_image(leaf)]
        self._vector_leaves = [(path, leaf) for path, leaf in leaves if not _is_image(leaf)]
        self.frame_shape = screen_shape if self._image_leaves else (0, 0)
        self.vector_size = sum(spaces.flatdim(leaf) for _, leaf in self._vector_leaves)

    def convert(self, observations: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        return np.array(list(map(self._get_frame, observations))), np.array(list(map(self._get_vector, observations)))

    def _get_frame(self, observation: Any) -> np.ndarray:
        frame = np.zeros(self.frame_shape, np.uint8)
        edges = np.linspace(0, self.frame_shape[1], len(self._image_leaves) + 1).astype(int)
        for (path, space), (left, right) in zip(self._image_leaves, itertools.pairwise(edges), strict=True):
            image = _convert_to_grayscale(np.asarray(_get_leaf(observation, path)), space)
            frame[:, left:right] = cv2.resize(image, (right - left, len(frame)), interpolation=cv2.INTER_AREA)
        return frame

    def _get_vector(self, observation: Any) -> np.ndarray:
        parts: list[Any] = [spaces.flatten(space, _get_leaf(observation, path)) for path, space in self._vector_leaves]
        vector = np.concatenate([np.zeros(0), *parts], dtype=np.float32)
        if len(vector) != self.vector_size:
            raise BadInput(f"The observation has {len(vector)} elements, but observation_space has {self.vector_size}.")
        if not np.isfinite(vector).all():
            raise BadInput("The observation has a value that is not finite.")
        return vector


def _get_leaf(observation: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def _is_image(space: Any) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return False
    in_range = space.low.min() >= 0 and (space.high == space.high.max()).all() and space.high.max() in (1, 255)
    height, width, *channels = np.roll(space.shape, -1) if _is_channels_first(space) else space.shape
    is_image = (
        bool(in_range)
        and min(height, width) >= MIN_IMAGE_SIZE
        and all(size in IMAGE_CHANNEL_COUNTS for size in channels)
    )
    if not is_image and channels and space.high.max() == 255 and sorted(space.shape)[1] >= MIN_IMAGE_SIZE:
        raise BadInput(
            f"The env's observation space {space!s:.100} is neither grayscale nor RGB. Return single frames, "
            "which --history_len stacks, without an alpha channel."
        )
    return is_image


def _is_channels_first(space: spaces.Box) -> bool:
    return (
        len(space.shape) == 3 and space.shape[0] in IMAGE_CHANNEL_COUNTS and space.shape[2] not in IMAGE_CHANNEL_COUNTS
    )


def _convert_to_grayscale(image: np.ndarray, space: Any) -> np.ndarray:
    if _is_channels_first(space):
        image = image.transpose(1, 2, 0)
    if space.high.flat[0] == 1:
        image = image.astype(np.float32) * 255
    if image.dtype.kind == "f":
        image = image.clip(0, 255)  # An out-of-range value would overflow in the cast.
    image = np.atleast_3d(image.astype(np.uint8, copy=False))
    return image[..., 0] if image.shape[2] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
