"""Available CPU cores and memory, subject to CPU affinity, cgroup limits and rlimits."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CPU_INFO = Path("/proc/cpuinfo")


def count_usable_cores() -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    v1_limits = zip(_read_cgroup_files("cpu.cfs_quota_us"), _read_cgroup_files("cpu.cfs_period_us"), strict=False)
    for quota, period in [*_read_cgroup_files("cpu.max"), *(quota + period for quota, period in v1_limits)]:
        if quota not in ("max", "-1"):
            core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def supports_bfloat16() -> bool:
    """Returns whether the CPU has bfloat16 instructions that oneDNN uses. Only Linux reports them."""
    return CPU_INFO.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(CPU_INFO.read_text().split())


def get_usable_memory() -> int:
    """Returns the bytes that this process can allocate without swapping or exceeding a memory limit."""
    process = psutil.Process()
    resident_bytes = process.memory_info().rss
    available_bytes = [psutil.virtual_memory().available]
    for directory in _list_cgroup_directories():
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits = [int(limit) for limit in _read_fields(directory / name) if limit != "max"]
            available_bytes += [limit - max(resident_bytes, _read_cgroup_usage(directory)) for limit in limits]
    if sys.platform == "linux" and (data_limit := process.rlimit(psutil.RLIMIT_DATA)[0]) > 0:
        available_bytes.append(data_limit - process.memory_info().data)
    return min(*available_bytes, get_usable_address_space())


def get_usable_address_space() -> int:
    """Returns the bytes remaining under RLIMIT_AS (`ulimit -v`), the only limit that counts memory-mapped files."""
    process = psutil.Process()
    if sys.platform == "linux" and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        return limit - process.memory_info().vms
    return sys.maxsize


def has_display() -> bool:
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _read_cgroup_files(file_name: str) -> Iterator[list[str]]:
    """Yields the fields of `file_name` in each cgroup of this process and in their ancestors."""
    return (fields for directory in _list_cgroup_directories() if (fields := _read_fields(directory / file_name)))


def _list_cgroup_directories() -> Iterator[Path]:
    if not PROCESS_CGROUP_FILE.exists():
        return
    for line in PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for cgroup in (Path(path), *Path(path).parents):
            yield CGROUP_ROOT / controllers / cgroup.relative_to("/")


def _read_cgroup_usage(directory: Path) -> int:
    """Returns the bytes used by all processes of a cgroup (v1 or v2), excluding the reclaimable page cache."""
    usage = _read_fields(directory / "memory.current") or _read_fields(directory / "memory.usage_in_bytes")
    fields = _read_fields(directory / "memory.stat")
    stat = dict(zip(fields[::2], fields[1::2], strict=False))
    # In version 1, only the total_ counters include descendant cgroups.
    cache = [stat.get(f"total_{name}", stat.get(name, "0")) for name in ("active_file", "inactive_file")]
    return sum(map(int, usage)) - sum(map(int, cache))


def _read_fields(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
