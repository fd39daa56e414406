"""The Q-learning update, for the DQN and the DRQN."""

from collections.abc import Mapping

import tensorflow as tf

from drqn.agents.replay_learner import GradientResult, ReplayLearner, ReplayLearnerOptions
from drqn.agents.unrollers import Unroller
from drqn.errors import BadInput
from drqn.losses.q_targets import QTarget, TargetInputs
from drqn.losses.terms import IntrinsicReward, LossInputs, LossOutput, LossTerm, Transitions
from drqn.networks.network import Network
from drqn.networks.operations import compute_masked_mean, gather_action_values
from drqn.networks.preprocessing import Tensors
from drqn.networks.weights import NamedWeights, collect_weights, select_trainable
from drqn.runtime.device import Device
from drqn.schedules import Hyperparameters


class QObjective:
    """Computes the Q-learning loss of a batch."""

    def __init__(
        self,
        network: Network,
        target_network: Network | None,
        unroller: Unroller,
        q_target: QTarget,
        loss_terms: Mapping[str, LossTerm],
        intrinsic_reward: IntrinsicReward | None,
        options: ReplayLearnerOptions,
    ) -> None:
        """`loss_terms` are by storage key. Without a `target_network`, targets come from the online network."""
        self.network = network
        self.target_network = target_network
        self.unroller = unroller
        self.options = options
        self._q_target = q_target
        self._loss_terms = loss_terms
        self._intrinsic_reward = intrinsic_reward
        components = [*loss_terms.values(), *filter(None, [intrinsic_reward])]
        self.metric_names = [name for component in components for name in component.metric_names]
        if len(set(self.metric_names)) < len(self.metric_names):
            raise BadInput(f"Components must have distinct metric_names, not {self.metric_names}.")

    def compute_loss(self, batch: Tensors, hyperparameters: Hyperparameters) -> tuple[LossOutput, tf.Tensor, tf.Tensor]:
        """Also returns the Q-values [training length, batch, actions] and the mean absolute TD errors [batch]."""
        burn_in, training_length, _ = self.unroller.sequence_spec
        transitions = self._get_transitions(batch)
        trained = tf.nest.map_structure(lambda tensor: tensor[:training_length], transitions)
        rewards, outputs = transitions.rewards, []
        if self._intrinsic_reward:
            bonus, intrinsic_output = self._intrinsic_reward.compute_bonus(transitions)
            rewards += tf.stop_gradient(bonus)
            outputs.append(intrinsic_output)

        online = target = self.unroller.unroll(self.network, batch, batch["noise_seeds"][0], hyperparameters.n_step)
        if self.target_network:
            target = self.unroller.unroll(self.target_network, batch, batch["noise_seeds"][1], hyperparameters.n_step)
        q_values = online.trained.values
        target_inputs = TargetInputs(
            rewards=rewards,
            discounts=hyperparameters.discount * batch["discount"][burn_in + 1 :],
            valid_mask=transitions.valid_mask,
            actions=trained.actions,
            q_values=tf.stop_gradient(q_values),
            next_target_outputs=target.next_head_output,
            next_online_outputs=online.next_head_output,
            head=self.network.head,
            hyperparameters=hyperparameters,
        )
        if "action_mask" in batch:
            target_inputs = target_inputs._replace(
                action_mask=batch["action_mask"][burn_in : burn_in + training_length],
                next_action_mask=self.unroller.gather_next_timesteps(batch, "action_mask", hyperparameters.n_step),
            )
        targets = tf.stop_gradient(self._q_target(target_inputs))

        inputs = LossInputs(
            trained,
            self.network,
            online.trained,
            targets,
            batch["weight"],
            batch.get("is_demonstration"),
            self.target_network,
            batch["noise_seeds"],
        )
        outputs += [term.compute_loss(inputs) for term in self._loss_terms.values()]
        metrics = {name: value for output in outputs for name, value in output.metrics.items()}
        td_errors = tf.reduce_mean(targets, axis=-1) - gather_action_values(q_values, trained.actions)
        mean_td_errors = compute_masked_mean(tf.abs(td_errors), trained.valid_mask, axis=0)
        assignments = [assignment for output in outputs for assignment in output.assignments]
        return LossOutput(sum(output.loss for output in outputs), metrics, assignments), q_values, mean_td_errors

    def get_named_weights(self) -> NamedWeights:
        """Returns the weights of the loss terms and the intrinsic reward."""
        terms = {f"loss_terms/{key}": term for key, term in self._loss_terms.items()}
        return collect_weights(terms | {"intrinsic_reward": self._intrinsic_reward})

    def _get_transitions(self, batch: Tensors) -> Transitions:
        """Returns the transitions from the first trained timestep on. A timestep holds the reward that led to it."""
        start, names = self.unroller.sequence_spec.burn_in, self.network.spec.observation_specs
        return Transitions(
            observation={name: batch[name][start:-1] for name in names},
            actions=batch["action"][start:-1],
            rewards=self.options.reward_transform(batch["reward"][start + 1 :]),
            next_observation={name: batch[name][start + 1 :] for name in names},
            valid_mask=batch["valid_mask"][start:],
        )


class QLearner(ReplayLearner):
    def __init__(self, objective: QObjective, device: Device) -> None:
        self._objective = objective
        variables = select_trainable(objective.network.get_named_weights() | objective.get_named_weights())
        super().__init__(
            objective.network,
            objective.target_network,
            {"main": variables},
            objective.unroller.sequence_spec,
            objective.options,
            device,
            objective.metric_names,
        )

    def get_weight_groups(self) -> dict[str, NamedWeights]:
        groups = super().get_weight_groups()
        return groups | {"online": groups["online"] | self._objective.get_named_weights()}

    def _compute_gradients(self, batch: Tensors, hyperparameters: Hyperparameters) -> GradientResult:
        variables = self.optimizers["main"].variables
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            (loss, metrics, assignments), q_values, td_errors = self._objective.compute_loss(batch, hyperparameters)
        gradients = list(map(tf.convert_to_tensor, tape.gradient(loss, variables, unconnected_gradients="zero")))
        keys_by_id = {id(weight): key for key, weight in self._objective.get_named_weights().items()}
        next_values = {keys_by_id[id(weight)]: value for weight, value in assignments}
        return GradientResult(gradients, {"average_loss": loss, **metrics}, q_values, td_errors, next_values)

    def _apply_gradients(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> None:
        self.optimizers["main"].apply_gradients(gradients, learning_rate)
