"""`ActionAdapter`, as TensorFlow operations."""

import numpy as np
import tensorflow as tf

from drqn.envs.action_adapter import ActionAdapter, infer_action_space
from drqn.specs import EnvSpec


class ActionGraph:
    def __init__(self, spec: EnvSpec) -> None:
        self.space = spec.raw_action_space or infer_action_space(spec)
        self._spec = spec

    def convert_masks(self, entries: tf.Tensor) -> tf.Tensor:
        """float32 [batch, entries] to bool [batch, actions]. A mask that allows no action allows all of them."""
        value_counts = self.space.value_counts
        if len(value_counts) > 1 and entries.shape[1] == sum(value_counts):
            starts = np.cumsum(value_counts) - value_counts
            indices = np.indices(value_counts).reshape(len(value_counts), -1).T + starts  # [actions, elements]
            entries = tf.reduce_min(tf.gather(entries, indices.astype(np.int32), axis=1), axis=2)
        return entries >= tf.reduce_max(entries, axis=1, keepdims=True)

    def decode_indices(self, indices: tf.Tensor) -> tf.Tensor:
        """[batch] to [batch, *space.shape]"""
        actions = ActionAdapter(self.space).to_env_actions(np.arange(self._spec.action_count))
        if np.array_equal(actions, actions.astype(np.int32)):  # LiteRT warns at load about an unaligned int64 constant.
            actions = actions.astype(np.int32)
        return tf.cast(tf.gather(actions, indices), self.space.dtype)

    def scale_means(self, means: tf.Tensor) -> tf.Tensor:
        """[batch, size] from -1 to 1, to float32 [batch, *space.shape] within the bounds."""
        bounds = np.transpose(self._spec.action_bounds)
        low, high = rounded = bounds.astype(np.float32)
        # Rounding a float64 bound can move it outside the space.
        inner_low = np.where(low < bounds[0], np.nextafter(*rounded), low)
        inner_high = np.where(high > bounds[1], np.nextafter(*rounded[::-1]), high)
        actions = tf.minimum(tf.maximum(low + (means + 1) / 2 * (high - low), inner_low), inner_high)
        return tf.reshape(actions, [-1, *self.space.shape])
