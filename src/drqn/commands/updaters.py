"""Builds each agent's learner and updater, as named in config/agents.py, and the agent around them."""

import dataclasses
import functools
import math
import pkgutil
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import tensorflow as tf

from drqn.agents.base import BaseAgent, DQNAgent, DRQNAgent
from drqn.agents.ddpg import DDPGLearner, DDPGOptions
from drqn.agents.dqn import QLearner, QObjective
from drqn.agents.on_policy import OnPolicyLearner, OnPolicyOptions
from drqn.agents.replay_learner import ReplayLearner, ReplayLearnerOptions
from drqn.agents.reward_normalizer import RewardNormalizer
from drqn.agents.trpo import TRPOLearner, TrustRegionOptions
from drqn.agents.unrollers import EpisodeUnroller, SequenceUnroller, TransitionUnroller, Unroller
from drqn.agents.updaters import AsyncReplayUpdater, FusedReplayUpdater, RolloutUpdater, Updater
from drqn.commands.builder import Builder
from drqn.commands.components import create_component, report_component_errors, seed_keras_initializers
from drqn.commands.layouts import create_schedules
from drqn.config import Config
from drqn.losses.returns import RewardTransform
from drqn.losses.terms import LossTerm, MarginLoss, NextFrameLoss, TDLoss
from drqn.networks.actor_critic import ActorCritic
from drqn.networks.network import Network
from drqn.optimizers import OptimizerOptions
from drqn.replay.buffer import ReplayBuffer
from drqn.replay.demonstrations import MixedSampler
from drqn.replay.episode_sampler import EpisodeSampler
from drqn.replay.samplers import PrioritizedSampler, Sampler, UniformSampler
from drqn.runtime.seeding import Purpose, create_rng
from drqn.specs import SequenceSpec


@dataclasses.dataclass(frozen=True)
class UpdaterInputs:
    builder: Builder
    network: Network
    replay: ReplayBuffer
    demonstrations: ReplayBuffer | None
    rng: np.random.Generator


def build_agent(
    builder: Builder, network: Network, replay: ReplayBuffer, demonstrations: ReplayBuffer | None = None
) -> BaseAgent:
    config = builder.config
    inputs = UpdaterInputs(builder, network, replay, demonstrations, create_rng(config.seed, Purpose.SAMPLING))
    updater = pkgutil.resolve_name(f"{__name__}:{config.agent_spec.build_updater}")(inputs)
    if config.normalize_rewards:
        updater.reward_normalizer = _create_reward_normalizer(config, demonstrations)
    agent_type = BaseAgent if config.has_policy else DRQNAgent if config.is_recurrent else DQNAgent
    return agent_type(builder.build_training_actor(network), replay, updater, create_schedules(config))


def build_q_updater(inputs: UpdaterInputs) -> Updater:
    builder, config, network = inputs.builder, inputs.builder.config, inputs.network
    target_name = config.q_target
    if target_name == "auto":
        target_name = "lambda" if config.td_lambda < 1 else "n_step"
    q_target = create_component(config, "q_target", target_name)
    unroller: Unroller = TransitionUnroller(config.history_len, config.max_n_step, q_target.uses_intermediate_values)
    if config.is_recurrent and config.whole_episodes:
        unroller = EpisodeUnroller(config.states_to_update, config.max_n_step)
    elif config.is_recurrent:
        unroller = SequenceUnroller(SequenceSpec(config.min_history, config.states_to_update, config.max_n_step))
    target_network = builder.build_network() if config.target_network else None

    rng = create_rng(config.seed, Purpose.LOSS_WEIGHTS)
    with tf.device(builder.device.name), seed_keras_initializers(rng):
        feature_size = config.lstm_size if network.core else network.encoder.output_size
        values = {"spec": builder.spec, "feature_size": feature_size, "layers": builder.build_layer_factory(rng)}
        loss_terms: dict[str, LossTerm] = {"td": TDLoss()}
        if inputs.demonstrations:
            loss_terms["margin"] = MarginLoss(config.margin, config.margin_weight)
        if network.auxiliary_heads:
            loss_terms["next_frame"] = NextFrameLoss(config.next_frame_loss)
        for number, name in enumerate(config.loss_terms, start=1):
            loss_terms[f"custom{number}"] = create_component(config, "loss_terms", name, **values)
        intrinsic_reward = None
        if config.intrinsic_reward != "none":
            intrinsic_reward = create_component(config, "intrinsic_reward", config.intrinsic_reward, **values)
        options = _create_replay_options(config)
        objective = QObjective(network, target_network, unroller, q_target, loss_terms, intrinsic_reward, options)
        flags = config.format_custom_components()
        if flags or config.loss_terms or intrinsic_reward:
            with report_component_errors(flags, is_custom=bool(flags)):
                _trace_objective(objective, inputs)
    return _build_replay_updater(QLearner(objective, builder.device), inputs)


def build_ddpg_updater(inputs: UpdaterInputs) -> Updater:
    config = inputs.builder.config
    ddpg_options = DDPGOptions(
        max_n_step=config.max_n_step,
        td_lambda=config.td_lambda,
        huber_delta=config.huber_delta,
        policy_delay=config.policy_delay,
        target_noise=config.target_noise,
        target_noise_clip=config.target_noise_clip,
    )
    networks = cast(tuple[ActorCritic, ActorCritic], (inputs.network, inputs.builder.build_network()))
    learner = DDPGLearner(*networks, ddpg_options, _create_replay_options(config), inputs.builder.device)
    return _build_replay_updater(learner, inputs)


def build_a2c_updater(inputs: UpdaterInputs) -> Updater:
    return _build_rollout_updater(inputs, OnPolicyLearner)


def build_ppo_updater(inputs: UpdaterInputs) -> Updater:
    config = inputs.builder.config
    options = {"epoch_count": config.epochs, "minibatch_size": config.batch_size, "clip_range": config.clip_range}
    return _build_rollout_updater(inputs, OnPolicyLearner, **options)


def build_trpo_updater(inputs: UpdaterInputs) -> Updater:
    config = inputs.builder.config
    trust_region = TrustRegionOptions(config.max_kl, config.cg_iterations, config.cg_damping)
    options = {"epoch_count": config.epochs, "minibatch_size": config.batch_size}
    return _build_rollout_updater(inputs, TRPOLearner, trust_region, **options)


def create_optimizer_options(config: Config) -> OptimizerOptions:
    constants = config.optimizer_constants
    return OptimizerOptions(
        method="centered_rmsprop" if config.centered_rmsprop and config.lr_method == "rmsprop" else config.lr_method,
        momentum=constants.get("momentum", 0.0),
        square_decay=constants.get("square_decay", 0.0),
        epsilon=constants.get("optimizer_epsilon", 0.0),
        max_gradient_norm=config.gradient_clip,
        weight_decay=config.weight_decay,
    )


def _create_reward_normalizer(config: Config, demonstrations: ReplayBuffer | None) -> RewardNormalizer:
    """A warm start continues from its model's scale, and pre-training needs that of the demonstrations."""
    discount = config.get_schedule("gamma_schedule").maximum
    normalizer = RewardNormalizer(discount, config.normalized_return, config.measured_reward_scale)
    if demonstrations:
        for index in range(demonstrations.start, demonstrations.end):
            timesteps = demonstrations.read(index, index + 1)
            normalizer.observe(timesteps["reward"][0], timesteps["first"][0])
    return normalizer


def _create_reward_transform(config: Config) -> RewardTransform:
    return RewardTransform(1.0 if config.normalize_rewards else config.reward_scale, config.reward_clip)


def _create_replay_options(config: Config) -> ReplayLearnerOptions:
    return ReplayLearnerOptions(create_optimizer_options(config), _create_reward_transform(config), config.target_tau)


def _build_replay_updater(learner: ReplayLearner, inputs: UpdaterInputs) -> Updater:
    config, spec, rng = inputs.builder.config, learner.sequence_spec, inputs.rng
    create_sampler: Callable[[ReplayBuffer], Sampler] = functools.partial(UniformSampler, spec=spec, rng=rng)
    if config.is_recurrent and config.whole_episodes:
        create_sampler = functools.partial(EpisodeSampler, spec=spec, rng=rng, burn_in=config.min_history)
    sampler = create_sampler(inputs.replay)
    if config.priority_exponent:
        sampler = PrioritizedSampler(inputs.replay, spec, rng, config.priority_exponent, config.importance_exponent)
    if inputs.demonstrations:
        sampler = MixedSampler(sampler, create_sampler(inputs.demonstrations), config.demonstration_share)
    if _prefers_xla(inputs.builder):
        max_count = math.ceil(config.num_envs / config.train_freq)
        return FusedReplayUpdater(learner, sampler, config.batch_size, rng, max_count)
    return AsyncReplayUpdater(learner, sampler, config.batch_size, rng)


def _build_rollout_updater(inputs: UpdaterInputs, learner_type: Any, *arguments: Any, **overrides: Any) -> Updater:
    config = inputs.builder.config
    options = OnPolicyOptions(
        optimizer=create_optimizer_options(config),
        reward_transform=_create_reward_transform(config),
        gae_lambda=config.gae_lambda,
        normalize_advantages=config.normalize_advantages,
        entropy_weight=config.entropy_weight,
        value_weight=config.value_weight,
        sequence_length=config.states_to_update if config.is_recurrent else 1,
        use_xla=_prefers_xla(inputs.builder),
        **overrides,
    )
    learner = learner_type(inputs.network, *arguments, options, inputs.builder.device)
    return RolloutUpdater(learner, config.rollout_steps, inputs.rng)


def _prefers_xla(builder: Builder) -> bool:
    """Whether XLA is faster even on a CPU: for built-in dense layers alone, whose cost is mostly overhead."""
    config = builder.config
    has_convolutions = builder.spec.has_frames and not (builder.spec.is_grid and config.encoder == "dense")
    return not (has_convolutions or config.own_torso or config.format_custom_components())


def _trace_objective(objective: QObjective, inputs: UpdaterInputs) -> None:
    """Creates the variables of lazily built layers, and raises any shape error before a file is written."""
    config, indices = inputs.builder.config, np.zeros(2, np.int64)
    batch = inputs.replay.get_sequences(indices, indices, objective.unroller.sequence_spec)
    batch |= {"weight": np.ones(2, np.float32), "noise_seeds": np.zeros(2, np.int32)}
    if inputs.demonstrations:
        batch["is_demonstration"] = np.ones(2, bool)
    hyperparameters = tf.nest.map_structure(np.float32, create_schedules(config).get_hyperparameters(0))
    tensors = tf.nest.map_structure(tf.constant, (batch, hyperparameters))
    tf.function(lambda *arguments: objective.compute_loss(*arguments)[1:], autograph=False).get_concrete_function(
        *tensors
    )
