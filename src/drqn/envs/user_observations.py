"""Converts the raw observation, or batch of them, that a user passes to `predict`. It needs no environment."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from drqn.envs.legacy_observations import LegacyObservationAdapter
from drqn.envs.observation_adapter import UNIT_RANGE_THRESHOLD, ObservationAdapter
from drqn.errors import BadInput
from drqn.raw_spaces import ObservationLeaf
from drqn.specs import EnvSpec


class ObservationBatch(NamedTuple):
    frame: np.ndarray
    vector: np.ndarray
    raw_observations: list[Any]
    is_batched: bool  # False if the user passed a single observation.


def convert_observations(adapter: ObservationAdapter, observation: Any) -> ObservationBatch:
    """A batch is a list of observations, or one whose arrays have a leading batch axis, as in a vector env."""
    leaf = next(leaf for leaf in adapter.leaves if leaf.encoding != "dropped")
    try:
        is_list = bool(leaf.path) and isinstance(observation, list)
        is_batched = is_list or np.ndim(leaf.get_value(observation)) > len(leaf.shape)
        observations = observation if is_list else [observation]
        if is_batched and not is_list:
            observations = _split_batch(observation) if leaf.path else list(observation)
        observations = [_restore_channel_order(adapter.leaves, item) for item in observations]
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(
            f"observation does not match the model's observation space, which has {leaf.name} of shape {leaf.shape}: "
            f"{type(error).__name__}: {error}."
        ) from None
    if not observations:
        raise BadInput("observation is an empty batch.")
    return ObservationBatch(*adapter.convert(observations), observations, is_batched)


def convert_undescribed_observations(spec: EnvSpec, observation: Any, is_emulator: bool) -> ObservationBatch:
    """For a spec without `observation_leaves`. The space is inferred from the observation and the spec's sizes."""
    is_batch_of_one = all(array.ndim > 1 and len(array) == 1 for array in _iterate_arrays(observation))
    for is_batched in (True, False) if is_emulator or is_batch_of_one else (False, True):
        with contextlib.suppress(LookupError, TypeError, ValueError):
            observations = _split_batch(observation) if is_batched else [observation]
            # A single integer is one-hot, in the elements that the other arrays leave.
            other_size = _infer_adapter(spec, observations[0], discrete_size=1).vector_size - 1
            adapter = _infer_adapter(spec, observations[0], discrete_size=max(1, spec.vector_size - other_size))
            if (adapter.frame_shape, adapter.vector_size) == (spec.frame_shape, spec.vector_size):
                return ObservationBatch(*adapter.convert(observations), observations, is_batched)
    raise BadInput(
        f"This model records no observation space, and the observation cannot be converted to its inputs ({spec}). "
        "Pass a grayscale or RGB image or, for a vector, the result of gymnasium.spaces.flatten with sorted keys."
    )


def _split_batch(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        return [dict(zip(batch, items, strict=True)) for items in _split_batch(tuple(batch.values()))]
    if isinstance(batch, tuple) and not all(isinstance(item, str) for item in batch):
        return list(zip(*map(_split_batch, batch), strict=True))
    return list(batch)


def _restore_channel_order(leaves: tuple[ObservationLeaf, ...], observation: Any) -> Any:
    """Stable-Baselines3's VecTransposeImage moves the channels first."""
    for leaf in leaves:
        if len(leaf.shape) != 3:
            continue
        if leaf.shape != np.shape(value := leaf.get_value(observation)) == (leaf.shape[2], *leaf.shape[:2]):
            observation = _replace_value(observation, leaf.path, np.moveaxis(value, 0, -1))
    return observation


def _replace_value(observation: Any, path: tuple[Any, ...], value: np.ndarray) -> Any:
    if not path:
        return value
    items = dict(observation if isinstance(observation, Mapping) else enumerate(observation))
    return items | {path[0]: _replace_value(items[path[0]], path[1:], value)}


def _iterate_arrays(observation: Any) -> Iterator[np.ndarray]:
    if isinstance(observation, Mapping | tuple):
        for item in observation.values() if isinstance(observation, Mapping) else observation:
            yield from _iterate_arrays(item)
    else:
        yield np.asarray(observation)


def _infer_adapter(spec: EnvSpec, observation: Any, discrete_size: int) -> LegacyObservationAdapter:
    if discrete_size > 1 and sum(map(_is_integer, _iterate_arrays(observation))) > 1:
        raise ValueError("the sizes of several Discrete spaces cannot be inferred")

    def infer_space(value: Any) -> Space:
        if isinstance(value, Mapping):
            return spaces.Dict({key: infer_space(item) for key, item in value.items()})
        if isinstance(value, tuple):
            return spaces.Tuple(map(infer_space, value))
        if _is_integer(array := np.asarray(value)):
            return spaces.Discrete(discrete_size)
        if spec.has_frames and array.ndim > 1:
            is_unit_range = array.dtype.kind in "fb" and array.max() < UNIT_RANGE_THRESHOLD
            return spaces.Box(0, 1 if is_unit_range else 255, array.shape)
        return spaces.Box(-np.inf, np.inf, array.shape)

    return LegacyObservationAdapter(infer_space(observation), spec.frame_shape)


def _is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and not array.ndim
