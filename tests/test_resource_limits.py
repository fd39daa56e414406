"""Allocation of the replay buffer in memory or on disk, and detection of resource limits."""

import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from replay_helpers import DRQN, ReplayHarness

from drqn.errors import BadInput
from drqn.replay.samplers import UniformSampler
from drqn.runtime import machine
from drqn.storage.replay_allocation import create_disk_allocator, requires_disk

GB = 10**9
TIMESTEP_BYTES = 84 * 84 + 10
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Requires Linux resource limits and memory maps.")


@pytest.fixture
def set_available_gb(monkeypatch):
    def set_limits(memory, disk, address_space=1000):
        monkeypatch.setattr(machine, "get_usable_memory", lambda: int(memory * GB))
        monkeypatch.setattr(machine, "get_usable_address_space", lambda: int(address_space * GB))
        # Like shutil.disk_usage, the stub raises if the directory does not exist.
        monkeypatch.setattr(shutil, "disk_usage", lambda path: path.stat() and SimpleNamespace(free=disk * GB))

    return set_limits


@pytest.mark.parametrize(
    ("steps", "memory", "disk", "expected"),
    [(800_000, 16, 0, False), (800_000, 6, 50, True), (800_000, 3, 7, True), (1000, 0.5, 0, False)],
)
def test_replay_uses_disk_only_if_memory_is_insufficient(set_available_gb, tmp_path, steps, memory, disk, expected):
    set_available_gb(memory, disk)
    assert requires_disk(steps, TIMESTEP_BYTES, tmp_path / "missing" / "directory") == expected
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("memory", "disk", "address_space"), [(4, 1, 1000), (2, 5, 1000), (0.3, 0, 1000), (4, 100, 4)])
def test_oversized_replay_error_suggests_a_valid_mem_size(set_available_gb, tmp_path, memory, disk, address_space):
    set_available_gb(memory, disk, address_space)
    with pytest.raises(BadInput, match=r"800,000 steps takes 5\.7 GB") as error_info:
        requires_disk(800_000, TIMESTEP_BYTES, tmp_path)
    suggested_size = int(re.search(r"--mem_size=(\d+) would fit", str(error_info.value))[1])
    assert requires_disk(suggested_size, TIMESTEP_BYTES, tmp_path) == (memory < disk < address_space)
    with pytest.raises(BadInput):
        requires_disk(suggested_size * 5 // 4, TIMESTEP_BYTES, tmp_path)


def test_error_suggests_no_mem_size_without_free_memory_or_disk(set_available_gb, tmp_path):
    set_available_gb(-1, 0)
    with pytest.raises(BadInput, match="Free some"):
        requires_disk(1000, TIMESTEP_BYTES, tmp_path)


def test_disk_and_memory_replay_return_identical_samples(tmp_path):
    def sample_sequences(allocate):
        replay = ReplayHarness(40, 3, allocate).add_timesteps(100, episode_length=7).replay
        return UniformSampler(replay, DRQN, np.random.default_rng(0)).sample(64).batch

    np.testing.assert_equal(sample_sequences(create_disk_allocator(tmp_path)), sample_sequences(np.zeros))


@linux_only
def test_disk_array_is_mapped_from_an_unlinked_file(tmp_path):
    array = create_disk_allocator(tmp_path)((3, 1000), np.dtype(np.float32))
    assert any(mapping.path.startswith(str(tmp_path)) for mapping in psutil.Process().memory_maps())
    assert not any(tmp_path.iterdir())
    np.testing.assert_array_equal(array, np.zeros((3, 1000), np.float32), strict=True)
    assert create_disk_allocator(tmp_path)((3, 0), array.dtype).shape == (3, 0)


@pytest.fixture
def write_cgroup_files(monkeypatch, tmp_path):
    """Simulates 16 cores and 64 GB of memory, and returns a function that writes cgroup files."""
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "PROCESS_CGROUP_FILE", tmp_path / "proc_cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write_files


CGROUP_V2_FILES = {"proc_cgroup": "0::/job/step"}
CGROUP_V1_FILES = {"proc_cgroup": "4:memory:/docker/id\n3:cpu,cpuacct:/docker/id\n1:name=systemd:/"}


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, None),
        (CGROUP_V2_FILES | {"job/step/memory.max": "max"}, None),
        (CGROUP_V2_FILES | {"job/step/memory.max": 4 * GB}, 4),
        (CGROUP_V2_FILES | {"job/step/memory.max": 8 * GB, "job/memory.max": 4 * GB}, 4),
        (CGROUP_V2_FILES | {"job/step/memory.max": "max", "job/step/memory.high": 5 * GB}, 5),
        (CGROUP_V1_FILES | {"memory/docker/id/memory.limit_in_bytes": 9223372036854771712}, None),
        (
            CGROUP_V1_FILES | {"memory/memory.limit_in_bytes": 4 * GB},
            4,
        ),  # In a container, its cgroup is mounted as the root.
    ],
)
def test_usable_memory_respects_cgroup_limits(write_cgroup_files, files, limit):
    write_cgroup_files(files)
    expected = limit * GB - psutil.Process().memory_info().rss if limit else 64 * GB
    assert machine.get_usable_memory() == pytest.approx(expected, abs=0.01 * GB)


@pytest.mark.parametrize(
    "files",
    [
        CGROUP_V2_FILES
        | {
            "job/memory.max": 16 * GB,
            "job/memory.current": 15 * GB,
            "job/memory.stat": f"anon {12 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
            "job/step/memory.max": 16 * GB,
            "job/step/memory.current": GB,
        },
        CGROUP_V1_FILES
        | {
            "memory/memory.limit_in_bytes": 16 * GB,
            "memory/memory.usage_in_bytes": 15 * GB,
            "memory/memory.stat": f"inactive_file 0\ntotal_active_file {GB}\ntotal_inactive_file {2 * GB}",
        },
    ],
)
def test_cgroup_usage_of_other_processes_counts_but_page_cache_does_not(write_cgroup_files, files):
    write_cgroup_files(files)
    assert machine.get_usable_memory() == 4 * GB


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        (CGROUP_V2_FILES | {"job/cpu.max": "max 100000"}, 16),
        (CGROUP_V2_FILES | {"job/cpu.max": "250000 100000"}, 3),
        (CGROUP_V2_FILES | {"job/step/cpu.max": "10000 100000"}, 1),
        (CGROUP_V2_FILES | {"cpu.max": "6400000 100000"}, 16),
        (CGROUP_V1_FILES | {"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 2),
        (CGROUP_V1_FILES | {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 16),
    ],
)
def test_usable_cores_respect_cgroup_quotas(write_cgroup_files, files, cores):
    write_cgroup_files(files)
    assert machine.count_usable_cores() == cores


@linux_only
@pytest.mark.parametrize(("limit", "limits_address_space"), [("RLIMIT_AS", True), ("RLIMIT_DATA", False)])
def test_usable_memory_respects_rlimits(limit, limits_address_space):
    code = (
        "import resource; from drqn.runtime import machine;"
        f"resource.setrlimit(resource.{limit}, ({GB}, {GB}));"
        "print(machine.get_usable_memory(), machine.get_usable_address_space())"
    )
    memory, address_space = map(int, subprocess.check_output([sys.executable, "-c", code], timeout=60).split())
    assert 0 < memory < GB
    assert (address_space < GB) == limits_address_space


@pytest.mark.parametrize(
    ("platform", "variable", "expected"),
    [
        ("linux", None, False),
        ("linux", "DISPLAY", True),
        ("linux", "WAYLAND_DISPLAY", True),
        ("darwin", None, True),
        ("win32", None, True),
    ],
)
def test_has_display_depends_on_platform_and_environment(monkeypatch, platform, variable, expected):
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform=platform))
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.setenv(name, ":0" if name == variable else "")
    assert machine.has_display() == expected
