"""Finds the run that `--restore` or `--run_name` resumes, without importing TensorFlow."""

import os
from pathlib import Path

from drqn.config import Config
from drqn.config.declaration import BOOLEAN_WORDS
from drqn.config.loading import Values
from drqn.envs.factory import get_env_id
from drqn.errors import BadInput, suggest_match
from drqn.storage import run_directories
from drqn.storage.checkpoint import read_checkpoint, read_save_order
from drqn.storage.tf1_import import is_tf1_checkpoint


def get_named_directory(config: Config) -> Path | None:
    return Path(config.model_dir, run_directories.get_directory_name(config.run_name)) if config.run_name else None


def find_run_to_resume(requested: Values) -> Path | None:
    config = Config(**requested)
    try:
        return _find_run(config, requested)
    except OSError as error:
        raise BadInput(
            f"Cannot search for a run in {error.filename!s:.300}: {error.strerror}. Check --restore and --model_dir."
        ) from None


def validate_net_path(requested: Values, saved: Values, run: Path) -> None:
    """A resume loads no model, so --net_path must equal the run's saved value, as in a repeated command."""
    net_path, saved_net_path = requested.get("net_path"), saved.get("net_path")
    if net_path and not (saved_net_path and os.path.realpath(net_path) == os.path.realpath(saved_net_path)):
        raise BadInput(
            f"{run} already exists, and did not start from --net_path={net_path:.300}. "
            "Remove --net_path to resume it, or choose another --run_name to start a new run."
        )


def _find_run(config: Config, requested: Values) -> Path | None:
    model_dir, named_directory = Path(config.model_dir), get_named_directory(config)
    restore = config.restore or "False"
    # None if --restore is a path or a name. 0 and 1 are names, since a scheduler's array index may be the run name.
    should_restore = None if restore.isdigit() else BOOLEAN_WORDS.get(restore.strip().lower())
    if should_restore is False:
        return named_directory if named_directory and run_directories.is_run(named_directory) else None
    if config.net_path:
        raise BadInput("--restore resumes a run, and --net_path starts a new run from a model. Pass only one.")
    if should_restore and not named_directory:
        return _find_newest_run(requested, model_dir)
    if should_restore:
        return _locate_run(str(named_directory), model_dir)
    run = _locate_run(restore, model_dir)
    if named_directory and run.resolve().name != named_directory.name:
        raise BadInput(
            f"--restore selects {run}, but --run_name selects another run. Pass only one. "
            "To branch a run, copy its directory."
        )
    return run


def _locate_run(path_or_name: str, model_dir: Path) -> Path:
    path = Path(path_or_name)
    candidates = [path]
    if path.name in (run_directories.MODEL, run_directories.CHECKPOINT, run_directories.SETTINGS_FILE):
        candidates.append(path.parent)
    candidates += [model_dir / run_directories.get_directory_name(path_or_name), model_dir / path]
    for directory in candidates:
        if run_directories.is_run(directory):
            return directory
        _validate_checkpoint_exists(directory)
    _raise_if_tf1_checkpoint(path)
    run_names = [run.name for parent in (model_dir, path.parent) for run in run_directories.list_resumable_runs(parent)]
    hint = suggest_match(path.name, [*run_names, "True", "False"])
    raise BadInput(
        f"There is no run to restore at {path_or_name:.300}: it has no {run_directories.STATE}.{hint} "
        "Pass a run's directory or name, or True for the newest; or start a new run from a model with --net_path."
    )


def _find_newest_run(requested: Values, model_dir: Path) -> Path:
    filters = {name: requested[name] for name in ("env_name", "agent", "network_type") if name in requested}
    without_checkpoint = [path for path in model_dir.glob("*") if run_directories.has_lost_checkpoint(path)]
    for run in sorted(
        [*run_directories.list_resumable_runs(model_dir), *without_checkpoint], key=_get_save_order, reverse=True
    ):
        saved = (
            read_checkpoint(run).settings if run_directories.is_run(run) else run_directories.read_settings_file(run)
        )
        if _get_run_identity(saved | filters) == _get_run_identity(saved):
            _validate_checkpoint_exists(run)
            return run
    _raise_if_tf1_checkpoint(model_dir)
    qualifier = f" of {' '.join(filters.values())}" if filters else ""
    raise BadInput(f"There is no run{qualifier} in {model_dir} to restore. Check --model_dir, or remove --restore.")


def _get_save_order(run: Path) -> tuple[float, bool]:
    """A run with an unreadable checkpoint is ordered by mtime, so that it is reported if it is the newest."""
    try:
        return read_save_order(run)
    except BadInput:
        paths = (run / name for name in (run_directories.STATE, run_directories.MODEL, run_directories.SETTINGS_FILE))
        return max(path.stat().st_mtime for path in paths if path.exists()), False


def _get_run_identity(settings: Values) -> tuple[str, str, str]:
    return get_env_id(str(settings["env_name"])), settings.get("agent", "q"), settings.get("network_type", "dqn")


def _validate_checkpoint_exists(run: Path) -> None:
    if run_directories.has_lost_checkpoint(run):
        raise BadInput(
            f"The run {run} has no {run_directories.STATE}, so it cannot resume. Restore that file from a copy, "
            "name another run with --restore, or start a new run from its model with --net_path."
        )


def _raise_if_tf1_checkpoint(directory: Path) -> None:
    if is_tf1_checkpoint(directory):
        raise BadInput(
            f"{directory} contains a TensorFlow 1 checkpoint, which cannot be resumed. "
            "To start a new run from its weights, pass it as --net_path, with its --env_name."
        )
