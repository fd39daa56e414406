"""Converts stacked observations to an encoder's floating-point inputs."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from drqn.networks.weights import Component, NamedWeights, collect_weights
from drqn.runtime.compilation import compile_function
from drqn.runtime.device import Device
from drqn.specs import EnvSpec

Tensors = dict[str, tf.Tensor]
CENTERED_PIXEL_SCALE, CENTERED_RAM_SCALE = 64, 128
GRID_STD_DIVISOR, GRID_VARIANCE_EPSILON = 4, 0.01  # They limit a standardized element to 2.5.


def compute_nonblank_mask(frames: tf.Tensor, batch_rank: int = 1) -> tf.Tensor:
    """Reduces all axes after the first `batch_rank`."""
    return tf.reduce_max(frames, axis=list(range(batch_rank, len(frames.shape)))) > 0


class Preprocessor(Component):
    """With `center`, inputs are centered on statistics, which are all zeros until they are measured.

    Until then, `zero_until_measured` gives zeros, since raw values could make a policy's first rollout degenerate.
    A categorical grid becomes binary planes, to which `standardize_grid` applies instead of `center`.
    """

    def __init__(
        self,
        spec: EnvSpec,
        device: Device = Device(),  # noqa: B008 - it is immutable.
        center: bool = False,
        frame_differences: bool = False,
        zero_until_measured: bool = False,
        standardize_grid: bool = False,
    ) -> None:
        super().__init__("mixed_bfloat16" if device.mixed_precision else "float32")
        self._spec = spec
        self._frame_differences = frame_differences
        self._zero_until_measured = zero_until_measured
        self._fused_create_image = compile_function(self.create_image, device, use_xla=True)
        self.mean_frame = (
            self._add_statistic("mean_frame", spec.stored_frame_shape) if center and not spec.is_categorical else None
        )
        self.mean_planes = None
        if standardize_grid and spec.is_categorical:
            self.mean_planes = self._add_statistic("mean_planes", (*spec.frame_shape, len(spec.list_grid_planes())))
        self.vector_bounds = self._add_statistic("vector_bounds", (2, spec.vector_size)) if center else None

    def call(self, observation: Tensors) -> Tensors:
        """uint8 `frame` [batch, stack, ...] to `image` [batch, height, width, stack * planes];
        `vector` [batch, stack, size] to `vector` [batch, stack * size].
        """
        inputs = {}
        if (frames := observation.get("frame")) is not None:
            # XLA transposes bytes three times as fast, but compiles again for each batch size.
            inputs["image"] = self._fused_create_image(frames) if frames.shape[0] else self.create_image(frames)
        if "vector" in observation:
            inputs["vector"] = self._normalize_vectors(observation["vector"])
        return inputs

    def normalize_frames(self, frames: tf.Tensor) -> tf.Tensor:
        """uint8 [batch, time or stack, ...] to float32, with a last axis of planes for a grid or several channels."""
        if self._spec.is_categorical:
            return self._standardize_planes(self._create_grid_planes(frames))
        pixels = tf.cast(frames, tf.float32)
        if self.mean_frame is None:
            return pixels / 255
        # Centered, an emulator's blank frame would be a far larger input than any moving object.
        # In another environment, black may be an ordinary observation, which must differ from the mean.
        frame_axes = [None] * len(self._spec.stored_frame_shape)
        is_visible = True if self._spec.raw_action_space else compute_nonblank_mask(frames, 2)[..., *frame_axes]
        if self._zero_until_measured:
            is_visible &= tf.reduce_any(self.mean_frame.value != 0)
        return tf.where(is_visible, (pixels - self.mean_frame) / CENTERED_PIXEL_SCALE, 0.0)

    def create_image(self, frames: tf.Tensor) -> tf.Tensor:
        pixels = self.normalize_frames(frames)
        if self._frame_differences:
            pixels = tf.concat([pixels[:, 1:] - pixels[:, :-1], pixels[:, -1:]], axis=1)
        pixels = tf.cast(pixels, self.compute_dtype)
        if pixels.shape.rank == 4:
            return tf.transpose(pixels, [0, 2, 3, 1])
        _, stack_size, height, width, plane_count = pixels.shape
        return tf.reshape(tf.transpose(pixels, [0, 2, 3, 1, 4]), [-1, height, width, stack_size * plane_count])

    def extend_vector_bounds(self, vectors: np.ndarray) -> None:
        """Makes the bounds include `vectors`, [..., size]."""
        if self.vector_bounds is not None:
            (low, high), vectors = self.vector_bounds.numpy(), vectors.reshape(-1, vectors.shape[-1])
            if (vectors < low).any() or (vectors > high).any():
                self.vector_bounds.assign([np.minimum(low, vectors.min(axis=0)), np.maximum(high, vectors.max(axis=0))])

    def compute_mean_planes(self, grids: np.ndarray) -> np.ndarray:
        """Of uint8 `grids` [time, batch, ...], one vector step at a time, since planes are far larger."""
        return np.mean([np.mean(self._create_grid_planes(batch[None]), axis=(0, 1)) for batch in grids], axis=0)

    def get_named_weights(self) -> NamedWeights:
        return collect_weights({name: getattr(self, name) for name in ("mean_frame", "mean_planes", "vector_bounds")})

    def _standardize_planes(self, planes: tf.Tensor) -> tf.Tensor:
        """Most elements are constant or nearly so, and would otherwise outweigh a rarely visible object."""
        if self.mean_planes is None:
            return planes
        means = self.mean_planes.value
        planes = (planes - means) / (GRID_STD_DIVISOR * tf.sqrt(means * (1 - means) + GRID_VARIANCE_EPSILON))
        return tf.where(tf.reduce_any(means != 0), planes, 0.0) if self._zero_until_measured else planes

    def _create_grid_planes(self, grids: tf.Tensor) -> tf.Tensor:
        channels, bit_masks, values = np.transpose(self._spec.list_grid_planes())
        grids = grids if self._spec.channel_count > 1 else grids[..., None]
        if len(channels) > self._spec.channel_count:
            grids = tf.gather(grids, channels, axis=-1)
        bits = tf.bitwise.bitwise_and(grids, bit_masks.astype(np.uint8))
        return tf.cast(bits == values.astype(np.uint8), tf.float32)

    def _add_statistic(self, name: str, shape: tuple[int, ...]) -> Any:
        if not all(shape):
            return None
        return self.add_weight(shape=shape, initializer="zeros", trainable=False, autocast=False, name=name)

    def _normalize_vectors(self, vectors: tf.Tensor) -> tf.Tensor:
        if self.vector_bounds is not None:
            low, high = tf.unstack(self.vector_bounds.value)
            # A byte of RAM that is constant during the warm-up can later take any value.
            scale = CENTERED_RAM_SCALE if self._spec.has_ram else tf.where(high > low, (high - low) / 2, 1.0)
            vectors = (vectors - (low + high) / 2) / scale
            if self._zero_until_measured:
                vectors = tf.where(tf.reduce_any(self.vector_bounds.value != 0), vectors, 0.0)
        elif self._spec.has_ram:
            vectors /= 255
        return tf.cast(tf.reshape(vectors, [-1, math.prod(vectors.shape[1:])]), self.compute_dtype)
