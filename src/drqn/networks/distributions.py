"""A policy's distribution over actions. Results have the shape of its parameters without the last axis."""

import math

import tensorflow as tf

from drqn.networks.operations import gather_action_values


class Categorical:
    def __init__(self, logits: tf.Tensor) -> None:
        self._log_probs = tf.nn.log_softmax(logits)

    def compute_log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        return gather_action_values(self._log_probs, actions)

    def compute_entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self._log_probs) * self._log_probs, axis=-1)

    def compute_kl(self, other: "Categorical") -> tf.Tensor:
        return tf.reduce_sum(tf.exp(self._log_probs) * (self._log_probs - other._log_probs), axis=-1)


class Gaussian:
    """A Gaussian with a diagonal covariance."""

    def __init__(self, means_and_stds: tf.Tensor) -> None:
        self._mean, self._std = tf.split(means_and_stds, 2, axis=-1)
        self._log_std = tf.math.log(self._std)

    def compute_log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        squared_distance = tf.square((actions - self._mean) / self._std)
        return -tf.reduce_sum(self._log_std + (squared_distance + math.log(math.tau)) / 2, axis=-1)

    def compute_entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self._log_std + (1 + math.log(math.tau)) / 2, axis=-1)

    def compute_kl(self, other: "Gaussian") -> tf.Tensor:
        moment_ratio = (tf.square(self._std) + tf.square(self._mean - other._mean)) / tf.square(other._std)
        return tf.reduce_sum(other._log_std - self._log_std + (moment_ratio - 1) / 2, axis=-1)
