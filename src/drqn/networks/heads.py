"""Heads: from features to Q-values. A head also defines how its outputs bootstrap, and its loss against a target."""

import tensorflow as tf

from drqn.networks.histogram import Histogram, TransformedMeanHistogram
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.operations import compute_huber_loss, gather_action_values
from drqn.networks.weights import Component, NamedWeights


class Head(Component):
    """`outputs` below are those of `call`, as [time, batch, ...]; `actions` are [time, batch]."""

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """[batch, input_size] to float32 [batch, ...]"""
        raise NotImplementedError

    def compute_values(self, outputs: tf.Tensor) -> tf.Tensor:
        """The Q-values, [time, batch, actions]."""
        raise NotImplementedError

    def compute_bootstrap_values(self, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """[time, batch, K]. Each of the K values gives one target: a Q-value, or a distribution's quantiles."""
        return gather_action_values(self.compute_values(outputs), actions)[..., None]

    def compute_loss(self, outputs: tf.Tensor, actions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """[time, batch], against `targets` [time, batch, K]."""
        raise NotImplementedError


class LinearHead(Head):
    """One linear layer whose outputs are the values. Policies and critics use it as it is."""

    def __init__(self, input_size: int, output_size: int, layers: LayerFactory) -> None:
        super().__init__()
        self.linear = layers.create_output_layer(input_size, output_size)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return self.linear(features)

    def compute_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def get_named_weights(self) -> NamedWeights:
        return self.linear.get_named_weights()


class PerActionHead(LinearHead):
    """Outputs [batch, actions, size_per_action]. With `dueling`, they are a state value plus centered advantages."""

    def __init__(
        self, input_size: int, action_count: int, size_per_action: int, layers: LayerFactory, dueling: bool = False
    ) -> None:
        super().__init__(input_size, (action_count + dueling) * size_per_action, layers)
        self._shape = (-1, action_count + dueling, size_per_action)
        self._dueling = dueling

    def call(self, features: tf.Tensor) -> tf.Tensor:
        outputs = tf.reshape(self.linear(features), self._shape)
        if not self._dueling:
            return outputs
        value, advantages = tf.split(outputs, [1, self._shape[1] - 1], axis=1)
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)


class ScalarHead(PerActionHead):
    """One Q-value per action, with the Huber loss."""

    def __init__(
        self, input_size: int, action_count: int, layers: LayerFactory, dueling: bool = False, huber_delta: float = 1.0
    ) -> None:
        super().__init__(input_size, action_count, 1, layers, dueling)
        self._huber_delta = huber_delta

    def compute_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(outputs, -1)

    def compute_loss(self, outputs: tf.Tensor, actions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        td_errors = targets[..., 0] - gather_action_values(self.compute_values(outputs), actions)
        return compute_huber_loss(td_errors, self._huber_delta)


class HistogramHead(PerActionHead):
    """The logits of a histogram per action, with the cross-entropy loss."""

    def __init__(
        self,
        input_size: int,
        action_count: int,
        layers: LayerFactory,
        value_bins: int,
        value_limit: float,
        dueling: bool = False,
        value_mean_transformed: bool = False,
    ) -> None:
        super().__init__(input_size, action_count, value_bins, layers, dueling)
        self.histogram = (TransformedMeanHistogram if value_mean_transformed else Histogram)(value_bins, value_limit)

    def compute_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.histogram.compute_value(outputs)

    def compute_loss(self, outputs: tf.Tensor, actions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        logits = tf.reduce_sum(outputs * tf.one_hot(actions, outputs.shape[-2])[..., None], axis=-2)
        return -tf.reduce_sum(self.histogram.compute_target_probs(targets[..., 0]) * tf.nn.log_softmax(logits), axis=-1)
