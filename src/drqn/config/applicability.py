"""The table of which settings apply to which command, agent, network and environment."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from drqn.config.agents import list_agents
from drqn.config.optimizer_settings import DEFAULT_CONSTANTS
from drqn.config.settings import Config
from drqn.errors import BadInput


@dataclasses.dataclass(frozen=True)
class Context:
    """The inputs of the requirements. A field is None while it is unknown, and then meets any requirement."""

    config: Config
    env_kind: Literal["atari", "retro", "vizdoom", "gymnasium"]
    has_frames: bool | None = None
    has_vector: bool | None = None
    is_continuous: bool | None = None
    has_demonstrations: bool | None = None
    is_categorical: bool | None = None


@dataclasses.dataclass(frozen=True)
class Requirement:
    description: str  # Follows "--name needs" in the error message.
    is_met: Callable[[Context], bool]
    # True if it tests the agent, network type or env kind. If it is unmet, the setting is reset to its default.
    is_structural: bool = False
    agents: tuple[str, ...] = ()


class UnusedSetting(BadInput):
    """An explicit setting would have no effect."""

    name = ""


def _require_config(description: str, is_met: Callable[[Config], object], is_structural: bool = False) -> Requirement:
    return Requirement(description, lambda context: bool(is_met(context.config)), is_structural)


def _require_agent(*agents: str) -> Requirement:
    return Requirement(f"--agent={' or '.join(agents)}", lambda context: context.config.agent in agents, True, agents)


def _require_env(description: str, *kinds: str) -> Requirement:
    return Requirement(description, lambda context: context.env_kind in kinds, is_structural=True)


def _require_optimizer_constant(name: str) -> Requirement:
    methods = [method for method, constants in DEFAULT_CONSTANTS.items() if name in constants]
    return _require_config(f"--lr_method={' or '.join(methods)}", lambda config: config.lr_method in methods)


# Commands. A resume counts as training, and a setting's Scope determines whether a resume may change it.
TRAINING = _require_config("--train=True", lambda config: config.train)
PLAY = _require_config("--train=False", lambda config: not config.train)
MODEL = _require_config("training or --policy=model", lambda config: config.has_network)
NEW_WEIGHTS = _require_config("a run without --net_path", lambda config: not config.net_path)
CONSTANT_POLICY = _require_config("--policy=constant", lambda config: config.policy == "constant")
EPSILON_POLICY = _require_config("--policy=model or constant", lambda config: config.policy in ("model", "constant"))
PARALLEL_ENVS = _require_config(
    "training, or play without a window or video",
    lambda config: config.train or not (config.render or config.video or config.policy == "keyboard"),
)

# Agents and networks.
Q, DDPG, PPO, TRPO = map(_require_agent, ("q", "ddpg", "ppo", "trpo"))
OFF_POLICY = _require_agent(*list_agents(is_on_policy=False))
ON_POLICY = _require_agent(*list_agents(is_on_policy=True))
CORE_AGENT = _require_agent(*list_agents(supports_core=True))
CONTINUOUS_AGENT = _require_agent(*list_agents(supports_continuous=True))
DQN = _require_config("--network_type=dqn", lambda config: not config.is_recurrent, is_structural=True)
DRQN = _require_config("--network_type=drqn", lambda config: config.is_recurrent, is_structural=True)

# Environments.
ATARI = _require_env("an Atari game", "atari")
RETRO = _require_env("--gym=retro", "retro")
EMULATOR = _require_env("an Atari or Retro game", "atari", "retro")
GYMNASIUM = _require_env("a Gymnasium environment", "gymnasium", "vizdoom")
CATEGORICAL = Requirement("a grid of categories", lambda context: context.is_categorical is not False)
FRAMES = Requirement("image observations", lambda context: context.has_frames is not False)
NO_VECTOR = Requirement("observations without a vector", lambda context: not context.has_vector)
CONTINUOUS = Requirement("continuous actions", lambda context: context.is_continuous is not False)

# Enabling settings.
DEMONSTRATIONS = Requirement("--demonstrations", lambda context: context.has_demonstrations is not False)
HIDDEN_LAYERS = _require_config(
    "--dense_layers or --head_layers",
    lambda config: config.dense_sizes or config.head_layers or config.format_custom_components(),
)
FRAME_STACK = _require_config("--history_len above 1", lambda config: config.history_len > 1)
FRAME_SKIP = _require_config("--frame_skip above 1", lambda config: config.frame_skip > 1)
NORMALIZED_REWARDS = _require_config("--normalize_rewards=True", lambda config: config.normalize_rewards)
RAW_REWARDS = _require_config("--normalize_rewards=False", lambda config: not config.normalize_rewards)
HISTOGRAM = _require_config("--value_bins", lambda config: config.value_bins)
NO_HISTOGRAM = _require_config("--value_bins=0", lambda config: not config.value_bins or config.head != "auto")
TARGET_NETWORK = _require_config("--target_network=True", lambda config: config.target_network)
TARGET_NOISE = _require_config("--target_noise above 0", lambda config: config.target_noise)
MULTI_STEP = _require_config("--n_step above 1", lambda config: config.max_n_step > 1)
PRIORITIES = _require_config("--priority_exponent above 0", lambda config: config.priority_exponent)
MARGIN_LOSS = _require_config("--margin_weight above 0", lambda config: config.margin_weight)
EVALUATION = _require_config("--eval_freq above 0", lambda config: config.eval_freq)
MULTIPLE_ENVS = _require_config("--num_envs above 1", lambda config: config.num_envs > 1)
ANNEALING_STEPS = _require_config("--epsilon_decay_episodes above 0", lambda config: config.epsilon_decay_episodes)
ANNEALING_RANGE = _require_config(
    "--epsilon_start other than --epsilon_end",
    lambda config: config.epsilon_start != config.epsilon_end or not config.epsilon_decay_episodes,
)
RMSPROP = _require_config("--lr_method=rmsprop", lambda config: config.lr_method == "rmsprop")
LR_DECAY = _require_config("--lr_decay below 1", lambda config: config.lr_decay < 1)
LR_RANGE = _require_config(
    "--learning_rate_minimum below --learning_rate",
    lambda config: config.learning_rate_minimum < config.learning_rate or config.lr_decay == 1,
)

NO_KERAS_ENCODER = _require_config("no torso= model", lambda config: not config.own_torso)


def _require_no_schedule(name: str) -> Requirement:
    return _require_config(f"no --{name}_schedule", lambda config: not getattr(config, f"{name}_schedule"))


CONSTANT_LR, CONSTANT_EPSILON = map(_require_no_schedule, ("learning_rate", "epsilon"))

# Every setting is in exactly one row, and applies if all the row's requirements are met.
TABLE: dict[str, tuple[Requirement, ...]] = {
    # The original trainer accepts these flags in both training and play.
    "train gym env_name network_type net_path model_dir steps": (),
    "restore preset config seed max_steps flicker render json threads": (),
    "own_torso encoder_digest env_digest value_mean_transformed measured_reward_scale": (),
    "num_envs": (PARALLEL_ENVS,),
    # Environment.
    "screen_height screen_width": (FRAMES,),
    "env_kwargs env_wrappers legacy_observations": (GYMNASIUM,),
    "frame_skip": (_require_env("an Atari, Retro or ViZDoom game", "atari", "retro", "vizdoom"),),
    "random_start sticky_actions": (EMULATOR,),
    "max_pool": (EMULATOR, FRAME_SKIP, FRAMES),
    "life_ends_return life_cost": (EMULATOR, TRAINING),
    "full_action_space auto_fire game_mode game_difficulty obs_type": (ATARI,),
    "retro_state retro_scenario retro_actions retro_best_progress": (RETRO,),
    "retro_integration retro_integration_digest retro_files_digest": (RETRO,),
    # Network.
    "agent dense_layers head_layers center_input device mixed_precision": (MODEL,),
    "conv_layers cnn_format": (MODEL, FRAMES, NO_KERAS_ENCODER),
    "encoder": (MODEL, NO_KERAS_ENCODER),
    "core": (CORE_AGENT, DRQN, MODEL),
    "standardize_grid": (MODEL, CATEGORICAL),
    "head": (Q, MODEL),
    "layer_norm": (MODEL, HIDDEN_LAYERS),
    "initializer": (TRAINING, NEW_WEIGHTS),
    "history_len": (DQN, MODEL),
    "frame_differences": (DQN, MODEL, FRAMES, FRAME_STACK),
    "dueling value_bins noisy": (Q, MODEL),
    "value_limit": (Q, MODEL, HISTOGRAM),
    "lstm_size num_lstm_layers lstm_bypass": (CORE_AGENT, DRQN, MODEL),
    "skip_blank_frames": (CORE_AGENT, DRQN, MODEL, NO_VECTOR),
    "action_input reward_input": (Q, DRQN, MODEL),
    "states_to_update": (CORE_AGENT, DRQN, TRAINING),
    "min_history stored_state whole_episodes": (Q, DRQN, TRAINING),
    "next_frame_loss": (Q, DRQN, TRAINING, FRAMES),
    "separate_critic": (_require_agent("a2c", "ppo"), DQN, MODEL),
    "twin_critics": (DDPG, MODEL),
    # Training with any agent.
    "gamma": (TRAINING, _require_no_schedule("gamma")),
    "run_name target_score gamma_schedule normalize_rewards reward_clip eval_freq": (TRAINING,),
    "normalized_return": (TRAINING, NORMALIZED_REWARDS),
    "reward_scale": (TRAINING, RAW_REWARDS),
    "log_dir track test_step checkpoint_freq keep_model_freq replay_on_disk env_workers ray_address": (TRAINING,),
    "eval_episodes eval_flicker": (TRAINING, EVALUATION),
    "eval_game_mode eval_game_difficulty": (ATARI, TRAINING, EVALUATION),
    "eval_retro_state": (RETRO, TRAINING, EVALUATION),
    "eval_env_name eval_env_kwargs": (GYMNASIUM, TRAINING, EVALUATION),
    "batch_size": (_require_agent("q", "ddpg", "ppo", "trpo"), TRAINING),
    "action_noise": (CONTINUOUS_AGENT, TRAINING, CONTINUOUS),
    # Optimizer.
    "lr_method learning_rate_schedule gradient_clip weight_decay": (TRAINING,),
    "learning_rate": (TRAINING, CONSTANT_LR),
    "lr_decay": (TRAINING, CONSTANT_LR, LR_RANGE),
    "lr_decay_start lr_decay_freq": (TRAINING, CONSTANT_LR, LR_DECAY, LR_RANGE),
    "learning_rate_minimum": (TRAINING, CONSTANT_LR, LR_DECAY),
    "momentum": (TRAINING, _require_optimizer_constant("momentum")),
    "square_decay": (TRAINING, _require_optimizer_constant("square_decay")),
    "optimizer_epsilon": (TRAINING, _require_optimizer_constant("optimizer_epsilon")),
    "centered_rmsprop": (TRAINING, RMSPROP),
    # Off-policy agents.
    "mem_size train_start train_freq priority_exponent epsilon_hold": (OFF_POLICY, TRAINING),
    "n_step_schedule epsilon_schedule": (OFF_POLICY, TRAINING),
    "n_step": (OFF_POLICY, TRAINING, _require_no_schedule("n_step")),
    "epsilon_end": (OFF_POLICY, TRAINING, CONSTANT_EPSILON),
    "epsilon_start": (OFF_POLICY, TRAINING, CONSTANT_EPSILON, ANNEALING_STEPS),
    "epsilon_decay_episodes": (OFF_POLICY, TRAINING, CONSTANT_EPSILON, ANNEALING_RANGE),
    "epsilon_spread": (OFF_POLICY, TRAINING, MULTIPLE_ENVS),
    "update_freq target_tau": (OFF_POLICY, TRAINING, TARGET_NETWORK),
    "huber_delta": (OFF_POLICY, TRAINING, NO_HISTOGRAM),
    "td_lambda": (OFF_POLICY, TRAINING, MULTI_STEP),
    "importance_exponent": (OFF_POLICY, TRAINING, PRIORITIES),
    "action_gap_schedule target_network demonstrations q_target loss_terms intrinsic_reward": (Q, TRAINING),
    "action_gap": (Q, TRAINING, _require_no_schedule("action_gap")),
    "double_q": (Q, TRAINING, TARGET_NETWORK),
    "pretrain_updates demonstration_share margin_weight": (Q, TRAINING, DEMONSTRATIONS),
    "margin": (Q, TRAINING, DEMONSTRATIONS, MARGIN_LOSS),
    "policy_delay target_noise": (DDPG, TRAINING),
    "target_noise_clip": (DDPG, TRAINING, TARGET_NOISE),
    # On-policy agents.
    "rollout_steps gae_lambda normalize_advantages entropy_weight": (ON_POLICY, TRAINING),
    "value_weight": (_require_agent("a2c", "ppo"), TRAINING),
    "epochs": (_require_agent("ppo", "trpo"), TRAINING),
    "clip_range": (PPO, TRAINING),
    "max_kl cg_iterations cg_damping": (TRPO, TRAINING),
    # Play. Training saves play_epsilon and play_sampling with the model, and evaluates with them.
    "policy episodes video panel output": (PLAY,),
    "state_reset_freq": (CORE_AGENT, DRQN, PLAY, MODEL),
    "saliency": (PLAY, MODEL, FRAMES),
    "constant_action": (PLAY, CONSTANT_POLICY),
    "play_epsilon": (EPSILON_POLICY,),
    "play_sampling": (ON_POLICY, MODEL),
}
REQUIREMENTS = {name: requirements for names, requirements in TABLE.items() for name in names.split()}


def get_agents(name: str) -> tuple[str, ...]:
    """The agents that use the setting, or () if all agents use it."""
    return next((requirement.agents for requirement in REQUIREMENTS[name] if requirement.agents), ())


def find_unused_settings(context: Context) -> dict[str, Requirement]:
    """Each setting that does not apply, with its first unmet requirement. Rows list structural ones first."""
    return {
        name: unmet
        for name, requirements in REQUIREMENTS.items()
        if (unmet := next((item for item in requirements if not item.is_met(context)), None))
    }


def validate_explicit_settings(context: Context, is_structural_only: bool = False) -> None:
    """Raises UnusedSetting for the first of the config's `explicit_names` that does not apply."""
    config = context.config
    for name, requirement in find_unused_settings(context).items():
        if name in config.explicit_names and (requirement.is_structural or not is_structural_only):
            subject = config.agent if requirement.agents else "this command"
            error = UnusedSetting(f"--{name} needs {requirement.description}: {subject} does not use it. Remove it.")
            error.name = name
            raise error
