"""Encoders: from the preprocessor's `image` and `vector` to one feature vector."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from drqn.errors import BadInput
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.layout import ConvSpec, ImageShape, compute_conv_costs, compute_conv_shapes
from drqn.networks.preprocessing import Tensors
from drqn.networks.sharding import split_into_shards
from drqn.networks.weights import Component, NamedWeights, collect_weights


class Encoder(Component):
    output_size: int

    def call(self, inputs: Tensors) -> tf.Tensor:
        """`image` [batch, height, width, stack], `vector` [batch, size], or both, to [batch, output_size]."""
        raise NotImplementedError

    def compute_feature_maps(self, image: tf.Tensor) -> list[tf.Tensor]:
        """The [batch, height, width, channels] activations to log."""
        return []


class DenseEncoder(Encoder):
    """Dense layers on the flattened image and the vector."""

    def __init__(
        self, image_shape: ImageShape | None, vector_size: int, dense_layers: Sequence[int], layers: LayerFactory
    ) -> None:
        super().__init__(layers.dtype)
        self._image_feature_size = math.prod(image_shape or (0,))
        self.mlp = layers.create_mlp(self._image_feature_size + vector_size, dense_layers)
        self.output_size = self.mlp.output_size

    def call(self, inputs: Tensors) -> tf.Tensor:
        features = [self._encode_image(inputs["image"])] if "image" in inputs else []
        if "vector" in inputs:
            features.append(inputs["vector"])
        return self.mlp(tf.concat(features, axis=1))

    def get_named_weights(self) -> NamedWeights:
        return self.mlp.get_named_weights()

    def _encode_image(self, image: tf.Tensor) -> tf.Tensor:
        return tf.reshape(image, [-1, self._image_feature_size])


class ConvEncoder(DenseEncoder):
    """Convolutions on the image, then dense layers on their output and the vector."""

    def __init__(
        self,
        image_shape: ImageShape,
        vector_size: int,
        conv_layers: Sequence[ConvSpec],
        dense_layers: Sequence[int],
        layers: LayerFactory,
    ) -> None:
        shapes = compute_conv_shapes(image_shape, conv_layers)
        convolutions = list(map(layers.create_convolution, shapes, conv_layers))
        super().__init__(shapes[-1], vector_size, dense_layers, layers)
        self.convolutions = convolutions
        self._device = layers.device
        costs = compute_conv_costs(image_shape, conv_layers)
        self._sharded_multiplications = sum(cost.multiplication_count for cost in costs) * layers.is_sharded

    def compute_feature_maps(self, image: tf.Tensor) -> list[tf.Tensor]:
        # Outputs are channels-last under both layouts, so that the dense weights mean the same.
        is_channels_first = self._device.layout == "NCHW"
        activations, feature_maps = tf.transpose(image, [0, 3, 1, 2]) if is_channels_first else image, []
        for convolution in self.convolutions:
            activations = convolution(activations)
            feature_maps.append(tf.transpose(activations, [0, 2, 3, 1]) if is_channels_first else activations)
        return feature_maps

    def get_named_weights(self) -> NamedWeights:
        return collect_weights({"conv": self.convolutions}) | super().get_named_weights()

    def _encode_image(self, image: tf.Tensor) -> tf.Tensor:
        shards = split_into_shards(image, (image.shape[0] or 0) * self._sharded_multiplications)
        return super()._encode_image(tf.concat([self.compute_feature_maps(shard)[-1] for shard in shards], axis=0))


class KerasEncoder(DenseEncoder):
    """A copy of the user's `torso` on the image or, without an image, on the vector; then dense layers."""

    def __init__(
        self,
        torso: keras.Model,
        image_shape: ImageShape | None,
        vector_size: int,
        dense_layers: Sequence[int],
        layers: LayerFactory,
    ) -> None:
        model, output_size = _clone_model(torso, image_shape or (vector_size,))
        super().__init__((1, 1, output_size), vector_size if image_shape else 0, dense_layers, layers)
        self.model = model

    @property
    def own(self) -> keras.Model:
        """The trained copy, under its documented name."""
        return self.model

    def call(self, inputs: Tensors) -> tf.Tensor:
        return super().call(inputs if "image" in inputs else {"image": inputs["vector"]})

    def get_named_weights(self) -> NamedWeights:
        model_weights = {f"custom/{index}": weight for index, weight in enumerate(self.model.weights)}
        return model_weights | super().get_named_weights()

    def _encode_image(self, image: tf.Tensor) -> tf.Tensor:
        outputs = self.model(image, training=False)
        return tf.cast(super()._encode_image(outputs), self.compute_dtype)


def _clone_model(model: Any, input_shape: tuple[int, ...]) -> tuple[keras.Model, int]:
    """Returns a copy with the same weights, and the size of its output."""
    try:
        model(tf.zeros((2, *input_shape)))  # Builds it, if it has no weights yet.
        clone = keras.models.clone_model(model)
        output = clone(tf.zeros((2, *input_shape)))
        clone.set_weights(model.get_weights())
        return clone, math.prod(output.shape[1:])
    except Exception as error:  # The user's layers may raise anything.
        raise BadInput(
            f"torso must be a Keras model that can be cloned, and maps float {[None, *input_shape]} to one tensor. "
            f"{type(error).__name__}: {error}"
        ) from error
