"""Divides the cores between TensorFlow and the emulators. No thread count affects a result."""

from typing import NamedTuple

from drqn.runtime.machine import count_usable_cores

CORES_PER_EMULATOR_THREAD = 3  # Emulation is about a third of the fast preset's work.


class ThreadBudget(NamedTuple):
    core_count: int
    tensorflow_threads: int
    emulator_threads: int
    is_strict: bool  # Other cores exist, so the operating system does not enforce the limit.

    @property
    def is_serial(self) -> bool:
        """Whether emulation, acting and learning must take turns."""
        return self.is_strict and self.core_count == 1


def create_thread_budget(requested_cores: int | None) -> ThreadBudget:
    """With all cores, the pools overlap, so that no core idles. With fewer, they add up to `requested_cores`."""
    usable_cores = count_usable_cores()
    core_count = min(requested_cores or usable_cores, usable_cores)
    if core_count == usable_cores:
        return ThreadBudget(core_count, core_count, max(1, core_count // 2), is_strict=False)
    emulator_threads = max(1, core_count // CORES_PER_EMULATOR_THREAD)
    return ThreadBudget(core_count, max(1, core_count - emulator_threads), emulator_threads, is_strict=True)
