"""The lines that a job prints about its settings."""

from drqn.commands.duration_estimate import estimate_seconds, format_duration, measure_matrix_rate
from drqn.config import Config
from drqn.envs.atari_games import describe_variant
from drqn.envs.base import VectorEnv
from drqn.envs.descriptions import describe_spaces
from drqn.envs.retro import files as retro_files
from drqn.runtime.machine import count_usable_cores

MAX_EFFECTIVE_CORES = 8  # Of the duration estimate: the default batch occupies no more.


def describe_env(config: Config, envs: VectorEnv) -> dict[str, object]:
    details = [
        config.env_name,
        *map(retro_files.get_state_name, config.retro_state or ()),
        *describe_variant(vars(config)),
    ]
    details += [str(config.env_kwargs)] * bool(config.env_kwargs) + list(config.env_wrappers)
    if envs.is_emulator:
        details.append(f"sticky actions {config.sticky_actions:g}")
    if config.flicker:
        details.append(f"flicker {config.flicker:g}")
    spaces = "\n".join([str(envs.spec), *describe_spaces(envs.spec)])
    if config.legacy_observations and not envs.is_emulator:
        spaces += "\nconverted as in format version 1: images in grayscale, and no action masks"
    return {"Environment": ", ".join(details), "Spaces": spaces, "Seed": config.seed}


def describe_defaults(config: Config) -> dict[str, object]:
    """Only for a new run of a Gymnasium environment without a preset."""
    if config.preset or not config.defaults_kind:
        return {}
    rewards = "normalized" if config.normalize_rewards else f"scaled by {config.reward_scale:g}"
    clipping = f"clipped to {config.reward_clip:g}" if config.reward_clip else "not clipped"
    subject = "ViZDoom" if config.defaults_kind == "vizdoom" else f"{config.defaults_kind} observations"
    return {"Defaults": f"for {subject}; {config.steps:,} steps; rewards {rewards}, {clipping}"}


def describe_duration(config: Config, envs: VectorEnv) -> dict[str, object]:
    """Only for Q-learning on an emulator without a preset, whose defaults take days on a CPU."""
    if config.preset or config.has_policy or not envs.is_emulator:
        return {}
    matrix_rate = measure_matrix_rate(min(config.threads or count_usable_cores(), MAX_EFFECTIVE_CORES))
    duration = format_duration(estimate_seconds(config, envs.spec, config.steps, matrix_rate))
    return {"Duration": f"{duration} for {config.steps:,} steps on this CPU. --preset=fast learns in minutes"}
