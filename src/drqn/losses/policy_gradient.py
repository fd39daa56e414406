"""The surrogate objective of A2C, PPO and TRPO."""

import tensorflow as tf

from drqn.networks.operations import compute_masked_mean


def normalize_advantages(advantages: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    centered = advantages - compute_masked_mean(advantages, mask)
    return centered / (tf.sqrt(compute_masked_mean(tf.square(centered), mask)) + 1e-8)


def compute_surrogate_objective(ratios: tf.Tensor, advantages: tf.Tensor, clip_range: float) -> tf.Tensor:
    """`ratios` are action probabilities over those of the behavior policy. A `clip_range` of 0 disables clipping."""
    objective = ratios * advantages
    if not clip_range:
        return objective
    return tf.minimum(objective, tf.clip_by_value(ratios, 1 - clip_range, 1 + clip_range) * advantages)
