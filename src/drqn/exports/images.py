"""OpenCV's grayscale conversion and area resize, bit for bit, in operations that LiteRT and ONNX have.

Images are float32 [batch, height, width, channels], with integer values from 0 to 255.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

GRAYSCALE_WEIGHTS = np.array([9798, 19235, 3735], np.float32) / 2**15  # A weighted sum is exact in float32.
MIN_OVERLAP = 1e-3  # In source pixels. OpenCV ignores a smaller one.
LINEAR_WEIGHT_SCALE = 2**11
HEIGHT_AXIS, WIDTH_AXIS = 1, 2


class _Taps(NamedTuple):
    """The source indices and weights of each output pixel along one axis, both [taps, output size]."""

    indices: np.ndarray
    weights: np.ndarray


def convert_to_grayscale(images: tf.Tensor) -> tf.Tensor:
    if images.shape[-1] == 1:
        return images
    return tf.floor(tf.reduce_sum(images * GRAYSCALE_WEIGHTS, axis=-1, keepdims=True) + 0.5)


def resize_images(images: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """`cv2.INTER_AREA` on groups of four channels. It has three algorithms, which round differently."""
    (source_height, source_width), (height, width) = images.shape[1:3], shape
    if (source_height, source_width) == (height, width):
        return images
    if source_height < height or source_width < width:
        return _interpolate_linearly(images, height, width)
    if not (source_height % height or source_width % width):
        return _average_blocks(images, height, width)
    # The order of these float32 sums decides the rounding of a tie, so they cannot be matrix products.
    # ReLU changes no value here, but stops TensorFlow's graph optimizer from reordering them.
    for axis, size in ((WIDTH_AXIS, width), (HEIGHT_AXIS, height)):
        products = _multiply_taps(images, _compute_area_taps(images.shape[axis], size), axis)
        images = functools.reduce(lambda total, product: tf.nn.relu(total + product), products)
    return tf.round(images)


def _average_blocks(images: tf.Tensor, height: int, width: int) -> tf.Tensor:
    _, source_height, source_width, channel_count = images.shape
    block_height, block_width = source_height // height, source_width // width
    sums = tf.reduce_sum(tf.reshape(images, [-1, block_height, source_width * channel_count]), axis=1)
    sums = tf.reduce_sum(tf.reshape(sums, [-1, block_width, channel_count]), axis=1)
    means = sums * np.float32(1 / (block_height * block_width))
    if block_height == block_width == 2:  # A tie is rounded up instead of to even, except in a group of two channels.
        rounded_up_count = channel_count - 2 * (channel_count % 4 == 2)
        means += np.float32(np.arange(channel_count) < rounded_up_count) / 8
    return tf.reshape(tf.round(means), [-1, height, width, channel_count])


def _interpolate_linearly(images: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """In fixed point: the divisions remove the 22 bits of the two axes' weights."""
    _, source_height, source_width, _ = images.shape
    left, right = _multiply_taps(tf.cast(images, tf.int32), _compute_linear_taps(source_width, width), WIDTH_AXIS)
    upper, lower = _multiply_taps((left + right) // 2**4, _compute_linear_taps(source_height, height), HEIGHT_AXIS)
    return tf.cast((upper // 2**16 + lower // 2**16 + 2) // 2**2, tf.float32)


def _multiply_taps(images: tf.Tensor, taps: _Taps, axis: int) -> list[tf.Tensor]:
    weight_shape = (-1, 1, 1) if axis == HEIGHT_AXIS else (-1, 1)
    return [
        tf.gather(images, indices, axis=axis) * weights.reshape(weight_shape)
        for indices, weights in zip(*taps, strict=True)
    ]


def _compute_area_taps(source_size: int, size: int) -> _Taps:
    scale = 1 / (size / source_size)
    starts = np.arange(size) * scale
    ends = starts + scale
    indices = np.floor(starts) + np.arange(math.ceil(scale) + 1)[:, None]
    overlaps = np.minimum(indices + 1, ends) - np.maximum(indices, starts)
    weights = overlaps * (overlaps > MIN_OVERLAP) / np.minimum(scale, source_size - starts)
    is_used = weights.any(axis=1)
    return _Taps(indices.clip(max=source_size - 1).astype(np.int32)[is_used], weights.astype(np.float32)[is_used])


def _compute_linear_taps(source_size: int, size: int) -> _Taps:
    zoom, positions = size / source_size, np.arange(size)
    starts = np.floor(positions * (1 / zoom))
    fractions = (positions + 1 - (starts + 1) * zoom).astype(np.float32).clip(min=0) % 1
    indices = np.stack([starts, starts + 1]).clip(max=source_size - 1)
    weights = np.rint(np.stack([1 - fractions, fractions]) * LINEAR_WEIGHT_SCALE)
    return _Taps(indices.astype(np.int32), weights.astype(np.int32))
