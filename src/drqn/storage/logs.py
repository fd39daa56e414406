"""Records log positions at a checkpoint and rolls the logs back on resume, so that no step is logged twice."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from drqn.errors import BadInput
from drqn.storage import csv_log, files
from drqn.storage.run_directories import is_run

METRIC_TABLES = ("games.csv", "summaries.csv", "evaluations.csv")
CHECKPOINT_TABLE = "checkpoints.csv"  # Each row is written after its checkpoint, so it is never rolled back.
EVENT_FILE_PATTERN = "events.out.tfevents.*"
OWNER_FILE = "run.txt"  # In a TensorBoard directory: the path of the run that last wrote to it.
CHECKPOINT_STEPS_FILE = "steps.txt"  # In a TensorBoard directory: the step count of that run's latest checkpoint.
TENSORBOARD_DIRECTORY_KEY = "board"  # Part of the checkpoint format.


def get_positions(run_directory: Path, tensorboard_directory: Path) -> dict[str, Any]:
    """Returns both directories and the sizes of the log files, to be stored in a checkpoint."""
    return {
        "run": str(run_directory.resolve()),
        TENSORBOARD_DIRECTORY_KEY: str(tensorboard_directory.resolve()),
        "tables": _get_file_sizes(_list_table_paths(run_directory)),
        "events": _get_file_sizes(tensorboard_directory.glob(EVENT_FILE_PATTERN)),
    }


def claim_tensorboard_directory(run_directory: Path, tensorboard_directory: Path) -> None:
    files.write_atomically(tensorboard_directory / OWNER_FILE, os.fsencode(run_directory.resolve()))


def record_checkpoint_steps(tensorboard_directory: Path, steps: int) -> None:
    with contextlib.suppress(OSError):  # TensorBoard files are derived data, so a failure must not abort the run.
        files.write_atomically(tensorboard_directory / CHECKPOINT_STEPS_FILE, str(steps).encode())


def find_tensorboard_directory(run_directory: Path, positions: dict[str, Any], steps: int) -> Path | None:
    """Returns the TensorBoard directory in `positions`. None if it is missing, read-only or owned by another run."""
    directory = Path(positions[TENSORBOARD_DIRECTORY_KEY])
    try:
        owner = Path(os.fsdecode((directory / OWNER_FILE).read_bytes()))
        has_moved = owner == Path(positions["run"]) and not is_run(owner)
        if (directory / CHECKPOINT_STEPS_FILE).exists():
            is_outdated_copy = int((directory / CHECKPOINT_STEPS_FILE).read_bytes()) > steps
        else:  # Without that file, later events may belong to another copy of the run.
            is_outdated_copy = has_moved and _get_file_sizes(directory.glob(EVENT_FILE_PATTERN)) != positions["events"]
    except (OSError, ValueError):
        return None
    is_owner = (owner == run_directory.resolve() or has_moved) and not is_outdated_copy
    return directory if is_owner and os.access(directory, os.W_OK) else None


def truncate_events(tensorboard_directory: Path, positions: dict[str, Any]) -> None:
    """Truncates the TensorBoard event files to `positions`, since the resumed run repeats the later steps."""
    for path in tensorboard_directory.glob(EVENT_FILE_PATTERN):
        if path.name not in positions["events"]:
            path.unlink(missing_ok=True)
        elif path.stat().st_size > positions["events"][path.name]:
            os.truncate(path, positions["events"][path.name])


def rewind_tables(run_directory: Path, positions: dict[str, Any], steps: int) -> None:
    """Drops the CSV rows after `steps`. Compares the steps column, since a spreadsheet can change byte offsets."""
    for path in _list_table_paths(run_directory):
        try:
            csv_log.drop_rows_after(path, steps)
        except PermissionError:
            if _get_file_sizes([path]).get(path.name) != positions["tables"].get(path.name):
                raise BadInput(
                    f"{path} is locked or read-only, and may have rows after the checkpoint at step {steps:,}. "
                    "Close the program that has it open, and resume again."
                ) from None
    merge_pending_tables(run_directory)


def merge_pending_tables(run_directory: Path) -> None:
    for name in (*METRIC_TABLES, CHECKPOINT_TABLE):
        with contextlib.suppress(PermissionError, BadInput):  # The rows remain in the pending file.
            csv_log.merge_pending_rows(run_directory / name)


def _list_table_paths(run_directory: Path) -> list[Path]:
    paths = [run_directory / name for name in METRIC_TABLES]
    return [table_path for path in paths for table_path in (path, csv_log.get_pending_path(path))]


def _get_file_sizes(paths: Iterable[Path]) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in paths if path.exists()}
