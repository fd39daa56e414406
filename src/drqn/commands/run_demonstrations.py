"""Selects and validates a run's demonstration file, and stores a copy in the run directory."""

import filecmp
from pathlib import Path

from drqn.config import Config
from drqn.errors import BadInput
from drqn.storage import files, run_directories
from drqn.storage.checkpoint import Checkpoint


def find_demonstrations(config: Config, resumed_run: Path | None) -> Path | None:
    """Returns the copy in the resumed run's directory if there is one, else --demonstrations."""
    requested_path = Path(config.demonstrations) if config.demonstrations else None
    if not resumed_run or not (stored_path := resumed_run / run_directories.DEMONSTRATIONS).exists():
        return requested_path
    if requested_path and requested_path.is_file() and not filecmp.cmp(requested_path, stored_path, shallow=False):
        raise BadInput(
            f"{resumed_run} has other demonstrations than {requested_path}. "
            "Remove --demonstrations, or start a new run."
        )
    return stored_path


def store_demonstrations(path: Path, run: Path) -> None:
    """The copy keeps the run directory self-contained, so that it can be moved."""
    if path != (stored_path := run / run_directories.DEMONSTRATIONS):
        files.write_atomically(stored_path, path.read_bytes())


def validate_demonstrations(path: Path | None, run: Path | None, checkpoint: Checkpoint | None) -> None:
    """Raises BadInput if `path` differs from the demonstrations that the run directory records."""
    if run is None:
        return
    stored_path = run / run_directories.DEMONSTRATIONS
    if checkpoint is None:
        # Otherwise the file would be overwritten now, or a later resume would start to train on it.
        if stored_path.exists() and not (path and filecmp.cmp(path, stored_path, shallow=False)):
            raise BadInput(f"{stored_path} exists. Pass it as --demonstrations, or choose another --run_name.")
        return
    digest = checkpoint.demonstrations_digest
    # A version 1 checkpoint has no digest.
    if path is None and (digest or run_directories.read_settings_file(run).get("demonstrations")):
        raise BadInput(f"{stored_path} is missing, and the run trains on it. Pass the same file as --demonstrations.")
    if path and digest and files.compute_digest(path) != digest:
        raise BadInput(
            f"{path} differs from the demonstrations that {run} trains on. Restore the original file, "
            "or start a new run with --net_path."
        )
