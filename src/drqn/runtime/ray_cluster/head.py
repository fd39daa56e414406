"""Entry point of the subprocess that hosts a private Ray cluster. Only `start_private_ray` may launch it.

It prints the cluster's address, and runs until its parent kills it or its stdin is closed.
"""

import os
import shutil
import signal
import sys

import psutil

from drqn.runtime.ray_cluster.library import initialize_ray
from drqn.runtime.ray_cluster.private import kill_process_trees

OBJECT_STORE_BYTES = 500_000_000  # It stores only the observations of one vector step.


def run_head(temporary_directory: str, core_count: int, memory_bytes: int) -> None:
    with initialize_ray(
        "local",
        include_dashboard=False,
        num_cpus=core_count,
        resources={"TPU": 0},  # If Ray detected a TPU, it would query the cloud metadata service.
        object_store_memory=OBJECT_STORE_BYTES,
        _memory=memory_bytes,  # Documented by ray.init. Sweeps schedule runs against this value.
    ):
        import ray

        # Ctrl-C reaches the whole process group, but the parent needs the cluster until it has saved.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            print(ray.get_runtime_context().gcs_address, flush=True)
            sys.stdin.read()
        finally:  # The parent died without cleaning up.
            kill_process_trees(psutil.Process().children())
            shutil.rmtree(temporary_directory, ignore_errors=True)
            os._exit(0)  # Ray's shutdown would wait for the killed processes.


if __name__ == "__main__":
    run_head(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
