"""Q-targets: from rewards, discounts and bootstrap values to the targets of the trained timesteps."""

from typing import Any, NamedTuple

import tensorflow as tf

from drqn.losses.returns import compute_lambda_returns
from drqn.losses.validation import validate_tensor
from drqn.networks.operations import compute_action_gap, mask_action_values
from drqn.schedules import Hyperparameters

MAX_ACTION_GAP = 1.0  # As in Munchausen DQN (Vieillard et al. 2020), so that no Q-value decreases without bound.


class TargetInputs(NamedTuple):
    """T is the training length, and L is T + max_n_step - 1. No gradient flows into these."""

    rewards: tf.Tensor  # [L, batch], scaled and clipped, with any intrinsic reward.
    discounts: tf.Tensor  # [L, batch], with the discount factor.
    valid_mask: tf.Tensor  # [L, batch]
    actions: tf.Tensor  # [T, batch]
    q_values: tf.Tensor  # [T, batch, actions], of the online network.
    # Head outputs at the next timesteps, [L, batch, ...]. Unless the target `uses_intermediate_values`, a DQN
    # computes only the one at which the return ends, [1, batch, ...]. Whatever is unused is never computed.
    next_target_outputs: tf.Tensor
    next_online_outputs: tf.Tensor
    head: Any  # Interprets those outputs.
    hyperparameters: Hyperparameters
    # Boolean, or None without masks. They have the shapes of `q_values` and of the next timesteps' Q-values.
    action_mask: tf.Tensor | None = None
    next_action_mask: tf.Tensor | None = None


class QTarget:
    uses_intermediate_values = True

    def __call__(self, inputs: TargetInputs) -> tf.Tensor:
        targets, (length, batch_size) = self.compute_targets(inputs), inputs.actions.shape
        validate_tensor("compute_targets", targets, {"time": length, "batch": batch_size, "K": None})
        return targets

    def compute_targets(self, inputs: TargetInputs) -> tf.Tensor:
        """[T, batch, K]"""
        raise NotImplementedError


class LambdaTarget(QTarget):
    """Peng's Q(lambda), with optional double Q-learning and advantage learning."""

    def __init__(self, td_lambda: float, double_q: bool = False, action_gap: float = 0.0) -> None:
        """`action_gap` only enables advantage learning: its coefficient is a scheduled hyperparameter."""
        self._lambda = td_lambda
        self._double_q = double_q
        self._has_action_gap = bool(action_gap)

    def compute_targets(self, inputs: TargetInputs) -> tf.Tensor:
        values = self.compute_bootstrap_values(inputs)
        length, hyperparameters = inputs.rewards.shape[0], inputs.hyperparameters
        targets = compute_lambda_returns(
            inputs.rewards,
            inputs.discounts,
            tf.broadcast_to(values, [length, *values.shape[1:]]),
            inputs.valid_mask,
            max_n_step=length - inputs.actions.shape[0] + 1,
            lambda_=self._lambda,
            n_step=hyperparameters.n_step,
        )
        if self._has_action_gap:
            q_values = mask_action_values(inputs.q_values, inputs.action_mask)
            gaps = tf.minimum(compute_action_gap(q_values, inputs.actions), MAX_ACTION_GAP)
            targets -= hyperparameters.action_gap * gaps[..., None]
        return targets

    def compute_bootstrap_values(self, inputs: TargetInputs) -> tf.Tensor:
        """Of the greedy allowed action, which the online network selects in double Q-learning."""
        selector_outputs = inputs.next_online_outputs if self._double_q else inputs.next_target_outputs
        q_values = mask_action_values(inputs.head.compute_values(selector_outputs), inputs.next_action_mask)
        actions = tf.argmax(q_values, axis=-1)
        return inputs.head.compute_bootstrap_values(inputs.next_target_outputs, actions)


class NStepTarget(LambdaTarget):
    uses_intermediate_values = False

    def __init__(self, double_q: bool = False, action_gap: float = 0.0) -> None:
        super().__init__(1.0, double_q, action_gap)
