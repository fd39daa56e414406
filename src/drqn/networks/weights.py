"""Weights by storage key. Files store these keys, so they must not change when attributes or classes are renamed."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

NamedWeights = dict[str, Any]


class Component(keras.layers.Layer):
    """The base of every swappable component. Its variables are checkpointed, and the trainable ones are trained."""

    def __init__(self, dtype: str = "float32", autocast: bool = False) -> None:
        super().__init__(dtype=dtype, autocast=autocast)
        self.built = True

    def get_named_weights(self) -> NamedWeights:
        """By default the keys are indices. Override it to keep files readable when the weights' order changes."""
        return {str(index): weight for index, weight in enumerate(self.weights)}


def collect_weights(parts: Mapping[str, Any]) -> NamedWeights:
    """Each part is None, a variable, an object with `get_named_weights`, or a sequence of them, numbered from 1."""
    weights: NamedWeights = {}
    for name, part in parts.items():
        if isinstance(part, Sequence):
            weights |= collect_weights({f"{name}{number}": item for number, item in enumerate(part, start=1)})
        elif hasattr(part, "get_named_weights"):
            weights |= {f"{name}/{key}": weight for key, weight in part.get_named_weights().items()}
        elif part is not None:
            weights[name] = part
    return weights


def select_trainable(weights: NamedWeights) -> NamedWeights:
    """The TensorFlow variables of the trainable weights."""
    return {key: weight.value for key, weight in weights.items() if weight.trainable}


def read_weights(weights: NamedWeights) -> dict[str, np.ndarray]:
    return {key: np.asarray(weight.numpy()) for key, weight in weights.items()}


def assign_weights(weights: NamedWeights, arrays: Mapping[str, np.ndarray]) -> None:
    """Raises ValueError unless the keys and shapes are equal."""
    if mismatched_keys := weights.keys() ^ arrays.keys():
        raise ValueError(f"the weight {min(mismatched_keys)} is in only one of the file and the network")
    for key, weight in weights.items():
        if tuple(weight.shape) != arrays[key].shape:
            raise ValueError(f"the weight {key} has shape {arrays[key].shape}, not {tuple(weight.shape)}")
        weight.assign(arrays[key])
