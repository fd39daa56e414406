"""Exports a model. Everything that needs no TensorFlow is validated before it is imported."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from drqn.commands.code_settings import validate_code_overrides
from drqn.commands.env_options import create_env_options
from drqn.commands.export_options import ExportOptions
from drqn.commands.resolve import resolve_load_config
from drqn.commands.results import ExportResult
from drqn.config import Config
from drqn.config.loading import Values
from drqn.envs.factory import create_envs, get_env_kind, resolve_env_options
from drqn.envs.gymnasium_instances import close_env, create_env_factory
from drqn.envs.legacy_observations import LegacyObservationAdapter
from drqn.errors import BadInput
from drqn.exports.outputs import select_format, validate_output
from drqn.runtime.device import start_device
from drqn.specs import EnvSpec
from drqn.storage.model_file import SavedModel
from drqn.storage.models import open_model

ENV_SETTINGS = ("env_name", "env_wrappers")
MAX_OBSERVATION_SIZE = 30_000_000


def export(overrides: Values, options: ExportOptions, keras_encoder: Any = None) -> ExportResult:
    if not options.output:
        raise BadInput("export needs --output: a .tflite or .onnx file, or a directory for a SavedModel.")
    format_name = select_format(Path(options.output))
    output = Path(os.path.realpath(options.output))  # A symbolic link's target is replaced, not the link.
    validate_output(output, format_name)
    model = open_model(overrides["net_path"])
    config = resolve_load_config(overrides, model)
    space = _find_unrecorded_space(model, config, overrides, options.observation_shape)
    start_device()
    from drqn.commands.export_writer import write_export

    inputs, outputs = write_export(model, config, keras_encoder, space, format_name, output)
    return ExportResult(options.output, format_name, inputs, outputs, model.spec.action_names)


def _find_unrecorded_space(
    model: SavedModel, config: Config, overrides: Values, shape: tuple[int, ...]
) -> Space | None:
    """The observation space of an emulator's model or one of format version 1. None if the model records its own."""
    env_names = [name for name in ENV_SETTINGS if name in overrides]
    if model.spec.observation_leaves:
        if unused_names := env_names + ["observation_shape"] * bool(shape):
            raise BadInput(f"--{unused_names[0]} has no effect: {model.path} records its observation space. Remove it.")
        return None
    if shape and env_names:
        raise BadInput(f"--{env_names[0]} has no effect with --observation_shape. Remove one of them.")
    if shape:
        source = f"--observation_shape={','.join(map(str, shape))}"
        if len(shape) > 4 or math.prod(shape) > MAX_OBSERVATION_SIZE:
            raise BadInput(f"{source:.100} must have at most 4 axes and {MAX_OBSERVATION_SIZE:,} elements.")
        space: Space = (
            spaces.Box(0, 255, shape, np.uint8) if model.spec.has_frames else spaces.Box(-np.inf, np.inf, shape)
        )
    else:
        source = f"--env_name={config.env_name}"
        try:
            validate_code_overrides(model.settings | overrides | {"train": False}, overrides)
            space = _read_observation_space(config)
        except BadInput as error:
            raise BadInput(
                f"{model.path} records no observation space, so export reads it from the environment, unless you pass "
                f"--observation_shape. {error}"
            ) from None
    _validate_space(space, source, model.spec)
    return space


def _read_observation_space(config: Config) -> Space:
    options = resolve_env_options(create_env_options(config))
    if get_env_kind(config.gym, config.env_name) == "gymnasium":
        env = create_env_factory(options).create_env(render_frames=False)
        close_env(env, config.env_name)
        return env.observation_space
    with create_envs(options, 1, np.random.default_rng(0), render_frames=True) as envs:
        envs.reset()
        return spaces.Box(0, 255, envs.render_frame().shape, np.uint8)


def _validate_space(space: Space, source: str, spec: EnvSpec) -> None:
    adapter = LegacyObservationAdapter(space, spec.frame_shape)
    if (adapter.frame_shape, adapter.vector_size) != (spec.frame_shape, spec.vector_size):
        raise BadInput(
            f"{source} gives observations of {space!s:.100}, but the model has {spec}. "
            "An image is HEIGHT,WIDTH in grayscale or HEIGHT,WIDTH,3 in RGB."
        )
