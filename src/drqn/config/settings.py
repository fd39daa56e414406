"""Declares every setting. The flags, the keys of settings files and docs/settings.md derive from `Config`."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any

from drqn import registry
from drqn.config.agents import AGENT_SPECS, AGENTS, DEFAULT_AGENT, AgentSpec
from drqn.config.declaration import MAX_NUMBER, Scope, collect_settings, declare
from drqn.config.keywords import Keywords
from drqn.config.optimizer_settings import DEFAULT_CONSTANTS
from drqn.config.schedule_settings import REPLACED_SETTINGS

if TYPE_CHECKING:
    from drqn.schedules import PiecewiseLinearSchedule

NETWORK, RUN, FREE, LOCAL, COMMAND = Scope
MIN_POSITIVE = 1e-12
MIN_VALUE_LIMIT, MAX_VALUE_LIMIT = 0.01, 10**9

declare_command = partial(declare, "Command")
declare_env = partial(declare, "Environment")
declare_retro = partial(declare, "Retro games")
declare_network = partial(declare, "Network")
declare_recurrent = partial(declare, "Recurrent network (drqn)")
declare_training = partial(declare, "Training (a step is one action in one environment)")
declare_replay = partial(declare, "Replay and update")
declare_on_policy = partial(declare, "Policy gradient")
declare_continuous = partial(declare, "Continuous actions (rescaled to [-1, 1])")
declare_component = partial(
    declare, "Components (each also takes MODULE:NAME; see docs/extending.md)", is_component=True
)
declare_schedule = partial(declare, "Schedules (STEP:VALUE,STEP:VALUE,... interpolated linearly)")
declare_optimizer = partial(declare, "Optimizer")
declare_demonstration = partial(declare, "Demonstrations")
declare_evaluation = partial(declare, "Evaluation during training")
declare_play = partial(declare, "Play")
declare_output = partial(declare, "Output")
declare_hardware = partial(declare, "Hardware")


@dataclasses.dataclass(frozen=True)
class Config:
    """The defaults are for Q-learning, and agents.toml overrides them per agent. None means disabled or derived."""

    train: bool = declare_command(COMMAND, True, "False plays the model at --net_path")
    agent: str = declare_command(
        NETWORK,
        DEFAULT_AGENT,
        "Q-learning (q), or a policy-gradient agent, which has different defaults",
        choices=AGENTS,
    )
    net_path: str | None = declare_command(
        LOCAL,
        None,
        "A model file, run directory or TensorFlow 1 checkpoint, to play or to warm-start a new run from",
        is_path=True,
    )
    restore: str | None = declare_command(
        COMMAND,
        None,
        "The run to resume: its directory or name, or True for the newest in --model_dir",
        is_path=True,
    )
    run_name: str | None = declare_command(LOCAL, None, "Name of the run, which is resumed if it exists")
    preset: str | None = declare_command(
        COMMAND,
        None,
        "A built-in set of settings",
        choices=("fast", "control", "memory", "original", "nature", "drqn-paper"),
    )
    config: str | None = declare_command(COMMAND, None, "A TOML or JSON file of settings", is_path=True)
    seed: int | None = declare_command(
        RUN, None, "Seed of all random number generators; by default a random seed, which is printed"
    )

    gym: str = declare_env(RUN, "gym", "gym for Atari and Gymnasium, retro for stable-retro", choices=("gym", "retro"))
    env_name: str = declare_env(
        RUN, "Breakout-v0", "An Atari game or ROM file, a Retro game, or a ViZDoom or Gymnasium id or MODULE:ID"
    )
    env_digest: str | None = declare_env(
        FREE, None, "Digest of the environment's factory or Gymnasium registration", is_internal=True
    )
    env_kwargs: Keywords = declare_env(RUN, Keywords(), "Keyword arguments of gymnasium.make")
    env_wrappers: tuple[str, ...] = declare_env(
        RUN, (), "Classes or functions that wrap each environment, innermost first", is_code=True
    )
    num_envs: int = declare_env(
        RUN, 8, "Parallel environments; in play the default is 32 (Retro and ViZDoom 8)", low=1, high=4096
    )
    screen_height: int = declare_env(NETWORK, 84, "Frame height in pixels", low=1, high=1024)
    screen_width: int = declare_env(NETWORK, 84, "Frame width in pixels", low=1, high=1024)
    frame_skip: int = declare_env(RUN, 4, "Emulator frames or ViZDoom tics per step", low=1, high=600)
    max_pool: bool = declare_env(
        RUN, True, "Observe the pixelwise maximum of a step's last two frames, which keeps flickering sprites"
    )
    random_start: int = declare_env(FREE, 10, "Maximum number of no-op steps at the start of an episode", high=1000)
    max_steps: int = declare_env(FREE, 27_000, "Maximum episode length in steps", low=1)
    sticky_actions: float | None = declare_env(
        RUN,
        None,
        "Probability per frame of repeating the previous action; by default 0.25 for Atari -v0 and -v5, else 0",
        high=0.99,
    )
    flicker: float = declare_env(RUN, 0.0, "Probability that a frame is blank", high=0.99, is_play_axis=True)
    full_action_space: bool = declare_env(
        RUN, False, "Use all 18 Atari actions instead of the game's minimal action set"
    )
    game_mode: int | None = declare_env(
        RUN, None, "An Atari game's mode; by default its first", high=255, is_play_axis=True
    )
    game_difficulty: int | None = declare_env(
        RUN, None, "An Atari game's difficulty; by default 0", high=255, is_play_axis=True
    )
    obs_type: str = declare_env(
        NETWORK, "grayscale", "An Atari game's observation; ram is its 128 bytes", choices=("grayscale", "rgb", "ram")
    )
    life_ends_return: bool = declare_env(
        RUN, True, "Treat a lost life as terminal for the return, without resetting the episode"
    )
    life_cost: float = declare_env(
        RUN, 0.0, "Subtracted from the reward at each lost life, before clipping", high=10**6
    )

    retro_state: tuple[str, ...] | None = declare_retro(
        RUN, None, "Initial states (levels): names, .state files, directories or all; by default the game's default"
    )
    retro_scenario: str = declare_retro(
        RUN, "scenario", "Defines rewards and termination: a name, such as Sonic's contest, or a .json file"
    )
    retro_integration: str | None = declare_retro(
        COMMAND, None, "A directory of custom game integrations", is_path=True
    )
    retro_integration_digest: str | None = declare_retro(
        RUN, None, "Digest of the files that --retro_integration supplies for the game", is_internal=True
    )
    retro_files_digest: str | None = declare_retro(
        RUN, None, "Digest of the states and the scenario that are passed by path", is_internal=True
    )
    retro_actions: tuple[str, ...] | None = declare_retro(
        RUN, None, "Button combinations, such as NOOP,RIGHT,RIGHT+B; by default a small set for the console"
    )
    retro_best_progress: bool = declare_retro(
        RUN, False, "Reward only increases of the episode's maximum cumulative reward"
    )

    network_type: str = declare_network(
        NETWORK, "dqn", "dqn stacks frames, drqn has a recurrent core", choices=("dqn", "drqn")
    )
    history_len: int = declare_network(NETWORK, 4, "Frames in the DQN's frame stack", low=1, high=64)
    conv_layers: tuple[str, ...] = declare_network(
        NETWORK, ("32x8x4", "64x4x2", "64x3x1"), "Convolutions, each as FILTERSxKERNELxSTRIDE"
    )
    dense_layers: tuple[int, ...] | None = declare_network(
        NETWORK,
        None,
        "Dense layers after the convolutions; by default 512 for dqn, none for drqn",
        low=1,
        high=16384,
    )
    head_layers: tuple[int, ...] = declare_network(
        NETWORK, (), "Dense layers between the encoder or core and the output layer", low=1, high=16384
    )
    own_torso: bool = declare_network(NETWORK, False, "Whether a Keras model was passed as torso=", is_internal=True)
    encoder_digest: str | None = declare_network(
        FREE, None, "Digest of the architecture of the torso= model", is_internal=True
    )
    dueling: bool = declare_network(NETWORK, False, "Decompose Q-values into a state value and advantages")
    value_bins: int = declare_network(
        NETWORK, 0, "Bins of the histogram head, such as 51; 0 selects the scalar head", high=1001
    )
    value_limit: float | None = declare_network(
        NETWORK,
        None,
        "Largest absolute value of the histogram; by default reward_clip / (1 - gamma), or 2 * normalized_return",
        low=MIN_VALUE_LIMIT,
        high=MAX_VALUE_LIMIT,
    )
    value_mean_transformed: bool = declare_network(
        NETWORK,
        False,
        "Compute the histogram's mean in square-root space, as models of format version 1 do",
        is_internal=True,
    )
    legacy_observations: bool = declare_network(
        NETWORK, False, "Convert Gymnasium observations as models of format version 1 do", is_internal=True
    )
    noisy: bool = declare_network(NETWORK, False, "Learned parameter noise in the dense layers, for exploration")
    layer_norm: bool = declare_network(NETWORK, False, "LayerNorm in the hidden dense layers")
    center_input: bool = declare_network(
        NETWORK,
        False,
        "Normalize frames to (frame - mean warm-up frame) / 64, and vectors from their warm-up range to [-1, 1]",
    )
    standardize_grid: bool = declare_network(
        NETWORK, False, "Standardize each element of a grid's binary planes by its warm-up mean and variance"
    )
    frame_differences: bool = declare_network(
        NETWORK, False, "Use the newest frame and the differences between stacked frames as input"
    )
    initializer: str = declare_network(
        RUN, "he", "He initialization, or a Gaussian with standard deviation 0.02", choices=("normal", "he")
    )

    lstm_size: int = declare_recurrent(NETWORK, 512, "Units in each layer of the core", low=1, high=8192)
    num_lstm_layers: int = declare_recurrent(NETWORK, 1, "Layers of the core", low=1, high=16)
    min_history: int = declare_recurrent(
        RUN, 4, "Burn-in steps of a sequence, which only initialize the core state", high=10_000
    )
    states_to_update: int = declare_recurrent(
        RUN, 4, "Training steps of a sequence, after the burn-in", low=1, high=100_000
    )
    whole_episodes: bool = declare_recurrent(
        RUN, False, "Fill each sequence with whole episodes; only a longer episode is split, with a burn-in"
    )
    stored_state: bool = declare_recurrent(
        RUN, False, "Start sequences from the core state stored while acting, instead of zeros"
    )
    action_input: bool = declare_recurrent(NETWORK, False, "Append the previous action to the core's input")
    reward_input: bool = declare_recurrent(
        NETWORK, False, "Append the previous reward to the core's input; predict and exports then require it"
    )
    lstm_bypass: bool = declare_recurrent(NETWORK, False, "Add a skip connection from the encoder to the head")
    skip_blank_frames: bool = declare_recurrent(
        NETWORK, False, "Skip the encoder for a blank frame, and use zero features"
    )
    next_frame_loss: float = declare_recurrent(
        NETWORK, 0.0, "Weight of the auxiliary next-frame prediction loss", high=1000
    )

    encoder: str = declare_component(
        NETWORK, "auto", "Maps observations to features; auto is conv for images, else dense"
    )
    core: str = declare_component(NETWORK, "lstm", "The DRQN's recurrent core")
    head: str = declare_component(
        NETWORK, "auto", "Maps features to Q-values; auto is histogram with value_bins, else scalar"
    )
    q_target: str = declare_component(RUN, "auto", "The Q-target; auto is lambda with td_lambda below 1, else n_step")
    loss_terms: tuple[str, ...] = declare_component(RUN, (), "Additional loss terms")
    intrinsic_reward: str = declare_component(RUN, "none", "A bonus that is added to each reward")

    learning_rate_schedule: tuple[str, ...] = declare_schedule(FREE, (), "Replaces learning_rate and its decay")
    epsilon_schedule: tuple[str, ...] = declare_schedule(
        FREE, (), "Replaces epsilon_start, epsilon_end and their annealing"
    )
    gamma_schedule: tuple[str, ...] = declare_schedule(RUN, (), "Replaces gamma, as in 0:0.97,500000:0.997")
    n_step_schedule: tuple[str, ...] = declare_schedule(RUN, (), "Replaces n_step, and is rounded")
    action_gap_schedule: tuple[str, ...] = declare_schedule(RUN, (), "Replaces action_gap")

    steps: int = declare_training(FREE, 50_000_000, "Total training steps", low=1)
    target_score: float | None = declare_training(
        FREE, None, "Stop when the mean score of the last 20 episodes reaches this value", low=-MAX_NUMBER
    )
    train_start: int = declare_training(FREE, 20_000, "Steps before the first update")
    train_freq: int = declare_training(FREE, 8, "Steps per update", low=1)
    update_freq: int = declare_training(FREE, 10_000, "Steps between target network updates", low=1)
    epsilon_start: float = declare_training(FREE, 1.0, "Probability of a random action at step 0", high=1)
    epsilon_end: float = declare_training(FREE, 0.02, "Probability of a random action after annealing", high=1)
    epsilon_decay_episodes: int = declare_training(FREE, 1_000_000, "Steps (despite the name) of linear annealing")
    epsilon_hold: int = declare_training(
        FREE,
        1,
        "Maximum steps for which a random action repeats; short durations are more probable",
        low=1,
        high=10_000,
    )
    epsilon_spread: float = declare_training(
        FREE,
        0.0,
        "Per-environment epsilon: environment i of N uses epsilon ** (1 + spread * i / (N - 1)); Ape-X uses 7",
        high=100,
    )

    mem_size: int | None = declare_replay(
        RUN, None, "Replay capacity in steps; by default 800,000, Retro 100,000", low=1
    )
    batch_size: int = declare_replay(FREE, 64, "Transitions or sequences per minibatch", low=1, high=65536)
    gamma: float = declare_replay(RUN, 0.99, "Discount factor", high=1)
    normalize_rewards: bool = declare_replay(
        RUN, False, "Scale rewards by a factor that is measured from the returns so far"
    )
    normalized_return: float = declare_replay(
        RUN, 10.0, "The largest absolute discounted return so far, after scaling", low=0.01, high=100
    )
    measured_reward_scale: float | None = declare_replay(
        FREE, None, "The factor of normalize_rewards when a model was saved", is_internal=True
    )
    reward_scale: float = declare_replay(
        RUN, 1.0, "Factor applied to rewards before clipping", low=MIN_POSITIVE, high=10**6
    )
    reward_clip: float = declare_replay(RUN, 1.0, "Maximum absolute reward in training; 0 disables clipping")
    huber_delta: float = declare_replay(RUN, 1.0, "Threshold of the Huber loss; 0 gives the squared error")
    double_q: bool = declare_replay(
        RUN, False, "Select the next action with the online network, and evaluate it with the target network"
    )
    action_gap: float = declare_replay(
        RUN, 0.0, "Advantage learning: subtract this fraction of the action gap from the target", high=0.99
    )
    n_step: int = declare_replay(RUN, 1, "Steps in the n-step return", low=1, high=100)
    td_lambda: float = declare_replay(
        RUN, 1.0, "Below 1, Peng's Q(lambda): mixes the returns of 1 to n_step steps", high=1
    )
    target_network: bool = declare_replay(RUN, True, "False computes targets with the online network")
    target_tau: float = declare_replay(
        FREE,
        1.0,
        "Fraction of the online weights in a target update; below 1 is a soft update",
        low=MIN_POSITIVE,
        high=1,
    )
    priority_exponent: float = declare_replay(
        RUN, 0.0, "Above 0, replay is prioritized by the TD error raised to this power", high=1
    )
    importance_exponent: float = declare_replay(
        FREE, 0.5, "Exponent of the importance weights of prioritized replay", high=1
    )

    rollout_steps: int = declare_on_policy(RUN, 128, "Steps per environment between updates", low=1, high=100_000)
    gae_lambda: float = declare_on_policy(RUN, 0.95, "Lambda of the generalized advantage estimate", high=1)
    normalize_advantages: bool = declare_on_policy(
        FREE, True, "Normalize a rollout's advantages to mean 0 and standard deviation 1"
    )
    entropy_weight: float = declare_on_policy(FREE, 0.01, "Weight of the entropy bonus", high=1000)
    value_weight: float = declare_on_policy(FREE, 0.5, "Weight of the value loss", low=MIN_POSITIVE, high=1000)
    separate_critic: bool = declare_on_policy(
        NETWORK, False, "Use a separate critic network, as trpo and ddpg always do"
    )
    epochs: int = declare_on_policy(
        FREE, 4, "Passes over a rollout; trpo uses them for the critic only", low=1, high=1000
    )
    clip_range: float = declare_on_policy(
        FREE, 0.1, "Maximum distance of the clipped probability ratio from 1", low=MIN_POSITIVE, high=1
    )
    max_kl: float = declare_on_policy(
        FREE, 0.01, "Maximum mean KL divergence of one policy update", low=MIN_POSITIVE, high=10
    )
    cg_iterations: int = declare_on_policy(FREE, 10, "Iterations of conjugate gradient", low=1, high=1000)
    cg_damping: float = declare_on_policy(
        FREE, 0.1, "Added to the Fisher matrix's diagonal", low=MIN_POSITIVE, high=1000
    )

    action_noise: float = declare_continuous(
        FREE,
        0.5,
        "Standard deviation of actions in training; fixed for ddpg, else the initial value of a learned one",
        low=MIN_POSITIVE,
        high=10,
    )
    twin_critics: bool = declare_continuous(
        NETWORK, False, "Compute targets from the minimum of two critics, as TD3 does"
    )
    policy_delay: int = declare_continuous(FREE, 1, "Critic updates per actor update; TD3 uses 2", low=1, high=1000)
    target_noise: float = declare_continuous(
        FREE, 0.0, "Standard deviation of the target policy smoothing noise; TD3 uses 0.2", high=10
    )
    target_noise_clip: float = declare_continuous(
        FREE, 0.5, "Maximum absolute value of the target policy smoothing noise", low=MIN_POSITIVE, high=10
    )

    lr_method: str = declare_optimizer(
        RUN, "adam", "The optimizer", choices=("rmsprop", "adam", "adagrad", "adadelta", "sgd")
    )
    learning_rate: float = declare_optimizer(FREE, 0.00025, "Initial learning rate", low=MIN_POSITIVE, high=100)
    lr_decay: float = declare_optimizer(
        FREE, 0.97, "Factor applied to the learning rate every lr_decay_freq steps", low=MIN_POSITIVE, high=1
    )
    lr_decay_start: int = declare_optimizer(FREE, 50_000, "Steps before the learning rate starts to decay")
    lr_decay_freq: int = declare_optimizer(FREE, 20_000, "Steps between learning rate decays", low=1)
    learning_rate_minimum: float = declare_optimizer(
        FREE, 0.00025, "Lower bound of the decayed learning rate", high=100
    )
    gradient_clip: float = declare_optimizer(FREE, 10.0, "Maximum global gradient norm; 0 disables clipping")
    weight_decay: float = declare_optimizer(
        FREE, 0.0, "L2 coefficient: each kernel times this value is added to its gradient", high=1
    )
    momentum: float | None = declare_optimizer(
        RUN, None, "By default 0.95 for rmsprop, 0.9 for adam (beta 1) and 0 for sgd", high=0.9999
    )
    square_decay: float | None = declare_optimizer(
        RUN,
        None,
        "Decay of the mean squared gradient; by default 0.9 for rmsprop, 0.999 for adam, 0.95 for adadelta",
        high=0.999999,
    )
    optimizer_epsilon: float | None = declare_optimizer(
        RUN, None, "By default 0.01 for rmsprop, 1e-8 for adam and adadelta", low=MIN_POSITIVE, high=10
    )
    centered_rmsprop: bool = declare_optimizer(
        RUN, False, "Centered RMSProp: divide by the gradient's standard deviation instead of its root mean square"
    )

    demonstrations: str | None = declare_demonstration(
        COMMAND, None, "A file written by drqn record, to train on", is_path=True
    )
    pretrain_updates: int = declare_demonstration(
        FREE, 5_000, "Updates on the demonstrations alone, before the first step"
    )
    demonstration_share: float = declare_demonstration(
        FREE,
        0.25,
        "Fraction of each minibatch that is sampled from the demonstrations after pre-training",
        low=MIN_POSITIVE,
        high=1,
    )
    margin: float = declare_demonstration(
        FREE, 0.1, "Margin by which a demonstrated action's Q-value should exceed the others", high=1000
    )
    margin_weight: float = declare_demonstration(FREE, 1.0, "Weight of the margin loss", high=1000)

    eval_freq: int = declare_evaluation(
        FREE, 250_000, "Steps between evaluations, which save the best model; 0 disables them"
    )
    eval_episodes: int = declare_evaluation(FREE, 8, "Episodes per evaluation", low=1, high=10**4)
    eval_env_name: str | None = declare_evaluation(
        FREE, None, "A Gymnasium id or MODULE:ID with the same spaces to evaluate on; by default env_name"
    )
    eval_env_kwargs: Keywords | None = declare_evaluation(
        FREE, None, "Keyword arguments of that environment; by default env_kwargs, or none with eval_env_name"
    )
    eval_flicker: float | None = declare_evaluation(
        FREE, None, "Probability that a frame is blank in evaluation; by default flicker", high=0.99
    )
    eval_game_mode: int | None = declare_evaluation(
        FREE, None, "The Atari mode to evaluate in; by default game_mode", high=255
    )
    eval_game_difficulty: int | None = declare_evaluation(
        FREE, None, "The Atari difficulty to evaluate at; by default game_difficulty", high=255
    )
    eval_retro_state: tuple[str, ...] | None = declare_evaluation(
        FREE, None, "The Retro states to evaluate on; by default retro_state"
    )

    policy: str = declare_play(
        COMMAND,
        "model",
        "What selects the actions: the model, a baseline or the keyboard",
        choices=("model", "random", "constant", "keyboard"),
    )
    constant_action: str | None = declare_play(
        COMMAND, None, "The constant policy's action, by name; by default the first"
    )
    episodes: int = declare_play(COMMAND, 10, "Episodes to play", low=1, high=10**6)
    play_epsilon: float = declare_play(FREE, 0.01, "Probability of a random action in play; 0 is greedy", high=1)
    auto_fire: bool = declare_play(FREE, True, "In play and evaluation, press FIRE after a lost life in an Atari game")
    play_sampling: bool = declare_play(
        FREE, True, "Sample actions from the policy; False selects the most probable action"
    )
    state_reset_freq: int = declare_play(
        COMMAND, 0, "Steps between resets of the core state within an episode; 0 disables them", is_play_axis=True
    )
    render: bool | None = declare_play(
        COMMAND, None, "Render one environment in a window; by default in play, if there is a display"
    )
    video: str | None = declare_play(
        COMMAND, None, "Record the episodes to this .mp4, .gif or Retro .bk2 file", is_path=True
    )
    panel: bool = declare_play(COMMAND, False, "Show the agent's observation and values in the window or video")
    saliency: bool = declare_play(
        COMMAND, False, "Highlight the image regions that affect the agent's values, in the window or video"
    )
    output: str | None = declare_play(COMMAND, None, "Record the episodes to this demonstration file", is_path=True)

    model_dir: str = declare_output(
        COMMAND, "saved_session/net/", "Parent directory of the run directories", is_path=True
    )
    log_dir: str = declare_output(LOCAL, "out", "Directory for TensorBoard event files", is_path=True)
    track: str | None = declare_output(
        COMMAND, None, "Also send the metrics and settings to this experiment tracker", choices=("wandb", "mlflow")
    )
    test_step: int = declare_output(FREE, 5_000, "Steps between summaries", low=1)
    checkpoint_freq: int = declare_output(
        FREE, 500_000, "Steps between checkpoints; one is also saved at least every ten minutes", low=1
    )
    keep_model_freq: int = declare_output(FREE, 0, "Steps between numbered model snapshots; 0 disables them")
    json: bool = declare_output(
        COMMAND, False, "Print the result as one JSON object, and all other output on standard error"
    )

    device: str = declare_hardware(LOCAL, "auto", "auto, cpu, gpu, or gpu:N for the GPU with index N")
    cnn_format: str | None = declare_hardware(
        LOCAL, None, "Convolution layout; by default NCHW on a GPU, else NHWC", choices=("NCHW", "NHWC")
    )
    replay_on_disk: bool = declare_hardware(
        LOCAL, False, "Memory-map the replay buffer from disk even if it fits in memory"
    )
    mixed_precision: bool | None = declare_hardware(
        LOCAL, False, "Compute in bfloat16, with float32 weights; auto does so if this CPU supports it"
    )
    env_workers: int = declare_hardware(
        COMMAND, 0, "Ray actors that step the environments; 0 steps them in this process", high=4096
    )
    ray_address: str | None = declare_hardware(
        COMMAND, None, "Address of a Ray cluster, as HOST:PORT or auto; by default a private cluster starts"
    )
    threads: int | None = declare_hardware(
        COMMAND, None, "CPU cores to use; by default all available cores", low=1, high=1024
    )

    # Not a setting: the names that the user set explicitly. Each must apply, which may depend on the env spec.
    explicit_names: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)
    # Not a setting: the kind of observation for which a new run's defaults were chosen.
    defaults_kind: str | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def is_recurrent(self) -> bool:
        return self.network_type == "drqn"

    @property
    def has_network(self) -> bool:
        """False in play with a baseline or the keyboard."""
        return self.train or self.policy == "model"

    @property
    def title(self) -> str:
        """The display name of the agent, such as DRQN or PPO-LSTM."""
        name = (self.agent if self.has_policy else self.network_type).upper()
        shows_core = self.is_recurrent and (self.has_policy or self.core != "lstm")
        return f"{name}-{self.core.upper()}" if shows_core and not registry.is_custom(self.core) else name

    @property
    def is_on_policy(self) -> bool:
        return self.agent_spec.is_on_policy

    @property
    def agent_spec(self) -> AgentSpec:
        return AGENT_SPECS[self.agent]

    @property
    def has_policy(self) -> bool:
        return self.agent_spec.critic is not None

    @property
    def max_n_step(self) -> int:
        return int(self.get_schedule("n_step_schedule").maximum)

    @property
    def critic_count(self) -> int:
        """The number of separate critic networks."""
        return 2 if self.twin_critics else int(self.separate_critic or self.agent_spec.critic in ("separate", "action"))

    @property
    def update_interval(self) -> int:
        """The number of steps between updates."""
        return self.rollout_steps * self.num_envs if self.is_on_policy else self.train_freq

    @property
    def warm_up_steps(self) -> int:
        """Steps before the first update interval. A rollout of N transitions needs N + 1 timesteps."""
        return self.num_envs if self.is_on_policy else self.train_start

    @property
    def stack_size(self) -> int:
        return 1 if self.is_recurrent else self.history_len

    @property
    def convolutions(self) -> list[tuple[int, ...]]:
        """The filter count, kernel size and stride of each convolution."""
        return [tuple(map(int, layer.lower().replace("×", "x").split("x"))) for layer in self.conv_layers]

    @property
    def dense_sizes(self) -> tuple[int, ...]:
        if self.dense_layers is None:
            return () if self.is_recurrent else (512,)
        return self.dense_layers

    @property
    def effective_value_limit(self) -> float | None:
        """The bound of the histogram's support. None if there is no histogram, or the returns are unbounded."""
        gamma = self.get_schedule("gamma_schedule").maximum
        if self.value_limit is None and self.value_bins and self.reward_clip and gamma < 1:
            return min(max(self.reward_clip / (1 - gamma), MIN_VALUE_LIMIT), MAX_VALUE_LIMIT)
        if self.value_limit is None and self.value_bins and self.normalize_rewards:
            return 2 * self.normalized_return  # A later return can exceed the largest so far.
        return self.value_limit

    @property
    def replay_capacity(self) -> int:
        if self.is_on_policy:
            return (self.rollout_steps + self.stack_size) * self.num_envs
        return self.mem_size or (100_000 if self.gym == "retro" else 800_000)

    @property
    def sequence_length(self) -> int:
        """The number of consecutive timesteps in one replay sample."""
        if self.is_on_policy:
            return self.states_to_update if self.is_recurrent else self.history_len
        burn_in = 0 if self.whole_episodes else self.min_history
        return self.max_n_step + (burn_in + self.states_to_update if self.is_recurrent else self.history_len)

    @property
    def optimizer_constants(self) -> dict[str, float]:
        """The effective values of the constants that `lr_method` uses."""
        return {
            name: default if getattr(self, name) is None else getattr(self, name)
            for name, default in DEFAULT_CONSTANTS[self.lr_method].items()
        }

    def get_schedule(self, name: str) -> "PiecewiseLinearSchedule":
        """The schedule setting `name` or, if it is empty, the constant that it would replace."""
        from drqn.schedules import PiecewiseLinearSchedule  # It imports NumPy, which would delay -h.

        constant_name = REPLACED_SETTINGS[name][0]
        points = SETTINGS[name].parse_points(getattr(self, name), SETTINGS[constant_name])
        return PiecewiseLinearSchedule(points or ((0, getattr(self, constant_name)),))

    def format_custom_components(self, *kinds: str) -> str:
        """The flags that select custom components of these `kinds`, by default of any. Empty if there are none."""
        custom = registry.find_custom_components(vars(self), kinds or registry.COMPONENTS)
        return " ".join(f"--{kind}={','.join(names)}" for kind, names in custom.items())

    def values(self, *scopes: Scope) -> dict[str, Any]:
        return {name: getattr(self, name) for name, setting in SETTINGS.items() if setting.scope in scopes}

    def get_model_settings(self) -> dict[str, Any]:
        """Includes the derived values and optimizer constants, so that a changed default cannot affect a saved file."""
        derived = {"dense_layers": self.dense_sizes, "value_limit": self.effective_value_limit}
        return self.values(NETWORK, RUN, FREE) | derived | self.optimizer_constants

    def get_checkpoint_settings(self) -> dict[str, Any]:
        return (
            self.get_model_settings()
            | self.values(LOCAL)
            | {"mem_size": None if self.is_on_policy else self.replay_capacity}
        )


SETTINGS = collect_settings(Config)
# Each eval_NAME replaces NAME in the evaluation environment, unless it is None.
EVAL_ENV_SETTINGS = tuple(
    f"eval_{name}" for name, setting in SETTINGS.items() if setting.scope is RUN and f"eval_{name}" in SETTINGS
)
