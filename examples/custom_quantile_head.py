"""A custom head with its loss: QR-DQN (Dabney et al. 2018). Run this file or, from this directory:

drqn --preset=control --env_name=CartPole-v1 --head=custom_quantile_head:QuantileHead
"""

import tensorflow as tf

import drqn
from drqn.components import LayerFactory, PerActionHead, compute_huber_loss


class QuantileHead(PerActionHead):
    """Outputs [batch, actions, quantile_count]: the quantiles of each action's return."""

    def __init__(
        self,
        input_size: int,
        action_count: int,
        layers: LayerFactory,
        dueling: bool,
        huber_delta: float,
        quantile_count: int = 16,
    ) -> None:
        super().__init__(input_size, action_count, quantile_count, layers, dueling)
        self._huber_delta = huber_delta
        self._fractions = [(index + 0.5) / quantile_count for index in range(quantile_count)]

    def compute_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, axis=-1)

    def compute_bootstrap_values(self, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """The action's quantiles, [time, batch, quantile_count]. The Q-target computes a return from each."""
        return tf.reduce_sum(outputs * tf.one_hot(actions, outputs.shape[-2])[..., None], axis=-2)

    def compute_loss(self, outputs: tf.Tensor, actions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        quantiles = self.compute_bootstrap_values(outputs, actions)
        td_errors = targets[..., :, None] - quantiles[..., None, :]  # [time, batch, target, quantile]
        weights = tf.abs(self._fractions - tf.cast(td_errors < 0, tf.float32))
        losses = weights * compute_huber_loss(td_errors, self._huber_delta)
        return tf.reduce_sum(tf.reduce_mean(losses, axis=-2), axis=-1)


if __name__ == "__main__":
    run = drqn.train(preset="control", env_name="CartPole-v1", head=QuantileHead, steps=30_000, seed=0)
    result = drqn.play(run.model, head=QuantileHead, render=False, seed=0)  # A model file holds no code.
    print(f"Mean return: {result.mean:.0f}. A random policy gets about 22.")
