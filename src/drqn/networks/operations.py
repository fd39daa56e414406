"""Small pure functions that heads, targets and losses share."""

import tensorflow as tf

from drqn.specs import MASKED_VALUE


def mask_action_values(values: tf.Tensor, action_mask: tf.Tensor | None) -> tf.Tensor:
    """Lowers the Q-values or logits of the masked actions, so that no maximum or softmax selects them."""
    return values if action_mask is None else tf.where(action_mask, values, MASKED_VALUE)


def gather_action_values(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """[..., actions] and [...] to [...]"""
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), axis=-1)


def compute_action_gap(q_values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """How far each action's Q-value is below the maximum."""
    return tf.reduce_max(q_values, axis=-1) - gather_action_values(q_values, actions)


def compute_huber_loss(errors: tf.Tensor, delta: float) -> tf.Tensor:
    """With a `delta` of 0, the squared error."""
    if not delta:
        return tf.square(errors)
    magnitudes = tf.abs(errors)
    return tf.where(magnitudes < delta, 0.5 * tf.square(errors), delta * (magnitudes - 0.5 * delta))


def compute_masked_mean(values: tf.Tensor, mask: tf.Tensor, axis: int | None = None) -> tf.Tensor:
    count = tf.reduce_sum(tf.cast(mask, values.dtype), axis)
    return tf.reduce_sum(tf.where(mask, values, 0.0), axis) / tf.maximum(count, 1.0)
