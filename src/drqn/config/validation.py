"""Validates combinations of settings."""

import re

from drqn.config.agents import list_agents
from drqn.config.declaration import BOOLEAN_WORDS
from drqn.config.schedule_settings import REPLACED_SETTINGS
from drqn.config.settings import SETTINGS, Config
from drqn.errors import BadInput

MIN_VALUE_BINS = 11


def validate_config(config: Config) -> None:
    if not re.fullmatch(r"auto|cpu|gpu(:\d{1,3})?", config.device.lower()):
        raise BadInput(f"--device must be auto, cpu, gpu or gpu:N, not {config.device!r}.")
    for name, setting in SETTINGS.items():
        if setting.is_play_axis and isinstance(getattr(config, name), tuple):
            raise BadInput(
                f"--{name} takes a list only in play (--train=False). Train with one value, "
                "or use drqn sweep for one run per value."
            )
    for name in REPLACED_SETTINGS:
        config.get_schedule(name)  # Raises if it is malformed.
    _validate_conv_layers(config)
    _validate_agent(config)
    _validate_histogram(config)
    if config.train:
        _validate_training(config)
    else:
        _validate_play(config)


def _validate_agent(config: Config) -> None:
    if config.is_recurrent and config.agent not in (recurrent_agents := list_agents(supports_core=True)):
        raise BadInput(
            f"--agent={config.agent} has no recurrent core. Remove --network_type and stack frames with --history_len, "
            f"or use --agent={' or '.join(recurrent_agents)}."
        )
    if config.agent_spec.critic == "action" and not config.head_layers:
        raise BadInput(f"--agent={config.agent} needs --head_layers, such as 256: they combine features and actions.")


def _validate_histogram(config: Config) -> None:
    if not config.value_bins and config.head != "histogram":
        return
    if config.value_bins < MIN_VALUE_BINS:
        raise BadInput(f"--value_bins must be at least {MIN_VALUE_BINS}, or 0 for no histogram.")
    if config.effective_value_limit is None:
        raise BadInput(
            "--value_bins needs bounded returns, but they are unbounded with --reward_clip=0 or --gamma=1. "
            "Pass the largest absolute return as --value_limit, or pass --value_bins=0."
        )


def _validate_play(config: Config) -> None:
    if config.restore and BOOLEAN_WORDS.get(config.restore.lower()) is not False:
        raise BadInput("--restore resumes training. To play a run, remove it and pass the run directory as --net_path.")


def _validate_training(config: Config) -> None:
    if config.is_on_policy and config.is_recurrent and config.rollout_steps % config.states_to_update:
        raise BadInput(
            f"A rollout is split into sequences of --states_to_update={config.states_to_update} steps. "
            f"Make --rollout_steps a multiple of that, not {config.rollout_steps}."
        )
    if config.is_on_policy and config.normalize_advantages and config.update_interval == 1:
        raise BadInput("--normalize_advantages needs at least 2 transitions. Raise --rollout_steps or --num_envs.")
    if config.reward_input and config.life_cost:
        raise BadInput("--reward_input needs --life_cost=0, since the rewards in play do not include that cost.")
    if config.whole_episodes and config.is_recurrent:
        _validate_whole_episodes(config)
    min_capacity = config.sequence_length * config.num_envs
    if config.replay_capacity < min_capacity:
        raise BadInput(
            f"--mem_size={config.replay_capacity} cannot hold one sample of {config.sequence_length} steps "
            f"from each of {config.num_envs} environments. Set it to at least {min_capacity}."
        )


def _validate_whole_episodes(config: Config) -> None:
    for name, value in {"stored_state": False, "priority_exponent": 0}.items():
        if getattr(config, name):
            raise BadInput(f"--whole_episodes=True needs --{name}={value}. Pass that, or --whole_episodes=False.")
    if config.states_to_update < config.min_history + 2:
        raise BadInput(
            f"With --whole_episodes=True, --states_to_update={config.states_to_update} includes the burn-in and at "
            f"least one transition. Raise it to {config.min_history + 2}, or lower --min_history={config.min_history}."
        )
    if config.demonstrations and config.batch_size < 2:
        raise BadInput(
            "A sequence holds either demonstrations or the agent's episodes, so --demonstrations needs "
            "--batch_size above 1. Pass --batch_size=4."
        )


def _validate_conv_layers(config: Config) -> None:
    if not config.conv_layers:
        raise BadInput("--conv_layers needs at least one layer, such as 32x8x4.")
    for layer in config.conv_layers:
        if not re.fullmatch(r"[1-9]\d{0,3}([x×][1-9]\d{0,2}){2}", layer.lower()):
            raise BadInput(f"--conv_layers takes FILTERSxKERNELxSTRIDE, such as 32x8x4,64x4x2, not {layer!r}.")


def validate_frame_shape(config: Config, frame_shape: tuple[int, ...], is_grid: bool = False) -> None:
    if config.own_torso or config.encoder not in ("auto", "conv") or not config.has_network:  # No convolution is built.
        return
    min_size = 1
    for _, kernel, stride in reversed(config.convolutions):
        min_size = (min_size - 1) * stride + kernel
    if is_grid and min(frame_shape) < min_size:
        raise BadInput(
            f"The convolutions need at least {min_size}x{min_size} inputs, but {config.env_name} observes a grid of "
            f"{frame_shape[0]}x{frame_shape[1]}, which is never resized. Change --conv_layers, or use --encoder=dense."
        )
    for name, size in zip(("screen_height", "screen_width"), frame_shape, strict=True):
        if size < min_size:
            raise BadInput(
                f"--{name}={getattr(config, name)} is too small for the convolutions. "
                f"Set it to at least {min_size}, or change --conv_layers."
            )
