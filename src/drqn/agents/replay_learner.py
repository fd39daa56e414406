"""Learning from a replay buffer, in two compiled halves: one only reads the weights, and the other assigns them."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from drqn.agents.learner import Learner
from drqn.losses.returns import RewardTransform
from drqn.networks.network import Network
from drqn.networks.preprocessing import Tensors
from drqn.networks.weights import NamedWeights
from drqn.optimizers import OptimizerOptions
from drqn.runtime.compilation import compile_once
from drqn.runtime.device import Device
from drqn.schedules import Hyperparameters
from drqn.specs import SequenceSpec


@dataclasses.dataclass(frozen=True)
class ReplayLearnerOptions:
    optimizer: OptimizerOptions
    reward_transform: RewardTransform = RewardTransform()
    target_tau: float = 1.0


class GradientResult(NamedTuple):
    """Gradients, metrics, Q-values and mean absolute TD errors of one batch."""

    gradients: list[tf.Tensor]
    metrics: dict[str, tf.Tensor]
    q_values: tf.Tensor  # [training length, batch, actions or critics]
    td_errors: tf.Tensor  # [batch]
    assignments: dict[str, tf.Tensor]  # The next values of non-trainable weights, by storage key.


class ReplayLearner(Learner, ABC):
    """The compiled functions take `hyperparameters` as the tensor of `Hyperparameters.to_array`."""

    def __init__(
        self,
        network: Network,
        target_network: Network | None,
        variable_groups: Mapping[str, NamedWeights],
        sequence_spec: SequenceSpec,
        options: ReplayLearnerOptions,
        device: Device,
        extra_metric_names: Sequence[str] = (),
    ) -> None:
        metric_names = ("average_loss", "average_q", *extra_metric_names)
        super().__init__(network, target_network, variable_groups, options.optimizer, metric_names, device)
        self.sequence_spec = sequence_spec
        self.reward_transform = options.reward_transform
        self._options = options
        if target_network:
            target_network.set_weights(network.get_weights())
        self.compute_gradients = compile_once(self._unpack_and_compute_gradients, device)
        self.apply_gradients = compile_once(self._apply_result, device, use_xla=True)
        self.update_target_network = compile_once(self._update_target_network, device)
        self.get_fused_updates = functools.cache(self._compile_fused_updates)

    @property
    def _value_count(self) -> int:
        """The last dimension of `GradientResult.q_values`."""
        return self.network.spec.action_count

    @abstractmethod
    def _compute_gradients(self, batch: Tensors, hyperparameters: Hyperparameters) -> GradientResult: ...

    @abstractmethod
    def _apply_gradients(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> None: ...

    def _unpack_and_compute_gradients(self, batch: Tensors, hyperparameters: tf.Tensor) -> GradientResult:
        return self._compute_gradients(batch, Hyperparameters(*tf.unstack(hyperparameters)))

    def _apply_result(self, result: GradientResult, hyperparameters: tf.Tensor) -> None:
        self._apply_gradients(result.gradients, Hyperparameters(*tf.unstack(hyperparameters)).learning_rate)
        for key, value in result.assignments.items():
            self.get_weight_groups()["online"][key].assign(value)
        self._accumulate_metrics(result.metrics | {"average_q": tf.reduce_mean(result.q_values)})

    def _compile_fused_updates(self, batch_size: int) -> Callable[[Tensors, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
        """`batches["count"]` updates in one call, each on every `count`th sequence. Any further sequences are padding.

        The count is a tensor, since each compilation takes seconds. Returns all TD errors and the last Q-values.
        """

        def run_updates(batches: Tensors, hyperparameters: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            columns = dict(batches)
            count, noise_seed = columns.pop("count"), columns.pop("noise_seed")

            def run_update(index: tf.Tensor, td_errors: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
                indices = count * tf.range(batch_size) + index
                batch = {
                    name: tf.gather(column, indices, axis=0 if column.shape.rank == 1 else 1)
                    for name, column in columns.items()
                }
                batch["noise_seeds"] = noise_seed ^ (2 * index + tf.range(2))
                result = self._unpack_and_compute_gradients(batch, hyperparameters)
                self._apply_result(result, hyperparameters)
                td_errors = tf.tensor_scatter_nd_update(td_errors, indices[:, None], result.td_errors)
                return index + 1, td_errors, result.q_values

            q_values = tf.zeros((self.sequence_spec.training_length, batch_size, self._value_count))
            initial_values = (0, tf.zeros_like(columns["weight"]), q_values)
            return tf.while_loop(lambda index, *_: index < count, run_update, initial_values, parallel_iterations=1)[1:]

        return compile_once(run_updates, self.device, use_xla=True)

    def _update_target_network(self) -> None:
        assert self.target_network
        tau = self._options.target_tau
        for target, online in zip(self.target_network.weights, self.network.weights, strict=True):
            is_copy = tau == 1 or not online.trainable
            target.value.assign(online.value if is_copy else target.value + tau * (online.value - target.value))
