"""The train command. It validates the settings, environment and resources before it writes any file."""

import contextlib
import time
from pathlib import Path
from typing import Any

import numpy as np

from drqn.commands import resolve
from drqn.commands.disk_estimate import requires_disk_replay, validate_disk_space
from drqn.commands.displays import Displays
from drqn.commands.env_options import create_env_options, validate_eval_env
from drqn.commands.find_run import find_run_to_resume, get_named_directory, validate_net_path
from drqn.commands.layouts import create_schedules, get_replay_columns
from drqn.commands.output_directories import (
    create_run_directory,
    create_tensorboard_directory,
    validate_directories,
    validate_log_dir,
)
from drqn.commands.remote_envs import create_remote_envs, validate_workers
from drqn.commands.results import TrainResult
from drqn.commands.run_demonstrations import find_demonstrations, store_demonstrations, validate_demonstrations
from drqn.commands.run_description import format_command
from drqn.commands.training_device import start_training_device
from drqn.commands.user_callbacks import UserCallbacks
from drqn.config import Config
from drqn.config.loading import Request, Values, read_request
from drqn.envs.base import VectorEnv
from drqn.envs.factory import create_envs
from drqn.envs.gymnasium_names import compute_registration_digest
from drqn.errors import BadInput, RunFailed
from drqn.replay.buffer import ReplayBuffer
from drqn.replay.demonstrations import create_demonstration_buffer
from drqn.runtime.console import print_message
from drqn.runtime.seeding import Purpose, create_rng
from drqn.scores import compute_mean_score, reaches_target
from drqn.specs import Arrays
from drqn.storage import files, logs, replay_allocation, run_directories
from drqn.storage.checkpoint import Checkpoint, read_checkpoint, report_state_errors, verify_chunks
from drqn.storage.demonstration_file import read_demonstrations
from drqn.storage.models import open_model


def train(
    request: Request | Values, start_time: float, keras_encoder: Any = None, callbacks: UserCallbacks | None = None
) -> TrainResult:
    """`start_time` is the value of `time.monotonic()` when the command started."""
    request = read_request(request)
    if "env_name" in request.overrides and "env_digest" not in request.overrides:
        request = request.add_overrides(env_digest=compute_registration_digest(request.overrides["env_name"]))
    requested = request.values
    with contextlib.ExitStack() as stack:
        checkpoint, source_model, tensorboard_directory = None, None, None
        if run := find_run_to_resume(requested):
            stack.enter_context(run_directories.lock_run(run))
            checkpoint = read_checkpoint(run)
            validate_net_path(requested, checkpoint.settings, run)
            has_demonstrations = "demonstrations" in requested or (run / run_directories.DEMONSTRATIONS).exists()
            config = resolve.resolve_resume_config(request, checkpoint.settings, has_demonstrations)
            with report_state_errors(run):
                if is_finished(config, checkpoint):
                    return _report_finished_run(config, run, checkpoint, start_time)
                if config.log_dir == checkpoint.settings["log_dir"]:
                    tensorboard_directory = logs.find_tensorboard_directory(
                        run, checkpoint.logs, checkpoint.agent["steps"]
                    )
            verify_chunks(run, checkpoint)
            if not tensorboard_directory:
                validate_log_dir(config)
        else:
            source_model = open_model(requested["net_path"]) if requested.get("net_path") else None
            config = resolve.resolve_new_run_config(request, source_model)
            validate_directories(config)
        validate_workers(config)

        displays = stack.enter_context(contextlib.closing(Displays(config)))
        env_stack = stack.enter_context(contextlib.ExitStack())
        envs = env_stack.enter_context(_create_training_envs(config, checkpoint, displays.is_active))
        config = resolve.complete_config(request, config, envs.spec)
        if config.defaults_kind and config.num_envs != envs.env_count:  # Its default depends on the spec too.
            env_stack.close()
            envs = env_stack.enter_context(_create_training_envs(config, checkpoint, displays.is_active))
        validate_eval_env(config, envs)
        if checkpoint and checkpoint.spec != envs.spec:
            raise BadInput(
                f"Env spec mismatch: {run} expects {checkpoint.spec}, but --env_name={config.env_name} now provides "
                f"{envs.spec}. Start a new run."
            )
        is_replay_on_disk = requires_disk_replay(config, envs.spec, run)
        demonstrations = None
        if demonstration_path := find_demonstrations(config, run):
            demonstrations = read_demonstrations(
                demonstration_path, create_env_options(config), envs.spec, config.sequence_length
            )
        validate_demonstrations(demonstration_path, run or get_named_directory(config), checkpoint)

        config, device = start_training_device(config)
        # These import TensorFlow, which must follow `start_training_device`.
        from drqn.commands.builder import Builder
        from drqn.commands.model_loading import create_initial_network
        from drqn.commands.training_run import TrainingRun
        from drqn.commands.updaters import build_agent

        builder = Builder(config, envs.spec, device, keras_encoder)
        network = create_initial_network(builder, source_model)
        weight_bytes = sum(weight.nbytes for weight in network.get_weights())
        validate_disk_space(config, envs.spec, weight_bytes, run, is_replay_on_disk)
        columns = get_replay_columns(config, envs.spec, network.core.state_shape if network.core else None)
        demonstration_buffer = None
        if demonstrations:
            demonstration_buffer = create_demonstration_buffer(
                demonstrations, columns, config.sequence_length, config.life_ends_return, config.life_cost
            )
        try:
            directory = files.find_nearest_existing(run or Path(config.model_dir))
            allocate = replay_allocation.create_disk_allocator(directory) if is_replay_on_disk else np.zeros
            replay = ReplayBuffer(config.replay_capacity, config.num_envs, columns, allocate)
            agent = build_agent(builder, network, replay, demonstration_buffer)
            if run and checkpoint:
                logs.rewind_tables(run, checkpoint.logs, checkpoint.agent["steps"])
            run = run or create_run_directory(config, stack)
            tensorboard_directory = tensorboard_directory or create_tensorboard_directory(config, run)
            if demonstration_path:
                store_demonstrations(demonstration_path, run)
        except OSError as error:
            raise RunFailed(
                f"Cannot create {error.filename or directory}: {error.strerror}. Free some space."
            ) from None
        replay_description = _describe_replay(replay, is_replay_on_disk, demonstrations)
        return TrainingRun(
            builder,
            agent,
            envs,
            displays,
            demonstration_buffer,
            replay_description,
            run,
            tensorboard_directory,
            start_time,
            format_command(request.overrides),
            callbacks or UserCallbacks(),
        ).run(checkpoint)


def _create_training_envs(
    config: Config, checkpoint: Checkpoint | None, render_frames: bool
) -> contextlib.AbstractContextManager[VectorEnv]:
    rng = create_rng(config.seed, Purpose.ENVS, checkpoint.agent["steps"] if checkpoint else 0)
    if config.env_workers:
        return create_remote_envs(config, rng, render_frames)
    return create_envs(create_env_options(config), config.num_envs, rng, render_frames=render_frames)


def _describe_replay(replay: ReplayBuffer, is_on_disk: bool, demonstrations: Arrays | None) -> str:
    gigabytes, location = replay.capacity * replay.bytes_per_vector_step / 1e9, "on disk" if is_on_disk else "in memory"
    suffix = f"; {len(demonstrations['first']):,} steps of demonstrations" if demonstrations else ""
    return f"{replay.capacity * replay.env_count:,} steps, {gigabytes:.2f} GB {location}{suffix}"


def is_finished(config: Config, checkpoint: Checkpoint) -> bool:
    recent_scores = checkpoint.agent["summaries"]["recent"]
    return checkpoint.agent["steps"] >= config.steps or reaches_target(recent_scores, config.target_score)


def _report_finished_run(config: Config, run: Path, checkpoint: Checkpoint, start_time: float) -> TrainResult:
    steps, recent_scores = checkpoint.agent["steps"], checkpoint.agent["summaries"]["recent"]
    has_reached_target = reaches_target(recent_scores, config.target_score)
    limit_name = "target_score" if has_reached_target else "steps"
    print_message(
        f"This run has already reached --{limit_name}={getattr(config, limit_name)}. Increase it to continue."
    )
    logs.merge_pending_tables(run)
    return TrainResult(
        run=str(run),
        model=str(run / run_directories.MODEL),
        steps=steps,
        updates=checkpoint.agent["updater"]["updates"],
        epsilon=create_schedules(config).epsilon(steps),
        seconds=time.monotonic() - start_time,
        score=compute_mean_score(recent_scores),
        reached_target=has_reached_target,
        steps_per_second=None,
    )
