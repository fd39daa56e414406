"""The observation adapters of envs/, as TensorFlow operations. Frames are float32, which all runtimes can process."""

import math
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from drqn.exports.images import convert_to_grayscale, resize_images
from drqn.exports.inputs import name_inputs
from drqn.networks.preprocessing import Preprocessor, Tensors
from drqn.raw_spaces import FRAME_ENCODINGS, ObservationLeaf
from drqn.specs import EnvSpec

BYTE_VALUES = np.arange(256)

LeafValues = list[tuple[ObservationLeaf, tf.Tensor]]


class ObservationGraph:
    """Equals `ObservationAdapter`, except that it cannot reject a value."""

    def __init__(self, spec: EnvSpec, leaves: Iterable[ObservationLeaf]) -> None:
        self.inputs = name_inputs(leaves)
        self._spec = spec

    def convert(self, tensors: Tensors) -> Tensors:
        """The batched inputs by name, to the network's `frame` and `vector`, each flat: [batch, size]."""
        values = [(leaf, tensors[name]) for name, leaf in self.inputs.items()]
        observation = {}
        if frame_values := [(leaf, tensor) for leaf, tensor in values if leaf.encoding in FRAME_ENCODINGS]:
            frames = self._create_frames([(leaf, _move_channels_last(leaf, tensor)) for leaf, tensor in frame_values])
            observation["frame"] = flatten_batch(frames)
        if vector_parts := [_encode_vector(leaf, tensor) for leaf, tensor in values if leaf.vector_size]:
            observation["vector"] = tf.concat(vector_parts, axis=1)
        return observation

    def _create_frames(self, values: LeafValues) -> tf.Tensor:
        return tf.concat([self._encode_channels(leaf, tensor) for leaf, tensor in values], axis=3)

    def _encode_channels(self, leaf: ObservationLeaf, values: tf.Tensor) -> tf.Tensor:
        channels = _compute_offsets(leaf, values) if leaf.encoding == "grid" else _scale_pixels(leaf, values)
        if leaf.encoding == "image":
            return resize_images(channels, self._spec.frame_shape)
        height_padding, width_padding = np.subtract(self._spec.frame_shape, leaf.frame_shape).tolist()
        return tf.pad(channels, [[0, 0], [0, height_padding], [0, width_padding], [0, 0]])


class LegacyObservationGraph(ObservationGraph):
    """Equals `LegacyObservationAdapter`, which also converts an emulator's screen in `predict`."""

    def _create_frames(self, values: LeafValues) -> tf.Tensor:
        height, width = self._spec.frame_shape
        tile_widths = np.diff(np.linspace(0, width, len(values) + 1).astype(int)).tolist()
        tiles = []
        for (leaf, images), tile_width in zip(values, tile_widths, strict=True):
            pixels = tf.cast(images, tf.float32)
            if leaf.high != (255,) or images.dtype != tf.uint8:
                pixels = tf.floor(tf.clip_by_value(pixels * (255 / leaf.high[0]), 0, 255))
            tiles.append(resize_images(convert_to_grayscale(pixels), (height, tile_width)))
        return tf.concat(tiles, axis=2)


class PortablePreprocessor(Preprocessor):
    """Takes float32 frames, and uses neither XLA nor bitwise operations, which LiteRT lacks."""

    def call(self, observation: Tensors) -> Tensors:
        vectors = super().call({name: tensor for name, tensor in observation.items() if name != "frame"})
        return vectors | ({"image": self.create_image(observation["frame"])} if "frame" in observation else {})

    def _create_grid_planes(self, grids: tf.Tensor) -> tf.Tensor:
        channels, bit_masks, values = np.array(self._spec.list_grid_planes(), np.int32).T
        table = (BYTE_VALUES & bit_masks[:, None] == values[:, None]).astype(np.float32)  # [planes, byte values]
        cells = tf.gather(tf.reshape(tf.cast(grids, tf.int32), [-1, self._spec.channel_count]), channels, axis=1)
        planes = tf.gather(table.ravel(), cells + np.arange(0, table.size, len(BYTE_VALUES), dtype=np.int32))
        return tf.reshape(planes, [-1, *grids.shape[1:4], len(channels)])


def flatten_batch(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])])


def _move_channels_last(leaf: ObservationLeaf, values: tf.Tensor) -> tf.Tensor:
    channel_count = math.prod(leaf.shape) // math.prod(leaf.frame_shape)
    values = tf.transpose(values, [0, *(axis + 1 for axis in leaf.axes)])
    return tf.reshape(values, [-1, *leaf.frame_shape, channel_count])


def _compute_offsets(leaf: ObservationLeaf, values: tf.Tensor) -> tf.Tensor:
    """Each category's offset from its lower bound, clipped to its range."""
    offsets = tf.cast(tf.cast(values, tf.int32) - np.array(leaf.low, np.int64).astype(np.int32), tf.float32)
    return tf.minimum(tf.maximum(offsets, 0), np.float32(leaf.value_counts - 1))


def _scale_pixels(leaf: ObservationLeaf, values: tf.Tensor) -> tf.Tensor:
    pixels = tf.cast(values, tf.float32)
    if values.dtype == tf.uint8 and set(leaf.low) == {0} and set(leaf.high) == {255}:
        return pixels
    low, high = np.array(leaf.low, np.float32), np.array(leaf.high, np.float32)
    return tf.round(tf.clip_by_value((pixels - low) / np.maximum(high - low, 1), 0, 1) * 255)


def _encode_vector(leaf: ObservationLeaf, values: tf.Tensor) -> tf.Tensor:
    values = flatten_batch(values)
    if leaf.encoding == "flat":
        return tf.cast(values, tf.float32)
    elements = np.repeat(np.arange(len(leaf.low), dtype=np.int32), leaf.value_counts)
    offsets = np.concatenate([np.arange(count, dtype=np.float32) for count in leaf.value_counts])
    return tf.cast(tf.gather(_compute_offsets(leaf, values), elements, axis=1) == offsets, tf.float32)
