"""Identifies a trial by the settings in effect, and finds its existing run directory."""

import contextlib
import dataclasses
import filecmp
import functools
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from drqn.commands.resolve import create_context, get_retro_file_names
from drqn.config import Config
from drqn.config.applicability import find_unused_settings
from drqn.config.loading import Values
from drqn.config.settings import SETTINGS
from drqn.envs import factory
from drqn.errors import BadInput
from drqn.reports.groups import NON_LEARNING_SETTINGS
from drqn.specs import EnvSpec
from drqn.storage import run_directories
from drqn.storage.checkpoint import read_checkpoint

INPUT_PATH_SETTINGS = ("net_path", "demonstrations", "retro_integration")
CONTENT_DIGEST_SETTINGS = ("retro_integration_digest", "retro_files_digest")
DIGEST_LENGTH = 9
TRIAL_NAME_PATTERN = re.compile(rf".*?(?P<seed>-seed\d+)?-(?P<digest>[0-9a-f]{{{DIGEST_LENGTH}}})")


def compute_digest(config: Config, spec: EnvSpec, varied_names: Collection[str]) -> str:
    """Hashes every setting that affects learning, including defaults, and the settings in `varied_names`."""
    values = _get_learning_settings(config, spec, varied_names)
    values |= {name: Path(path).as_posix() for name in INPUT_PATH_SETTINGS if (path := getattr(config, name))}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


class TrialDirectories:
    """The run directories of earlier sweeps in one `model_dir`."""

    def __init__(self, model_dir: Path) -> None:
        self._name_matches: dict[Path, re.Match[str]] = {}
        with contextlib.suppress(OSError):  # Validating a new run directory reports the cause.
            paths = sorted(model_dir.glob("*-*/"))
            self._name_matches = {path: match for path in paths if (match := TRIAL_NAME_PATTERN.fullmatch(path.name))}
        self._directories_by_digest = {match["digest"]: path for path, match in self._name_matches.items()}

    def find_directory(self, config: Config, spec: EnvSpec, varied_names: Collection[str]) -> Path | None:
        """Matches by digest, then by saved settings, because another release may compute different digests."""
        if directory := self._directories_by_digest.get(compute_digest(config, spec, varied_names)):
            return directory
        expected = _get_learning_settings(config, spec, varied_names)
        for directory, saved_config in self._runs_by_env_and_seed.get((expected["env_name"], config.seed), ()):
            values = _get_learning_settings(
                dataclasses.replace(saved_config, demonstrations=config.demonstrations), spec, varied_names
            )
            if values == expected and _has_same_inputs(config, saved_config, directory):
                return directory
        return None

    @functools.cached_property
    def _runs_by_env_and_seed(self) -> dict[tuple[str, int | None], list[tuple[Path, Config]]]:
        index = defaultdict(list)
        for directory, match in self._name_matches.items():
            if run_directories.is_run(directory):
                with contextlib.suppress(BadInput):  # A corrupt run of another sweep must not stop this one.
                    saved_config = Config(**read_checkpoint(directory).settings)
                    if not match["seed"]:  # The seed was generated, not requested.
                        saved_config = dataclasses.replace(saved_config, seed=None)
                    key = (factory.get_env_id(saved_config.env_name), saved_config.seed)
                    index[key].append((directory, saved_config))
        return index


def _get_learning_settings(config: Config, spec: EnvSpec, varied_names: Collection[str]) -> Values:
    unused_names = find_unused_settings(create_context(config, spec, has_demonstrations=bool(config.demonstrations)))
    values = config.get_model_settings() | {"mem_size": config.replay_capacity} | get_retro_file_names(config)
    return {
        name: value
        for name, value in values.items()
        if name not in unused_names
        and (name not in NON_LEARNING_SETTINGS or name in ("seed", *varied_names))
        and (not SETTINGS[name].is_internal or name in CONTENT_DIGEST_SETTINGS)
    } | {"env_name": factory.get_env_id(config.env_name)}


def _has_same_inputs(config: Config, saved_config: Config, directory: Path) -> bool:
    net_path = config.net_path and os.path.abspath(config.net_path)  # noqa: PTH100 - as in Trial.absolute_paths
    if saved_config.net_path != net_path:
        return False
    stored_path = directory / run_directories.DEMONSTRATIONS
    if not config.demonstrations:
        return not stored_path.exists()
    return stored_path.exists() and filecmp.cmp(config.demonstrations, stored_path, shallow=False)
