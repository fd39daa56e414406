"""Plays a model, a baseline or the keyboard, reports the scores, and optionally records the episodes."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from drqn.agents.actors import Actor, ScriptedActor
from drqn.agents.episode_runner import EpisodeRunner, RecordingEpisodeRunner
from drqn.agents.player import Player, supports_auto_fire
from drqn.commands import resolve
from drqn.commands.describe import describe_env
from drqn.commands.displays import Displays
from drqn.commands.env_options import create_env_options
from drqn.commands.protocol import create_protocol_record
from drqn.commands.results import OutputFailed, PlayResult
from drqn.config import Config
from drqn.config.applicability import validate_explicit_settings
from drqn.config.loading import Request
from drqn.envs.atari_games import find_baseline_rom
from drqn.envs.descriptions import format_spec
from drqn.envs.factory import create_envs, open_single_envs
from drqn.errors import BadInput, Interrupted, RunFailed, suggest_match
from drqn.rendering.keyboard import Keyboard
from drqn.runtime import device as devices
from drqn.runtime.console import print_message, print_table
from drqn.runtime.seeding import Purpose, create_rng
from drqn.runtime.signals import StopRequest
from drqn.scores import (
    EpisodeResult,
    compute_confidence_interval,
    compute_mean_score,
    compute_state_means,
    matches_standard_cap,
    normalize_score,
)
from drqn.specs import EnvSpec
from drqn.storage.demonstration_writer import DemonstrationWriter, validate_output_path
from drqn.storage.model_file import SavedModel


def play(request: Request, model: SavedModel | None, keras_encoder: Any = None) -> PlayResult:
    config = resolve.resolve_play_config(request, model)
    if config.output:
        validate_output_path(Path(config.output))
    rng = create_rng(config.seed, Purpose.PLAY)

    with contextlib.ExitStack() as stack:
        displays = stack.enter_context(contextlib.closing(Displays(config)))
        env_count = 1 if displays.is_active else min(config.episodes, config.num_envs)
        create_env = functools.partial(create_envs, create_env_options(config), 1, render_frames=displays.is_active)
        envs = open_single_envs(create_env, rng.spawn(env_count), stack)
        spec = envs[0].spec
        validate_explicit_settings(resolve.create_context(config, spec))
        player, description = _create_player(config, spec, model, keras_encoder, displays)
        # auto_fire replaces keyboard actions only if it is set explicitly.
        auto_fire = request.values.get("auto_fire", False) if config.policy == "keyboard" else config.auto_fire
        player.auto_fire = auto_fire and supports_auto_fire(envs[0])
        protocol = f"episodes {config.episodes}, epsilon {player.epsilon:g}, cap {config.max_steps:,} steps"
        if config.is_on_policy and config.policy == "model":
            protocol += ", sampled actions" if config.play_sampling else ", most probable actions"
        if envs[0].is_emulator:
            protocol += f", up to {config.random_start} no-ops, frame skip {config.frame_skip}"
        if supports_auto_fire(envs[0]):
            protocol += f", auto_fire {player.auto_fire}"
        if config.state_reset_freq:
            protocol += f", core state reset every {config.state_reset_freq:,} steps"
        print_table(description | describe_env(config, envs[0]) | {"Protocol": protocol})

        writer = DemonstrationWriter(Path(config.output), create_env_options(config), spec) if config.output else None
        stop = stack.enter_context(StopRequest())

        def update_displays(actor: Actor | None) -> bool:
            """Returns True if play must stop."""
            return displays.show(envs[0], actor) or bool(stop.signal or (writer and writer.error))

        try:
            runners = [
                RecordingEpisodeRunner(env, functools.partial(writer.append, index)) if writer else EpisodeRunner(env)
                for index, env in enumerate(envs)
            ]
            while config.policy == "keyboard" and not displays.pressed_keys and not update_displays(None):
                pass  # The first key press starts the episode.
            start_time = time.monotonic()
            episodes = player.play(runners, config.episodes, rng, update_displays)
            seconds = time.monotonic() - start_time
            update_displays(None)
        except BaseException:  # Save the outputs after an error too, since keyboard play cannot be repeated.
            for message in _close_outputs(config, displays, writer):
                print_message(message)
            raise
        output_errors = _close_outputs(config, displays, writer)

    scores, steps = [episode.score for episode in episodes], sum(runner.step_count for runner in runners)
    result = PlayResult(
        scores=scores,
        mean=compute_mean_score(scores),
        interval=compute_confidence_interval(scores),
        truncated=sum(episode.truncated for episode in episodes),
        human_normalized=_compute_normalized_score(config, episodes),
        auto_fire=player.auto_fire,
        steps=steps,
        steps_per_second=steps / seconds,
        model=str(model.path) if model else None,
        model_steps=model.steps if model else None,
        protocol=create_protocol_record(config, spec, len(envs), player.auto_fire),
        states=[episode.state for episode in episodes if episode.state],
        state_means=compute_state_means(episodes),
    )
    if output_errors:
        raise OutputFailed(" ".join(output_errors), result)
    if stop.signal:
        raise Interrupted(stop.signal, result)
    return result


def _compute_normalized_score(config: Config, episodes: Sequence[EpisodeResult]) -> float | None:
    mean = compute_mean_score([episode.score for episode in episodes])
    if mean is None or not (rom := find_baseline_rom(vars(config))):
        return None
    if not all(matches_standard_cap(episode.length, episode.truncated, config.frame_skip) for episode in episodes):
        return None
    return normalize_score(rom, mean)


def _close_outputs(config: Config, displays: Displays, writer: DemonstrationWriter | None) -> list[str]:
    """Finalizes the recording and the video independently, and returns their error messages."""
    errors = []
    try:
        if writer:
            writer.close()
            if writer.timestep_count:
                print_message(f"Recorded {writer.timestep_count:,} steps in {config.output}")
    except RunFailed as error:
        errors.append(str(error))
    try:
        displays.close()
    except RunFailed as error:
        errors.append(str(error))
    return errors


def _create_player(
    config: Config, spec: EnvSpec, model: SavedModel | None, keras_encoder: Any, displays: Displays
) -> tuple[Player, dict[str, object]]:
    """Returns the player for --policy, and the rows that describe it in the start-up table."""

    def create_scripted_player(select_action: Callable[[], int], epsilon: float) -> Player:
        return Player(functools.partial(ScriptedActor, select_action, spec), epsilon, _create_episode_printer())

    if spec.is_continuous and (config.output or config.policy in ("constant", "keyboard")):
        raise BadInput(
            f"{config.env_name} has continuous actions, but --output, --policy=keyboard and --policy=constant "
            "need Discrete actions. Use --policy=model or --policy=random."
        )
    if config.policy == "random":
        return create_scripted_player(lambda: 0, epsilon=1), {"Policy": "random"}
    if config.policy == "constant":
        action = _get_action_index(config.constant_action or spec.action_names[0], spec)
        player = create_scripted_player(lambda: action, config.play_epsilon)
        return player, {"Policy": f"always {spec.action_names[action]}"}
    if config.policy == "keyboard":
        keyboard = Keyboard(spec.action_names)
        keys = ", ".join(f"{key} for {action}" for key, action in keyboard.key_bindings.items())
        player = create_scripted_player(lambda: keyboard.select_action(displays.pressed_keys), epsilon=0)
        return player, {"Keys": f"{keys}. Any key starts, and escape ends"}

    assert model
    if not model.matches_spec(spec):
        raise BadInput(
            f"Env spec mismatch: --net_path={model.path} expects {format_spec(model.spec)}, but "
            f"--env_name={config.env_name} provides {format_spec(spec)}. "
            "Pass the --env_name that the model was trained on."
        )
    device = devices.start_device(config.device, config.cnn_format, config.mixed_precision, config.threads)
    from drqn.commands.builder import Builder
    from drqn.commands.model_loading import load_network

    builder = Builder(config, spec, device, keras_encoder)
    create_actor = builder.build_actor_factory(load_network(builder, model))
    description = {"Model": f"{model.path} ({config.title})", "Device": device}
    player = Player(create_actor, config.play_epsilon, _create_episode_printer())
    player.state_reset_interval = config.state_reset_freq
    return player, description


def _get_action_index(name: str, spec: EnvSpec) -> int:
    lowercase_names = [action_name.lower() for action_name in spec.action_names]
    if name.lower() not in lowercase_names:
        hint = suggest_match(name, spec.action_names)
        raise BadInput(f"--constant_action must be one of {', '.join(spec.action_names)}, not {name!r:.80}.{hint}")
    return lowercase_names.index(name.lower())


def _create_episode_printer() -> Callable[[EpisodeResult], None]:
    episode_numbers = itertools.count(1)

    def print_episode(episode: EpisodeResult) -> None:
        suffix = f" from {episode.state}" * bool(episode.state) + " (truncated)" * episode.truncated
        print_message(f"Episode {next(episode_numbers)}: {episode.score:g} in {episode.length:,} steps{suffix}")

    return print_episode
