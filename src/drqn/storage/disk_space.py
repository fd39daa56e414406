"""Estimates the disk usage of a run, and validates the free space at startup."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from drqn.errors import BadInput
from drqn.replay.buffer import count_bytes_per_step
from drqn.runtime.paths import find_nearest_existing
from drqn.specs import ArraySpec
from drqn.storage import run_directories

# Weight-sized arrays at the peak of a save: the old and the new state file, each with the online weights, the target
# weights and two optimizer slots; the latest and the best model; and the two temporary files of a model.
WEIGHT_COPIES = 2 * 4 + 2 + 2
FRAME_COMPRESSION_RATIO = 100  # As measured for Atari frames in docs/performance.md.
OVERHEAD_BYTES = 1_000_000  # Archive metadata and logs.


def estimate_run_bytes(weight_bytes: int, replay_capacity: int, columns: Mapping[str, ArraySpec]) -> int:
    frame_bytes = count_bytes_per_step({name: column for name, column in columns.items() if name == "frame"})
    stored_step_bytes = count_bytes_per_step(columns) - frame_bytes + frame_bytes / FRAME_COMPRESSION_RATIO
    return OVERHEAD_BYTES + WEIGHT_COPIES * weight_bytes + int(replay_capacity * stored_step_bytes)


def measure_saved_bytes(run_directory: Path) -> int:
    """Returns the total size of the existing files that `estimate_run_bytes` includes."""
    paths = [
        run_directory / run_directories.MODEL,
        run_directory / run_directories.BEST_MODEL,
        *(run_directory / run_directories.CHECKPOINT).glob("*"),
    ]
    return sum(path.stat().st_size for path in paths if path.is_file())


def validate_free_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(find_nearest_existing(directory)).free
    if free_bytes < required_bytes:
        raise BadInput(
            f"This run needs about {required_bytes / 1e6:,.1f} MB of disk space in {directory}, and "
            f"{free_bytes / 1e6:,.1f} MB is free. Free some space, or use a --model_dir on another disk."
        )
