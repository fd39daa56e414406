"""Starts a multi-node Ray cluster on this machine, restricted to loopback like the private cluster."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from drqn.runtime.ray_cluster.library import override_environment, reload_environment
from drqn.runtime.ray_cluster.private import get_isolation_environment


class LocalCluster(NamedTuple):
    address: str
    environment: dict[str, str]  # Includes the authentication token that a driver needs.
    raylets: list[psutil.Process]  # Each node's workers and agents descend from its raylet.


@contextlib.contextmanager
def start_cluster(cpu_counts: Sequence[int]) -> Iterator[LocalCluster]:
    """Starts one node per item of `cpu_counts`, the head first. `ray start` cannot add a node on loopback."""
    with (
        tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as directory,
        override_environment(get_isolation_environment(Path(directory)) | {"RAY_TMPDIR": directory}),
    ):
        from ray.cluster_utils import Cluster

        reload_environment()
        cluster = Cluster()
        try:
            options = {"include_dashboard": False, "resources": {"TPU": 0}, "dashboard_agent_listen_port": 0}
            nodes = [cluster.add_node(num_cpus=count, **options) for count in cpu_counts]
            raylets = [psutil.Process(node.all_processes["raylet"][0].process.pid) for node in nodes]
            yield LocalCluster(cluster.address, dict(os.environ), raylets)
        finally:
            cluster.shutdown()


def kill_process_tree(root: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def wait_until(condition: Callable[[], Any], timeout_seconds: float = 300) -> Any:
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit(f"The condition was not met within timeout_seconds={timeout_seconds}.")
        time.sleep(0.1)
    return result
