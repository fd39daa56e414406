"""TRPO (Schulman et al. 2015): a natural gradient step within a KL limit for the policy, and minibatches for values."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from drqn.agents.on_policy import LossMetrics, OnPolicyLearner, OnPolicyOptions
from drqn.networks.actor_critic import ActorCritic
from drqn.networks.operations import compute_masked_mean
from drqn.networks.preprocessing import Tensors
from drqn.networks.weights import NamedWeights
from drqn.runtime.compilation import compile_once
from drqn.runtime.device import Device

BACKTRACKING_FRACTIONS = 0.7 ** np.arange(12)


@dataclasses.dataclass(frozen=True)
class TrustRegionOptions:
    max_kl: float = 0.01
    cg_iterations: int = 10
    cg_damping: float = 0.1


def compute_natural_step(
    gradient: np.ndarray, multiply_by_fisher: Callable[[np.ndarray], np.ndarray], max_kl: float, iterations: int
) -> np.ndarray:
    """The step that maximizes the linearized objective, among those whose second-order KL divergence is `max_kl`."""
    from scipy.sparse.linalg import LinearOperator, cg

    fisher = LinearOperator((gradient.size, gradient.size), multiply_by_fisher, dtype=gradient.dtype)
    direction, _ = cg(fisher, gradient, maxiter=iterations)
    curvature = direction @ multiply_by_fisher(direction)
    return direction * np.sqrt(2 * max_kl / curvature) if curvature > 0 else np.zeros_like(direction)


def run_line_search(evaluate: Callable[[float], tuple[float, float]], objective: float, max_kl: float) -> float:
    """The largest step fraction whose objective exceeds `objective` and whose KL is within `max_kl`; otherwise 0."""
    for fraction in BACKTRACKING_FRACTIONS.tolist():
        new_objective, kl = evaluate(fraction)
        if new_objective > objective and kl <= max_kl:
            return fraction
    return 0.0


class TRPOLearner(OnPolicyLearner):
    def __init__(
        self, network: ActorCritic, trust_region: TrustRegionOptions, options: OnPolicyOptions, device: Device
    ) -> None:
        super().__init__(network, options, device)
        self._trust_region = trust_region
        self._policy_variables = list(network.split_trainable_weights()[0].values())
        self._linearize = compile_once(self._compute_linearization, device, options.use_xla)
        self._multiply_by_fisher = compile_once(self._compute_fisher_product, device, options.use_xla)
        self._assign_and_evaluate = compile_once(self._evaluate_parameters, device, options.use_xla)

    def update(self, sequences: Tensors, learning_rate: float, rng: np.random.Generator) -> None:
        self.update_policy(sequences)
        super().update(sequences, learning_rate, rng)

    def update_policy(self, batch: Tensors) -> None:
        options = self._trust_region
        parameters, old_policy, objective, gradient = self._linearize(batch)

        def multiply_by_fisher(vector: np.ndarray) -> np.ndarray:
            return self._multiply_by_fisher(batch, old_policy, tf.constant(vector, tf.float32)).numpy()

        step = compute_natural_step(gradient.numpy(), multiply_by_fisher, options.max_kl, options.cg_iterations)

        def evaluate(fraction: float) -> tuple[float, float]:
            return self._assign_and_evaluate(batch, old_policy, parameters + tf.constant(fraction * step, tf.float32))

        if not run_line_search(evaluate, objective, options.max_kl):
            self._assign_and_evaluate(batch, old_policy, parameters)

    def _select_optimized_variables(self, network: ActorCritic) -> NamedWeights:
        return network.split_trainable_weights()[1]

    def _compute_loss(self, metrics: LossMetrics) -> tf.Tensor:
        return metrics.value_loss

    def _compute_linearization(self, batch: Tensors) -> tuple[tf.Tensor, ...]:
        """The flat parameters, the policy's outputs, the objective and its gradient."""
        with tf.GradientTape() as tape:
            objective = self._compute_policy_objective(self._compute_metrics(batch))
        policy = self._run_network(batch)[..., :-1]
        return _flatten(self._policy_variables), policy, objective, self._compute_flat_gradient(tape, objective)

    def _compute_fisher_product(self, batch: Tensors, old_policy: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        """The Fisher matrix is the Hessian of the KL divergence."""
        with tf.GradientTape() as outer_tape:
            with tf.GradientTape() as inner_tape:
                kl = self._compute_kl(batch, old_policy)
            directional_derivative = tf.reduce_sum(self._compute_flat_gradient(inner_tape, kl) * vector)
        return self._compute_flat_gradient(outer_tape, directional_derivative) + self._trust_region.cg_damping * vector

    def _evaluate_parameters(
        self, batch: Tensors, old_policy: tf.Tensor, parameters: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Assigns the flat `parameters`, and returns the objective and the KL divergence."""
        parts = tf.split(parameters, [variable.shape.num_elements() for variable in self._policy_variables])
        for variable, part in zip(self._policy_variables, parts, strict=True):
            variable.assign(tf.reshape(part, variable.shape))
        return self._compute_policy_objective(self._compute_metrics(batch)), self._compute_kl(batch, old_policy)

    def _compute_kl(self, batch: Tensors, old_policy: tf.Tensor) -> tf.Tensor:
        policy = self._distribution_type(self._run_network(batch)[..., :-1])
        return compute_masked_mean(self._distribution_type(old_policy).compute_kl(policy), batch["valid_mask"])

    def _compute_flat_gradient(self, tape: tf.GradientTape, scalar: tf.Tensor) -> tf.Tensor:
        return _flatten(tape.gradient(scalar, self._policy_variables, unconnected_gradients="zero"))


def _flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)
