"""Resolves `--net_path` to a model file, a run directory or a TF1 checkpoint, and reads it."""

from pathlib import Path

from drqn.errors import BadInput, suggest_match
from drqn.storage.model_file import SavedModel, read_model
from drqn.storage.run_directories import MODEL, is_run, list_resumable_runs
from drqn.storage.tf1_import import CHECKPOINT_FILE_NAMES, is_tf1_checkpoint, read_tf1_checkpoint

NET_PATH_HINT = "Pass a model file or a run directory."
TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar")
PRETRAINED_DIRECTORY = Path("pretrained_models")
PACKAGE_DIRECTORY = Path(__file__).parents[1]  # A wheel installs PRETRAINED_DIRECTORY here.


def open_model(net_path: str) -> SavedModel:
    try:
        return _read_model_at(_resolve_pretrained_path(Path(net_path)))
    except OSError as error:
        raise BadInput(f"--net_path={net_path:.300} cannot be read: {error.strerror}. Check the path.") from None


def _resolve_pretrained_path(path: Path) -> Path:
    """Outside a checkout, `pretrained_models/NAME` is the installed copy. An existing file takes precedence."""
    installed_path = PACKAGE_DIRECTORY / path
    is_installed_model = path.parent == PRETRAINED_DIRECTORY and not path.exists() and installed_path.is_file()
    return installed_path if is_installed_model else path


def _read_model_at(path: Path) -> SavedModel:
    if not path.exists():
        hint = suggest_match(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise BadInput(f"--net_path={path!s:.300} does not exist.{hint or ' ' + NET_PATH_HINT}")
    if path.is_file():
        if path.name in (*CHECKPOINT_FILE_NAMES, "checkpoint"):
            return read_tf1_checkpoint(path.parent)
        return read_tf1_checkpoint(path) if path.name.lower().endswith(TAR_SUFFIXES) else read_model(path)
    if (path / MODEL).is_file():
        return read_model(path / MODEL)
    if is_tf1_checkpoint(path):
        return read_tf1_checkpoint(path)
    if is_run(path):
        raise BadInput(f"Run directory {path} has no {MODEL}. Resume the run: every checkpoint writes that file.")
    run_directories = list_resumable_runs(path)
    hint = f"Pass one of its run directories, such as {run_directories[0]}" if run_directories else NET_PATH_HINT
    raise BadInput(f"--net_path={path} contains no model. {hint}")
