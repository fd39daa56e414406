"""Decides whether the replay buffer is allocated in memory or mapped from disk."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from drqn.errors import BadInput
from drqn.replay.buffer import Allocator
from drqn.runtime import machine
from drqn.runtime.paths import find_nearest_existing

MIN_WORKING_BYTES = 1_500_000_000  # For the update's tensors, the emulators and saving.
RESERVED_DISK_BYTES = 500_000_000  # For checkpoints.


def requires_disk(
    step_capacity: int, bytes_per_step: int, directory: Path, force_disk: bool = False, working_bytes: int = 0
) -> bool:
    """Whether the buffer must be mapped from a file in `directory`. Raises BadInput if it exceeds both memory and disk.

    `working_bytes` is the estimated memory of the rest of the run.
    """
    required_bytes = step_capacity * bytes_per_step
    memory_bytes = 0 if force_disk else machine.get_usable_memory()
    memory_bytes = max(memory_bytes - max(MIN_WORKING_BYTES, working_bytes), memory_bytes // 10)
    if required_bytes <= memory_bytes:
        return False
    free_bytes = shutil.disk_usage(find_nearest_existing(directory)).free - RESERVED_DISK_BYTES
    mappable_bytes = machine.get_usable_address_space() - MIN_WORKING_BYTES
    disk_bytes = min(free_bytes, mappable_bytes)
    if required_bytes <= disk_bytes:
        return True
    max_steps = int(0.9 * max(memory_bytes, disk_bytes, 0) / bytes_per_step)
    fix = f"--mem_size={round(max_steps, 2 - len(str(max_steps)))} would fit." if max_steps else "Free some of either."
    if mappable_bytes < free_bytes:
        fix = f"The limit is that of ulimit -v. {fix}"
    raise BadInput(
        f"A replay buffer of {step_capacity:,} steps takes {required_bytes / 1e9:,.1f} GB, but only "
        f"{max(memory_bytes, 0) / 1e9:.1f} GB of memory and {max(disk_bytes, 0) / 1e9:.1f} GB on the disk of "
        f"{directory} are available. {fix}"
    )


def create_disk_allocator(directory: Path) -> Allocator:
    """Allocates arrays in unlinked files, which are freed however the process ends."""

    def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = int(np.prod(shape)) * dtype.itemsize
        if not size:  # An empty file cannot be mapped.
            return np.zeros(shape, dtype)
        with tempfile.TemporaryFile(dir=directory) as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):
                # Otherwise a disk that fills up later would kill the process with SIGBUS.
                os.posix_fallocate(file.fileno(), 0, size)
            mapping = mmap.mmap(file.fileno(), size)
        if hasattr(mmap, "MADV_RANDOM"):
            mapping.madvise(mmap.MADV_RANDOM)
        return np.frombuffer(mapping, dtype).reshape(shape)

    return allocate
