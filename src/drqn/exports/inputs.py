"""The observation inputs of an export: one for each array of the raw observation. No TensorFlow."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from drqn.envs.legacy_observations import IMAGE_CHANNEL_COUNTS, LegacyObservationAdapter
from drqn.envs.observation_spaces import ARRAY_SPACE_TYPES, get_bounds, iterate_subspaces
from drqn.raw_spaces import ObservationLeaf

Inputs = Mapping[str, ObservationLeaf]  # By input name.


def name_inputs(leaves: Iterable[ObservationLeaf]) -> Inputs:
    """`observation["goal"][0]` is `observation_goal_0`. Names are lowercase ASCII identifiers, and unique."""
    inputs: dict[str, ObservationLeaf] = {}
    for leaf in leaves:
        if leaf.encoding != "dropped" and all(leaf.shape):
            name = re.sub("[^a-z0-9]", "_", "_".join(map(str, ("observation", *leaf.path))).lower())
            while name in inputs:
                name += "_"
            inputs[name] = leaf
    return inputs


def get_input_dtype(leaf: ObservationLeaf) -> np.dtype:
    """One of three types that every runtime supports."""
    dtype = np.dtype(leaf.dtype)
    return dtype if dtype == np.uint8 else np.dtype(np.float32 if dtype.kind == "f" else np.int64)


def sample_input(leaf: ObservationLeaf, rng: np.random.Generator) -> np.ndarray:
    dtype = get_input_dtype(leaf)
    if leaf.encoding == "flat":
        values = rng.integers(256, size=leaf.shape) if dtype == np.uint8 else rng.normal(size=leaf.shape)
        return np.asarray(values, dtype)
    axes = leaf.axes or tuple(range(len(leaf.shape)))
    shape = [leaf.shape[axis] for axis in axes]  # The bounds are those of its last axes.
    size = (np.prod(shape, dtype=int) // len(leaf.low), len(leaf.low))
    values = rng.uniform(leaf.low, leaf.high, size)
    values = values if dtype.kind == "f" else np.rint(values)
    return values.astype(dtype).reshape(shape).transpose(np.argsort(axes))


def nest_inputs(inputs: Inputs, arrays: Mapping[str, np.ndarray]) -> Any:
    """The raw observation that has `arrays`. A tuple is a dictionary by index."""
    root: dict[Any, Any] = {}
    for name, leaf in inputs.items():
        *parent_keys, key = ("observation", *leaf.path)
        parent = root
        for parent_key in parent_keys:
            parent = parent.setdefault(parent_key, {})
        parent[key] = arrays[name]
    return root["observation"]


def describe_legacy_space(space: Space) -> list[ObservationLeaf]:
    """The leaves as `LegacyObservationAdapter` encodes them."""
    return [
        _describe_legacy_subspace(path, subspace)
        for path, subspace in iterate_subspaces(space)
        if isinstance(subspace, ARRAY_SPACE_TYPES)
    ]


def _describe_legacy_subspace(path: tuple[Any, ...], space: Any) -> ObservationLeaf:
    low, high = (tuple(bound.ravel().tolist()) for bound in get_bounds(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return ObservationLeaf(path, "one_hot", space.shape or (), "int64", low, high)
    if not all(LegacyObservationAdapter(space, (1, 1)).frame_shape):
        return ObservationLeaf(path, "flat", space.shape, "float32")
    is_channels_first = len(space.shape) == 3 and space.shape[2] not in IMAGE_CHANNEL_COUNTS
    axes = (1, 2, 0) if is_channels_first else tuple(range(len(space.shape)))
    return ObservationLeaf(path, "image", space.shape, space.dtype.name, (0,), high[:1], axes)
