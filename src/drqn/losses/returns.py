"""Returns and advantages, as pure functions of [time, batch] tensors.

Index t is the transition from timestep t to t + 1: its reward, its discount and timestep t + 1's value.
`valid_mask` is false where no such transition exists, because the episode has ended.
"""

import dataclasses

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class RewardTransform:
    scale: float = 1.0
    clip: float = 0.0  # 0 disables clipping.

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(rewards * self.scale, -self.clip, self.clip) if self.clip else rewards * self.scale


def compute_lambda_returns(
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    values: tf.Tensor,
    valid_mask: tf.Tensor,
    max_n_step: int,
    lambda_: float = 1.0,
    n_step: tf.Tensor | None = None,
) -> tf.Tensor:
    """Peng's Q(lambda), truncated after `n_step` steps, by default `max_n_step`. A `lambda_` of 1 is the n-step return.

    `values` and the result are [time, batch, K]. The result is `max_n_step` - 1 shorter in time than the arguments.
    At an episode's end a return bootstraps early, from the last value.
    """
    rewards, discounts, valid_mask = rewards[..., None], discounts[..., None], valid_mask[..., None]
    returns = rewards + discounts * values
    for distance in range(max_n_step - 1, 0, -1):
        rewards, discounts, values = rewards[:-1], discounts[:-1], values[:-1]
        is_extended = valid_mask[1 : returns.shape[0]]
        if n_step is not None:
            is_extended &= distance < n_step
        longer_returns = tf.where(is_extended, returns[1:], values)
        returns = rewards + discounts * ((1 - lambda_) * values + lambda_ * longer_returns)
    return returns


def compute_generalized_advantages(
    rewards: tf.Tensor, discounts: tf.Tensor, values: tf.Tensor, valid_mask: tf.Tensor, lambda_: float
) -> tf.Tensor:
    """GAE (Schulman et al. 2016). `values` also has the first timestep's. Invalid transitions get 0."""
    td_errors = tf.where(valid_mask, rewards + discounts * values[1:] - values[:-1], 0.0)
    decays = tf.where(valid_mask, lambda_ * discounts, 0.0)
    return tf.scan(
        lambda advantage, step: step[0] + step[1] * advantage,
        (td_errors, decays),
        tf.zeros_like(td_errors[0]),
        reverse=True,
    )
