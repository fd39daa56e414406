"""The update of DDPG (Lillicrap et al. 2016), with the three changes of TD3 (Fujimoto et al. 2018) as options."""

import dataclasses

import tensorflow as tf

from drqn.agents.replay_learner import GradientResult, ReplayLearner, ReplayLearnerOptions
from drqn.agents.unrollers import TransitionUnroller
from drqn.losses.returns import compute_lambda_returns
from drqn.networks.actor_critic import ActorCritic
from drqn.networks.operations import compute_huber_loss, compute_masked_mean
from drqn.networks.preprocessing import Tensors
from drqn.runtime.device import Device
from drqn.schedules import Hyperparameters


@dataclasses.dataclass(frozen=True)
class DDPGOptions:
    max_n_step: int = 1
    td_lambda: float = 1.0
    huber_delta: float = 0.0
    policy_delay: int = 1
    target_noise: float = 0.0
    target_noise_clip: float = 0.5


class DDPGLearner(ReplayLearner):
    network: ActorCritic
    target_network: ActorCritic

    def __init__(
        self,
        network: ActorCritic,
        target_network: ActorCritic,
        ddpg_options: DDPGOptions,
        options: ReplayLearnerOptions,
        device: Device,
    ) -> None:
        self._ddpg_options = ddpg_options
        self._unroller = TransitionUnroller(network.stack_size, ddpg_options.max_n_step, ddpg_options.td_lambda < 1)
        variable_groups = dict(zip(("actor", "critics"), network.split_trainable_weights(), strict=True))
        super().__init__(network, target_network, variable_groups, self._unroller.sequence_spec, options, device)

    @property
    def _value_count(self) -> int:
        return len(self.network.critics)

    def _compute_gradients(self, batch: Tensors, hyperparameters: Hyperparameters) -> GradientResult:
        options, start, action_count = self._ddpg_options, self.sequence_spec.burn_in, self.network.spec.action_count
        observation, next_observation = self._unroller.stack_observations(
            self.network.spec, batch, hyperparameters.n_step
        )
        mask = batch["valid_mask"][start : start + 1]  # [1, batch]
        targets = compute_lambda_returns(
            rewards=self._options.reward_transform(batch["reward"][start + 1 :]),
            discounts=hyperparameters.discount * batch["discount"][start + 1 :],
            values=self._compute_bootstrap_values(next_observation, batch["noise_seeds"])[..., None],
            valid_mask=batch["valid_mask"][start:],
            max_n_step=options.max_n_step,
            lambda_=options.td_lambda,
            n_step=hyperparameters.n_step,
        )[..., 0]

        with tf.GradientTape() as tape:
            # [critics, 1, batch]
            q_values = self.network.compute_action_values(observation, batch["action"][start : start + 1])
            losses = tf.reduce_sum(compute_huber_loss(targets - q_values, options.huber_delta), axis=0)
            loss = compute_masked_mean(batch["weight"] * losses, mask)
        critic_gradients = tape.gradient(loss, self.optimizers["critics"].variables, unconnected_gradients="zero")

        with tf.GradientTape() as tape:
            values = self.network(observation).values
            # Outside the bounds the critic has no gradient, so a penalty returns the actor. A tanh would saturate.
            excess = tf.nn.relu(tf.abs(values[..., :action_count]) - 1)
            actor_loss = compute_masked_mean(tf.reduce_sum(tf.square(excess), axis=-1) - values[..., -1], mask)
        actor_gradients = tape.gradient(actor_loss, self.optimizers["actor"].variables, unconnected_gradients="zero")

        td_errors = compute_masked_mean(tf.abs(targets - q_values[0]), mask, axis=0)
        gradients = [*actor_gradients, *critic_gradients]
        return GradientResult(gradients, {"average_loss": loss}, tf.transpose(q_values, [1, 2, 0]), td_errors, {})

    def _compute_bootstrap_values(self, observation: Tensors, noise_seeds: tf.Tensor) -> tf.Tensor:
        options, network = self._ddpg_options, self.target_network
        actions = tf.clip_by_value(network(observation).values[..., : network.spec.action_count], -1, 1)
        if options.target_noise:
            noise = options.target_noise * tf.random.stateless_normal(actions.shape, noise_seeds)
            actions += tf.clip_by_value(noise, -options.target_noise_clip, options.target_noise_clip)
        values = tf.reduce_min(network.compute_action_values(observation, actions), axis=0)
        return tf.broadcast_to(values, [options.max_n_step, values.shape[1]])

    def _apply_gradients(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> None:
        actor, critics = self.optimizers["actor"], self.optimizers["critics"]
        critics.apply_gradients(gradients[len(actor.variables) :], learning_rate)
        tf.cond(
            critics.count % self._ddpg_options.policy_delay == 0,
            lambda: actor.apply_gradients(gradients[: len(actor.variables)], learning_rate),
            lambda: None,
        )
