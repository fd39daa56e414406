"""Validates and names each grid point, and reads the progress of its run. Writes nothing to `model_dir`."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drqn.commands import resolve
from drqn.commands.env_options import create_env_options
from drqn.commands.layouts import get_replay_columns
from drqn.commands.memory_estimate import TENSORFLOW_BYTES, estimate_working_bytes
from drqn.commands.train import is_finished, validate_directories
from drqn.config import Config
from drqn.config.applicability import UnusedSetting
from drqn.config.loading import Values, merge_overrides
from drqn.config.settings import SETTINGS
from drqn.envs import factory
from drqn.errors import BadInput
from drqn.replay.buffer import count_bytes_per_step
from drqn.specs import EnvSpec
from drqn.storage import run_directories
from drqn.storage.checkpoint import read_checkpoint, report_state_errors
from drqn.storage.demonstration_file import read_demonstrations
from drqn.storage.models import open_model
from drqn.sweeps.grid import GridPoint
from drqn.sweeps.identity import INPUT_PATH_SETTINGS, TrialDirectories, compute_digest

SINGLE_RUN_SETTINGS = ("train", "restore", "run_name", "render", "env_workers")
ENV_SPEC_SETTINGS = (
    "env_kwargs",
    "env_wrappers",
    "screen_height",
    "screen_width",
    "full_action_space",
    "obs_type",
    "retro_actions",
    "retro_state",
    "retro_scenario",
)
MAX_LABEL_LENGTH = 40  # The label and the digest must fit the length limit of a run directory's name.


@dataclasses.dataclass(frozen=True)
class Trial:
    """One training run of a sweep."""

    point: GridPoint
    config: Config
    directory: Path  # Absolute, so that it is valid on every node.
    estimated_bytes: int  # Of memory.
    saved_steps: int  # In the checkpoint when the sweep started.
    is_finished: bool

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def absolute_paths(self) -> Values:
        """The non-empty path settings, by name."""
        paths = {name: getattr(self.config, name) for name in ("model_dir", "log_dir", *INPUT_PATH_SETTINGS)}
        return {name: os.path.abspath(path) for name, path in paths.items() if path}  # noqa: PTH100


class TrialPlanner:
    """Converts grid points to trials, and caches the models, directory listings and env specs that they need."""

    def __init__(self) -> None:
        self._open_model = functools.cache(open_model)
        self._list_directories = functools.cache(TrialDirectories)
        self._env_specs: dict[Any, EnvSpec] = {}
        self._validated_demonstration_keys: set[Any] = set()
        self._applied_names: set[str] = set()
        self._unused_errors: dict[str, UnusedSetting] = {}

    def plan_trials(self, points: Sequence[GridPoint]) -> list[Trial]:
        """Deduplicates points by digest. Raises UnusedSetting only for a setting that applies to no trial."""
        trials_by_digest: dict[str, Trial] = {}
        for point in points:
            try:
                trial = self._plan_applicable_settings(point)
            except BadInput as error:
                prefix = f"With {format_settings(point.varied_settings):.300}: " if point.varied_settings else ""
                raise BadInput(f"{prefix}{error}") from None
            trials_by_digest.setdefault(trial.name.rpartition("-")[2], trial)
        for name, unused_error in self._unused_errors.items():
            if name not in self._applied_names:
                raise unused_error
        return list(trials_by_digest.values())

    def _plan_applicable_settings(self, point: GridPoint) -> Trial:
        try:
            with point.create_overrides() as overrides:
                return self._create_trial(point, overrides)
        except UnusedSetting as error:
            self._unused_errors.setdefault(error.name, error)
            return self._plan_applicable_settings(point.remove_setting(error.name))

    def _create_trial(self, point: GridPoint, overrides: Values) -> Trial:
        requested = merge_overrides(overrides)
        for name in SINGLE_RUN_SETTINGS:
            if name in requested and bool(requested[name]) != bool(SETTINGS[name].default):
                raise BadInput(f"--{name} is only valid for a single run, not in a sweep. Remove --{name}.")
        source_model = self._open_model(requested["net_path"]) if requested.get("net_path") else None
        config = resolve.resolve_new_run_config(overrides, source_model)
        config = dataclasses.replace(config, seed=requested.get("seed"))  # If None, the worker generates a seed.
        spec = self._get_env_spec(config)
        config = resolve.complete_config(overrides, config, spec)
        self._applied_names |= config.explicit_names
        demonstration_key = (config.env_name, config.frame_skip, spec)
        if config.demonstrations and demonstration_key not in self._validated_demonstration_keys:
            read_demonstrations(Path(config.demonstrations), create_env_options(config), spec, config.sequence_length)
            self._validated_demonstration_keys.add(demonstration_key)

        # The lookup ignores the label, which changes when an axis is added to the grid.
        model_dir = Path(config.model_dir).absolute()
        directory = self._list_directories(model_dir).find_directory(config, spec, point.varied_settings)
        if directory is None:
            digest = compute_digest(config, spec, point.varied_settings)
            directory = model_dir / f"{_format_label(config, point)}-{digest}"
        saved_steps, has_finished = 0, False
        if run_directories.is_run(directory):
            checkpoint = read_checkpoint(directory)
            resolve.resolve_resume_config(overrides, checkpoint.settings)
            with report_state_errors(directory):
                saved_steps, has_finished = checkpoint.agent["steps"], is_finished(config, checkpoint)
        else:
            validate_directories(dataclasses.replace(config, run_name=directory.name))
        return Trial(point, config, directory, _estimate_memory_bytes(config, spec), saved_steps, has_finished)

    def _get_env_spec(self, config: Config) -> EnvSpec:
        """Reuses one spec for all Atari games, because creating 57 emulators is slow.

        Their specs differ only in the action names, which only the validation of demonstrations needs.
        """
        can_reuse_spec = config.gym != "retro" and factory.is_atari(config.env_name) and not config.demonstrations
        key = (can_reuse_spec or config.env_name, *(getattr(config, name) for name in ENV_SPEC_SETTINGS))
        if key not in self._env_specs:
            with factory.create_envs(create_env_options(config), 1, np.random.default_rng(0)) as envs:
                self._env_specs[key] = envs.spec
        return self._env_specs[key]


def format_settings(values: Values) -> str:
    texts = {name: SETTINGS[name].format_value(value) for name, value in values.items()}
    return " ".join(f"{name}={text if text.isprintable() else repr(text)}" for name, text in texts.items())


def _estimate_memory_bytes(config: Config, spec: EnvSpec) -> int:
    timestep_count = 0 if config.replay_on_disk else min(config.replay_capacity, config.steps)
    working_bytes = estimate_working_bytes(config, spec.frame_layout, spec.vector_size)
    return TENSORFLOW_BYTES + working_bytes + timestep_count * count_bytes_per_step(get_replay_columns(config, spec))


def _format_label(config: Config, point: GridPoint) -> str:
    """Joins the env name, as many varied settings as fit in MAX_LABEL_LENGTH, and the seed."""
    seed_suffix = "" if config.seed is None else f"-seed{config.seed}"
    env_label = run_directories.get_env_directory_name(config.env_name.rpartition(":")[2]).replace(".", "_")
    label = env_label[: MAX_LABEL_LENGTH - len(seed_suffix)]
    for name in point.varied_settings:
        value = run_directories.get_env_directory_name(SETTINGS[name].format_value(getattr(config, name)))
        segment = f"-{value}" if SETTINGS[name].choices else f"-{name}={value}"
        if name not in ("env_name", "seed") and len(label + segment + seed_suffix) <= MAX_LABEL_LENGTH:
            label += segment
    return label + seed_suffix
