"""Validates the static shape and the type of a tensor that a component returns."""

from collections.abc import Mapping

import tensorflow as tf


def validate_tensor(
    method: str, tensor: tf.Tensor, axes: Mapping[str, int | None], dtype: tf.DType | None = tf.float32
) -> None:
    """`axes` has each axis's name and size. A size or `dtype` of None matches any."""
    if not tf.is_tensor(tensor):
        raise TypeError(f"{method} must return a tensor, not a {type(tensor).__name__}")
    if not tensor.shape.is_compatible_with(list(axes.values())):
        expected = ", ".join(name if size is None else f"{name}={size}" for name, size in axes.items())
        raise ValueError(f"{method} must return the shape [{expected}], not {tensor.shape.as_list()}")
    if dtype is not None and tensor.dtype != dtype:
        raise TypeError(f"{method} must return {dtype.name}, not {tensor.dtype.name}")
