"""Converts batches of raw observations to frames and vectors. It needs no environment."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from drqn.errors import BadInput
from drqn.raw_spaces import FRAME_ENCODINGS, ObservationLeaf
from drqn.runtime.console import print_message_once

UNIT_RANGE_THRESHOLD = 2  # Float pixels below this are in [0, 1], allowing for overshoot from interpolation.


class ObservationAdapter:
    """The frame has the channels of all images or grids, and the vector has the other leaves.

    A value that does not match its leaf raises BadInput.
    """

    def __init__(self, leaves: Sequence[ObservationLeaf], screen_shape: tuple[int, ...]) -> None:
        self.leaves = tuple(leaves)
        self._frame_leaves = frame_leaves = [leaf for leaf in leaves if leaf.encoding in FRAME_ENCODINGS]
        self._vector_leaves = [leaf for leaf in leaves if leaf.vector_size]
        self.vector_size = sum(leaf.vector_size for leaf in leaves)
        self.channel_count = sum(len(leaf.low) for leaf in frame_leaves) or 1
        self.grid_value_counts = tuple(
            int(count) for leaf in frame_leaves if leaf.encoding == "grid" for count in leaf.value_counts
        )
        self.frame_shape = screen_shape
        if not any(leaf.encoding == "image" for leaf in frame_leaves):  # Smaller leaves are padded.
            self.frame_shape = tuple(np.max([(0, 0), *(leaf.frame_shape for leaf in frame_leaves)], axis=0).tolist())

    def convert(self, observations: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Returns uint8 frames, [batch, height, width] with any channel axis last, and float32 [batch, size]."""
        frames = np.zeros((len(observations), *self.frame_shape, self.channel_count), np.uint8)
        start = 0
        for leaf in self._frame_leaves:
            channels = self._encode_channels(leaf, _stack_values(leaf, observations))
            _, height, width, channel_count = channels.shape
            frames[:, :height, :width, start : start + channel_count] = channels
            start += channel_count
        vectors = np.zeros((len(observations), self.vector_size), np.float32)
        start = 0
        for leaf in self._vector_leaves:
            values = _stack_values(leaf, observations).reshape(len(observations), -1)
            if leaf.encoding == "one_hot":
                offsets = start + np.cumsum(leaf.value_counts) - leaf.value_counts
                np.put_along_axis(vectors, offsets + _to_indices(leaf, values), 1, axis=1)
            else:
                vectors[:, start : start + leaf.vector_size] = values
            start += leaf.vector_size
        return frames if self.channel_count > 1 else frames[..., 0], vectors

    def _encode_channels(self, leaf: ObservationLeaf, values: np.ndarray) -> np.ndarray:
        values = values.transpose(0, *np.add(leaf.axes, 1)).reshape(len(values), *leaf.frame_shape, -1)
        if leaf.encoding == "grid":
            return _to_indices(leaf, values)
        pixels = _to_pixels(leaf, values)
        if leaf.encoding == "small_image" or leaf.frame_shape == self.frame_shape:
            return pixels
        return np.stack([_resize_image(image, self.frame_shape) for image in pixels])


def _stack_values(leaf: ObservationLeaf, observations: Sequence[Any]) -> np.ndarray:
    """[batch, *leaf.shape], all finite."""
    try:
        values = np.array([leaf.get_value(observation) for observation in observations])
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"{leaf.name} does not match observation_space: {type(error).__name__}: {error}.") from None
    if values.dtype.kind not in "biuf":
        raise BadInput(f"{leaf.name} must be numeric, but is {leaf.get_value(observations[0])!r:.80}.")
    shape = values.shape[1:]
    if shape != leaf.shape and [size for size in shape if size != 1] != [size for size in leaf.shape if size != 1]:
        raise BadInput(f"{leaf.name} has shape {shape}, but observation_space declares {leaf.shape}.")
    # The comparison is false for NaN too.
    if values.dtype.kind == "f" and not np.abs(values).max() <= np.finfo(np.float32).max:
        raise BadInput(f"{leaf.name} has a value that is not finite in float32.")
    return values.reshape(len(values), *leaf.shape)


def _validate_integers(leaf: ObservationLeaf, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and (fractions := values[values % 1 != 0]).size:
        raise BadInput(
            f"{leaf.name} has dtype {values.dtype} and the value {fractions[0]:g}, but observation_space declares "
            f"dtype {leaf.dtype}. Declare a float dtype and its bounds, or return integers."
        )


def _validate_bounds(leaf: ObservationLeaf, values: np.ndarray, is_outside: np.ndarray) -> None:
    if is_outside.any():
        index = np.argwhere(is_outside)[0]
        raise BadInput(
            f"{leaf.name} has the value {values[tuple(index)]:g}, but observation_space declares the range "
            f"{leaf.low[index[-1]]:g} to {leaf.high[index[-1]]:g}."
        )


def _to_indices(leaf: ObservationLeaf, values: np.ndarray) -> np.ndarray:
    """Each category's offset from its lower bound. The last axis of `values` is that of the bounds."""
    _validate_integers(leaf, values)
    _validate_bounds(leaf, values, (values < leaf.low) | (values > leaf.high))
    return (values - leaf.low).astype(np.int64)


def _to_pixels(leaf: ObservationLeaf, values: np.ndarray) -> np.ndarray:
    """Maps the bounds to 0 and 255."""
    if values.dtype == np.uint8 and set(leaf.low) == {0} and set(leaf.high) == {255}:
        return values
    if np.dtype(leaf.dtype).kind != "f":
        _validate_integers(leaf, values)
    low, high = np.array(leaf.low, np.float32), np.array(leaf.high, np.float32)
    intensities = (values - low) / np.maximum(high - low, 1)
    if intensities.min() < 0 or intensities.max() > 1:
        # Noise or interpolation can overshoot, but not by the whole range.
        _validate_bounds(leaf, values, np.abs(intensities - 0.5) > 1.5)
        print_message_once(f"{leaf.name} has pixels outside the bounds of observation_space. They are clipped.")
    elif max(leaf.high) == 255 and 0 < values.max() <= 1 and (values % 1).any():
        print_message_once(
            f"{leaf.name} has fractional pixels below 1, which are rounded. Should its upper bound be 1?"
        )
    return np.rint(intensities.clip(0, 1) * 255).astype(np.uint8)


def _resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # OpenCV's area interpolation takes up to four channels.
    parts = [image[..., start : start + 4] for start in range(0, image.shape[2], 4)]
    return np.dstack([cv2.resize(part, shape[::-1], interpolation=cv2.INTER_AREA) for part in parts])
