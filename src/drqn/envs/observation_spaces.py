"""Selects an encoding for each array of a Gymnasium observation space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from drqn.errors import BadInput
from drqn.raw_spaces import FRAME_ENCODINGS, Encoding, ObservationLeaf

ARRAY_SPACE_TYPES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MIN_GRID_SIZE = 3  # Of the shorter side. A narrower array is part of the vector.
MIN_IMAGE_SIZE = 32  # Of the longer side. In a smaller array, bytes may be categories, so it is never resized.
BYTE_VALUE_COUNT = 256
FLOAT_PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255))  # With other bounds, quantizing to bytes could erase the data.


def describe_observation_space(space: Space) -> tuple[ObservationLeaf, ...]:
    subspaces = dict(iterate_subspaces(space))
    leaves = [_describe_subspace(path, subspace) for path, subspace in subspaces.items()]
    frame_encoding = next((name for name in FRAME_ENCODINGS if any(leaf.encoding == name for leaf in leaves)), None)
    return tuple(
        _describe_vector(leaf.path, subspaces[leaf.path])
        if leaf.encoding in FRAME_ENCODINGS and leaf.encoding != frame_encoding
        else leaf
        for leaf in leaves
    )


def iterate_subspaces(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields each subspace that is not a container. Keys are sorted, so that their declared order has no effect."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in sorted(space.keys()) if isinstance(space, spaces.Dict) else range(len(space)):
            yield from iterate_subspaces(space[key], (*path, key))  # type: ignore[index]
    else:
        yield path, space


def get_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The inclusive bounds of each element of an array space."""
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        value_counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, np.add(space.start, value_counts, dtype=np.float64) - 1
    return np.asarray(low, np.float64), np.asarray(high, np.float64)


def _describe_subspace(path: tuple[Any, ...], space: Any) -> ObservationLeaf:
    if not issubclass(type(space), ARRAY_SPACE_TYPES):
        leaf = ObservationLeaf(path, "dropped")
        # MiniGrid's mission is a custom space whose dtype is str.
        if isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind in "SU"):
            return leaf
        raise BadInput(
            f"The env's {leaf.name} is a {type(space).__name__} space. Only Box, Discrete, MultiDiscrete, MultiBinary, "
            "and a Dict or Tuple of them are supported. Change it with a gymnasium.ObservationWrapper."
        )
    if not 2 <= len(space.shape) <= 4 or not all(space.shape):
        return _describe_vector(path, space)
    axes = _find_frame_axes(space.shape)
    height, width = (space.shape[axis] for axis in axes[:2])
    low, high = (bound.transpose(axes).reshape(height * width, -1) for bound in get_bounds(space))
    low, high = low.min(axis=0), high.max(axis=0)
    if min(height, width) < MIN_GRID_SIZE or not (
        encoding := _select_frame_encoding(space, low, high, max(height, width) >= MIN_IMAGE_SIZE)
    ):
        return _describe_vector(path, space)
    return ObservationLeaf(path, encoding, space.shape, space.dtype.name, _to_tuple(low), _to_tuple(high), axes)


def _select_frame_encoding(space: Any, low: np.ndarray, high: np.ndarray, is_large: bool) -> Encoding | None:
    if space.dtype.kind == "f":
        if not set(zip(low.tolist(), high.tolist(), strict=True)) <= set(FLOAT_PIXEL_RANGES):
            return None
        # A small matrix of floats is usually a table of features.
        return "image" if is_large else "small_image" if len(space.shape) > 2 else None
    value_count = (high - low).max() + 1
    if value_count > BYTE_VALUE_COUNT:
        return None
    return "image" if is_large and value_count == BYTE_VALUE_COUNT and isinstance(space, spaces.Box) else "grid"


def _find_frame_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The height's axis, the width's, then those that become channels. The first of four axes is a frame stack."""
    if len(shape) == 2:
        return 0, 1
    if len(shape) == 4:
        height_axis, width_axis, channel_axis = (axis + 1 for axis in _find_frame_axes(shape[1:]))
        return height_axis, width_axis, 0, channel_axis
    is_channels_first = shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2])
    return (1, 2, 0) if is_channels_first else (0, 1, 2)


def _describe_vector(path: tuple[Any, ...], space: Any) -> ObservationLeaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low, high = map(_to_tuple, get_bounds(space))
        return ObservationLeaf(path, "one_hot", space.shape or (), "int64", low, high)
    # Without its bounds and dtype, which do not affect the encoding, and may differ in an evaluation environment.
    return ObservationLeaf(path, "flat", space.shape, "float32")


def _to_tuple(array: np.ndarray) -> tuple[float, ...]:
    return tuple(array.ravel().tolist())
