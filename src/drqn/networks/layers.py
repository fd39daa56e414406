"""Convolutional and dense layers.

Dense kernels are stored as [outputs, inputs], which CPUs multiply up to twice as fast.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from drqn.networks.activations import record_activations
from drqn.networks.sharding import multiply_by_kernel
from drqn.networks.weights import Component, NamedWeights, collect_weights

NOISE_SCALE = 0.5  # Sigma zero of Fortunato et al. 2018.

# Not an argument, so that components need not pass it on to their layers.
_noise_seed: contextvars.ContextVar[tf.Tensor | None] = contextvars.ContextVar("noise_seed", default=None)


@contextlib.contextmanager
def enable_noise(seed: tf.Tensor | None) -> Iterator[None]:
    """Noisy layers that are called in this context draw their noise from `seed`. Elsewhere they add none."""
    token = _noise_seed.set(seed)
    try:
        yield
    finally:
        _noise_seed.reset(token)


class Convolution(keras.layers.Conv2D):
    """Convolution, bias and ReLU, in the form that TensorFlow fuses into one operation."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        layout = "NCHW" if self.data_format == "channels_first" else "NHWC"
        outputs = tf.nn.relu(tf.nn.bias_add(self.convolution_op(inputs, self.kernel), self.bias, layout))
        return record_activations(self, outputs, unit_axis=layout.index("C"))

    def get_named_weights(self) -> NamedWeights:
        return {"kernel": self.kernel, "bias": self.bias}


class Linear(Component):
    """With a `noise_id`, a noisy layer with factorized Gaussian noise."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        initializer: Any,
        noise_id: int | None = None,
        dtype: str = "float32",
        is_sharded: bool = False,
    ) -> None:
        super().__init__(dtype, autocast=True)
        self.noise_id = noise_id
        self._is_sharded = is_sharded
        self.kernel = self.add_weight(shape=(output_size, input_size), initializer=initializer, name="kernel")
        self.bias = self.add_weight(shape=(output_size,), initializer="zeros", name="bias")
        self.kernel_sigma: Any = None
        self.bias_sigma: Any = None
        if noise_id is not None:
            sigma = keras.initializers.Constant(NOISE_SCALE / input_size**0.5)
            self.kernel_sigma = self.add_weight(shape=(output_size, input_size), initializer=sigma, name="kernel_sigma")
            self.bias_sigma = self.add_weight(shape=(output_size,), initializer=sigma, name="bias_sigma")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """[batch, input_size] to [batch, output_size]"""
        outputs = multiply_by_kernel(inputs, self.kernel, self._is_sharded) + self.bias
        if self.noise_id is None or (seed := _noise_seed.get()) is None:
            return outputs
        normal = tf.random.stateless_normal([sum(self.kernel.shape)], tf.stack([seed, self.noise_id]))
        noise = tf.cast(tf.sign(normal) * tf.sqrt(tf.abs(normal)), inputs.dtype)
        output_noise, input_noise = tf.split(noise, list(self.kernel.shape))
        noise_scale = tf.matmul(inputs * input_noise, self.kernel_sigma, transpose_b=True) + self.bias_sigma
        return outputs + noise_scale * output_noise

    def get_named_weights(self) -> NamedWeights:
        return collect_weights(
            {"kernel": self.kernel, "bias": self.bias, "kernel_sigma": self.kernel_sigma, "bias_sigma": self.bias_sigma}
        )


class DenseBlock(Component):
    """A linear layer, optional LayerNorm, and ReLU."""

    def __init__(self, linear: Linear, layer_norm: bool, dtype: str = "float32") -> None:
        super().__init__(dtype, autocast=True)
        self.linear = linear
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype) if layer_norm else None
        if self.norm:
            self.norm.build((None, linear.kernel.shape[0]))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = self.linear(inputs)
        return record_activations(self, tf.nn.relu(self.norm(outputs) if self.norm else outputs))

    def get_named_weights(self) -> NamedWeights:
        norm_weights = {"norm_scale": self.norm.gamma, "norm_offset": self.norm.beta} if self.norm else {}
        return self.linear.get_named_weights() | norm_weights


class MLP(Component):
    def __init__(self, blocks: list[DenseBlock], output_size: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.output_size = output_size

    def call(self, features: tf.Tensor) -> tf.Tensor:
        for block in self.blocks:
            features = block(features)
        return features

    def get_named_weights(self) -> NamedWeights:
        return collect_weights({"dense": self.blocks})
