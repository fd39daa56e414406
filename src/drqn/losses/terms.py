"""The terms whose sum is the Q-learning loss."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import tensorflow as tf

from drqn.networks.network import Network, NetworkOutput
from drqn.networks.operations import compute_action_gap, compute_masked_mean
from drqn.networks.preprocessing import Tensors, compute_nonblank_mask
from drqn.networks.weights import Component


class Transitions(NamedTuple):
    """Consecutive transitions of a batch, as [time, batch, ...] tensors. Observations are single, raw ones."""

    observation: Tensors
    actions: tf.Tensor
    rewards: tf.Tensor  # Scaled and clipped.
    next_observation: Tensors
    valid_mask: tf.Tensor


class LossInputs(NamedTuple):
    transitions: Transitions  # The trained ones.
    network: Network
    output: NetworkOutput  # The online network's, at `transitions.observation`.
    targets: tf.Tensor  # [time, batch, K]
    weights: tf.Tensor  # [batch], the importance weights.
    is_demonstration: tf.Tensor | None  # [batch]
    target_network: Network | None = None
    seed: tf.Tensor | None = None  # int32 [2], for stateless random operations. It differs in every update.

    def compute_weighted_mean(self, losses: tf.Tensor) -> tf.Tensor:
        """Returns the weighted mean of [time, batch] `losses` over the valid transitions."""
        return compute_masked_mean(self.weights * losses, self.transitions.valid_mask)


class LossOutput(NamedTuple):
    loss: tf.Tensor
    metrics: Mapping[str, tf.Tensor] = MappingProxyType({})  # Scalars, by the component's `metric_names`.
    # Pairs of a non-trainable variable of the component and its next value, assigned with the optimizer step.
    assignments: Sequence[tuple[Any, tf.Tensor]] = ()


class LossTerm(Component):
    """It returns `assignments` instead of assigning: it runs concurrently with the training loop."""

    metric_names: tuple[str, ...] = ()

    def compute_loss(self, inputs: LossInputs) -> LossOutput:
        raise NotImplementedError


class IntrinsicReward(Component):
    """Like a loss term, it returns `assignments` instead of assigning."""

    metric_names: tuple[str, ...] = ()

    def compute_bonus(self, transitions: Transitions) -> tuple[tf.Tensor, LossOutput]:
        """The bonus [time, batch] that is added to each reward, and the loss that trains this component."""
        raise NotImplementedError


class TDLoss(LossTerm):
    """The head's loss against the Q-target."""

    def compute_loss(self, inputs: LossInputs) -> LossOutput:
        losses = inputs.network.head.compute_loss(inputs.output.head_output, inputs.transitions.actions, inputs.targets)
        return LossOutput(inputs.compute_weighted_mean(losses))


class MarginLoss(LossTerm):
    """The large-margin loss on demonstrations (Hester et al. 2018)."""

    def __init__(self, margin: float, weight: float) -> None:
        super().__init__()
        self._margin = margin
        self._weight = weight

    def compute_loss(self, inputs: LossInputs) -> LossOutput:
        losses = compute_margin_loss(inputs.output.values, inputs.transitions.actions, self._margin)
        return LossOutput(inputs.compute_weighted_mean(self._weight * tf.where(inputs.is_demonstration, losses, 0.0)))


class NextFrameLoss(LossTerm):
    """The squared error of the network's `next_frame` head, on frames that are not blank."""

    def __init__(self, weight: float) -> None:
        super().__init__()
        self._weight = weight

    def compute_loss(self, inputs: LossInputs) -> LossOutput:
        network, features = inputs.network, inputs.output.features
        next_frames, valid_mask = inputs.transitions.next_observation["frame"], inputs.transitions.valid_mask
        predictions = network.auxiliary_heads["next_frame"](tf.reshape(features, [-1, features.shape[-1]]))
        labels = tf.reshape(network.preprocessor.normalize_frames(next_frames), predictions.shape)
        errors = tf.reshape(tf.reduce_sum(tf.square(predictions - labels), axis=1), valid_mask.shape)
        return LossOutput(
            self._weight * compute_masked_mean(errors, valid_mask & compute_nonblank_mask(next_frames, 2))
        )


def compute_margin_loss(q_values: tf.Tensor, actions: tf.Tensor, margin: float) -> tf.Tensor:
    """How far each action's Q-value is from exceeding all others by `margin`."""
    return compute_action_gap(q_values + margin * (1 - tf.one_hot(actions, q_values.shape[-1])), actions)
