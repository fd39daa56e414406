"""The policy gradient update: PPO, and A2C as its special case of one unclipped step on the whole rollout."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from drqn.agents.learner import Learner
from drqn.losses.policy_gradient import compute_surrogate_objective, normalize_advantages
from drqn.losses.returns import RewardTransform, compute_generalized_advantages
from drqn.networks.actor_critic import ActorCritic
from drqn.networks.distributions import Categorical, Gaussian
from drqn.networks.operations import compute_masked_mean, mask_action_values
from drqn.networks.preprocessing import Tensors
from drqn.networks.weights import NamedWeights, select_trainable
from drqn.optimizers import OptimizerOptions
from drqn.runtime.compilation import compile_function, compile_once
from drqn.runtime.device import Device
from drqn.schedules import Hyperparameters
from drqn.specs import Arrays


@dataclasses.dataclass(frozen=True)
class OnPolicyOptions:
    optimizer: OptimizerOptions
    reward_transform: RewardTransform = RewardTransform()
    gae_lambda: float = 0.95
    normalize_advantages: bool = True
    entropy_weight: float = 0.01
    value_weight: float = 0.5
    sequence_length: int = 1
    epoch_count: int = 1
    minibatch_size: int | None = None  # In sequences. None is the whole rollout.
    clip_range: float = 0.0
    use_xla: bool = False


class LossMetrics(NamedTuple):
    """Means over a batch's transitions."""

    policy_loss: tf.Tensor
    value_loss: tf.Tensor
    entropy: tf.Tensor
    kl: tf.Tensor  # From the behavior policy.
    mean_value: tf.Tensor


METRIC_NAMES = ("policy_loss", "value_loss", "entropy", "kl", "average_value")  # As logged, in the order above.


class OnPolicyLearner(Learner):
    network: ActorCritic

    def __init__(self, network: ActorCritic, options: OnPolicyOptions, device: Device) -> None:
        variable_groups = {"main": self._select_optimized_variables(network)}
        super().__init__(network, None, variable_groups, options.optimizer, METRIC_NAMES, device)
        self._options = options
        self._distribution_type: Any = Gaussian if network.spec.is_continuous else Categorical
        self._apply_gradients = compile_function(self.optimizers["main"].apply_gradients, device, use_xla=True)
        self.create_sequences = compile_once(self._create_sequences, device, options.use_xla)
        self._run_minibatch_updates = compile_once(self._update_on_minibatches, device, options.use_xla)

    def learn(self, rollout: Arrays, hyperparameters: Hyperparameters, rng: np.random.Generator) -> None:
        sequences = self.create_sequences(self.to_device(rollout), tf.constant(hyperparameters.discount, tf.float32))
        self.update(sequences, hyperparameters.learning_rate, rng)

    def update(self, sequences: Tensors, learning_rate: float, rng: np.random.Generator) -> None:
        sequence_count = sequences["valid_mask"].shape[1]
        minibatch_count = max(1, sequence_count // (self._options.minibatch_size or sequence_count))
        size = sequence_count // minibatch_count  # The remainder is skipped in this epoch.
        epochs = [rng.permutation(sequence_count)[: minibatch_count * size] for _ in range(self._options.epoch_count)]
        self._run_minibatch_updates(sequences, tf.constant(np.reshape(epochs, (-1, size))), tf.constant(learning_rate))

    def _select_optimized_variables(self, network: ActorCritic) -> NamedWeights:
        return select_trainable(network.get_named_weights())

    def _compute_loss(self, metrics: LossMetrics) -> tf.Tensor:
        return self._options.value_weight * metrics.value_loss - self._compute_policy_objective(metrics)

    def _compute_policy_objective(self, metrics: LossMetrics) -> tf.Tensor:
        return self._options.entropy_weight * metrics.entropy - metrics.policy_loss

    def _create_sequences(self, rollout: Tensors, discount: tf.Tensor) -> Tensors:
        """[rollout length + 1, envs] timesteps to [sequence_length, sequences] transitions, with their targets."""
        options, values, valid_mask = self._options, rollout["behaviour"][..., -1], ~rollout["first"][1:]
        advantages = compute_generalized_advantages(
            rewards=options.reward_transform(rollout["reward"][1:]),
            discounts=discount * rollout["discount"][1:],
            values=values,
            valid_mask=valid_mask,
            lambda_=options.gae_lambda,
        )
        transitions = {name: column[:-1] for name, column in rollout.items()} | {
            "valid_mask": valid_mask,
            "return": advantages + values[:-1],
            "advantage": normalize_advantages(advantages, valid_mask) if options.normalize_advantages else advantages,
        }

        def split_into_sequences(column: tf.Tensor) -> tf.Tensor:
            length = options.sequence_length
            segments = tf.reshape(column, [-1, length, *column.shape[1:]])
            return tf.reshape(tf.experimental.numpy.swapaxes(segments, 0, 1), [length, -1, *column.shape[2:]])

        return {name: split_into_sequences(column) for name, column in transitions.items()}

    def _update_on_minibatches(self, sequences: Tensors, minibatches: tf.Tensor, learning_rate: tf.Tensor) -> None:
        """`minibatches` is [gradient steps, sequences in each]."""

        def update_on_minibatch(index: tf.Tensor) -> list[tf.Tensor]:
            batch = {name: tf.gather(column, minibatches[index], axis=1) for name, column in sequences.items()}
            with tf.GradientTape() as tape:
                metrics = self._compute_metrics(batch)
                loss = self._compute_loss(metrics)
            gradients = tape.gradient(loss, self.optimizers["main"].variables, unconnected_gradients="zero")
            self._apply_gradients(gradients, learning_rate)
            self._accumulate_metrics(dict(zip(METRIC_NAMES, metrics, strict=True)))
            return [index + 1]

        tf.while_loop(lambda index: index < minibatches.shape[0], update_on_minibatch, [0], parallel_iterations=1)

    def _compute_metrics(self, batch: Tensors) -> LossMetrics:
        outputs, actions = self._run_network(batch), batch["action"]
        policy, values = self._distribution_type(outputs[..., :-1]), outputs[..., -1]
        behavior_policy = self._distribution_type(batch["behaviour"][..., :-1])  # The actor has masked it.
        # Not 1 even for A2C: a rollout's first actions were selected before the last update.
        ratios = tf.exp(policy.compute_log_prob(actions) - behavior_policy.compute_log_prob(actions))
        per_transition = LossMetrics(
            policy_loss=-compute_surrogate_objective(ratios, batch["advantage"], self._options.clip_range),
            value_loss=tf.square(batch["return"] - values),
            entropy=policy.compute_entropy(),
            kl=behavior_policy.compute_kl(policy),
            mean_value=values,
        )
        return LossMetrics(*(compute_masked_mean(metric, batch["valid_mask"]) for metric in per_transition))

    def _run_network(self, batch: Tensors) -> tf.Tensor:
        observation = {name: batch[name] for name in self.network.spec.observation_specs}
        core_state = tf.cast(batch["state"][0], tf.float32) if "state" in batch else None
        outputs = self.network(observation, first=batch["first"], core_state=core_state).values
        if "action_mask" not in batch:
            return outputs
        return tf.concat([mask_action_values(outputs[..., :-1], batch["action_mask"]), outputs[..., -1:]], axis=-1)
