"""The sizes and schedules that follow from the settings. No TensorFlow."""

from drqn.config import Config
from drqn.networks.layout import REWARD_FEATURE_COUNT, ConvSpec, NetworkLayout
from drqn.replay.columns import create_columns
from drqn.schedules import PiecewiseLinearSchedule, Schedule, Schedules, StepDecaySchedule
from drqn.specs import ArraySpec, EnvSpec, FrameLayout

Frames = FrameLayout | bool | None  # True stands for an emulator's, before an environment exists.


def get_frame_layout(config: Config, frames: Frames) -> FrameLayout:
    """Without frames, its sizes are 0."""
    if isinstance(frames, FrameLayout):
        return frames
    return FrameLayout(config.screen_height, config.screen_width) if frames else FrameLayout(0, 0)


def create_network_layout(config: Config, frames: Frames, vector_size: int, action_count: int) -> NetworkLayout:
    height, width, _, plane_count = get_frame_layout(config, frames)
    return NetworkLayout(
        image_shape=(height, width, config.stack_size * plane_count) if frames else None,
        vector_size=config.stack_size * vector_size,
        conv_specs=tuple(ConvSpec(*layer) for layer in config.convolutions if config.encoder != "dense"),
        dense_sizes=config.dense_sizes,
        hidden_sizes=config.head_layers,
        core_size=config.lstm_size * config.is_recurrent,
        core_layer_count=config.num_lstm_layers * config.is_recurrent,
        core_bypass=config.lstm_bypass,
        previous_reward_size=REWARD_FEATURE_COUNT * config.reward_input,
        previous_action_size=action_count * config.action_input,
        predicts_next_frame=bool(config.next_frame_loss),
    )


def get_replay_columns(
    config: Config, spec: EnvSpec, core_state_shape: tuple[int, ...] | None = None
) -> dict[str, ArraySpec]:
    """Before the core is constructed, its state is estimated as an LSTM's."""
    stores_core_state = config.is_recurrent and (config.stored_state or config.is_on_policy)
    core_state_shape = core_state_shape or (config.num_lstm_layers, 2, config.lstm_size)
    return create_columns(
        spec,
        config.is_recurrent,
        config.is_on_policy,
        core_state_shape if stores_core_state else None,
        config.reward_input,
    )


def create_schedules(config: Config) -> Schedules:
    learning_rate: Schedule = StepDecaySchedule(
        config.learning_rate, config.lr_decay, config.lr_decay_start, config.lr_decay_freq, config.learning_rate_minimum
    )
    if config.learning_rate_schedule:
        learning_rate = config.get_schedule("learning_rate_schedule")
    epsilon = PiecewiseLinearSchedule(((0, config.epsilon_start), (config.epsilon_decay_episodes, config.epsilon_end)))
    if config.is_on_policy:  # The policy is stochastic.
        epsilon = PiecewiseLinearSchedule(((0, 0.0),))
    elif config.epsilon_schedule:
        epsilon = config.get_schedule("epsilon_schedule")
    return Schedules(
        learning_rate=learning_rate,
        epsilon=epsilon,
        discount=config.get_schedule("gamma_schedule"),
        n_step=config.get_schedule("n_step_schedule"),
        action_gap=config.get_schedule("action_gap_schedule"),
        update_interval=config.update_interval,
        warm_up_steps=config.warm_up_steps,
        target_update_interval=config.update_freq if config.target_network else None,
    )
