"""Validates and creates a run's directory and its TensorBoard directory."""

import contextlib
import re
from pathlib import Path

from drqn.commands.find_run import get_named_directory
from drqn.config import Config
from drqn.errors import BadInput
from drqn.storage import files, run_directories


def validate_directories(config: Config) -> None:
    """Raises BadInput if the directories of a new run cannot be created."""
    files.validate_creatable(Path(config.model_dir), "model_dir")
    if directory := get_named_directory(config):
        files.validate_creatable(directory, "run_name")
        run_directories.validate_unused(directory)
    validate_log_dir(config)


def validate_log_dir(config: Config) -> None:
    directory = _get_tensorboard_parent(config)
    files.validate_creatable(directory, "log_dir")
    try:
        str(directory.resolve()).encode()
    except UnicodeEncodeError:
        raise BadInput(
            f"TensorBoard needs a path in UTF-8, not {str(directory)!a}. Choose another --log_dir."
        ) from None


def create_run_directory(config: Config, stack: contextlib.ExitStack) -> Path:
    """The new directory stays locked until `stack` exits."""
    prefix = f"{run_directories.get_env_directory_name(config.env_name)}-{config.title.lower()}-"
    run = get_named_directory(config) or run_directories.create_dated_directory(Path(config.model_dir), prefix)
    (run / run_directories.CHECKPOINT).mkdir(parents=True, exist_ok=True)
    stack.enter_context(run_directories.lock_run(run))
    if run_directories.is_run(run):
        raise BadInput(f"Another process has just started {run}. Repeat the command to resume it.")
    return run


def create_tensorboard_directory(config: Config, run: Path) -> Path:
    """TensorBoard labels a run with its directory, which therefore has the name of `run`."""
    name = re.sub("[\ud800-\udfff]", "_", run.resolve().name)[:100]  # TensorBoard needs valid UTF-8.
    return run_directories.create_unique_directory(_get_tensorboard_parent(config), name)


def _get_tensorboard_parent(config: Config) -> Path:
    return Path(config.log_dir, config.title.lower(), run_directories.get_env_directory_name(config.env_name))
