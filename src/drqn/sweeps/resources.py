"""Computes the CPU, memory and GPU request of each trial's Ray task."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from drqn.errors import BadInput
from drqn.runtime.ray_cluster.nodes import Node
from drqn.sweeps.options import Options
from drqn.sweeps.trials import Trial

MIN_DEFAULT_GPU_FRACTION = 0.25
MAX_DEFAULT_CPUS = 16  # One learner gains little throughput from more.


class ResourceRequest(NamedTuple):
    cpu_count: int
    memory_bytes: int
    gpu_fraction: float


def compute_requests(trials: Sequence[Trial], nodes: Sequence[Node], options: Options) -> list[ResourceRequest]:
    """Raises BadInput for a request that no node can satisfy, which Ray would leave pending indefinitely."""
    config = trials[0].config
    gpu_fraction = _compute_gpu_fraction(len(trials), nodes, config.device.lower(), options.gpus_per_run)
    nodes = [node for node in nodes if node.gpus or not gpu_fraction]
    if not nodes:
        raise BadInput(
            'No Ray node has a GPU that TensorFlow can use and a CPU. Run pip install ".[gpu]" on every node, '
            "or pass --device=cpu and remove --gpus_per_run."
            if gpu_fraction
            else "No Ray node has a CPU resource. Add a node with `ray start`."
        )
    concurrency = len(trials)
    if gpu_fraction:
        concurrency = min(concurrency, sum(node.gpus for node in nodes) * int(1 / gpu_fraction))
    cpu_count = config.threads or max(
        (
            count
            for count in range(1, MAX_DEFAULT_CPUS + 1)
            if sum(node.cores // count for node in nodes) >= concurrency
        ),
        default=1,
    )
    if cpu_count > (max_cpus := max(node.cores for node in nodes)):
        raise BadInput(f"Cannot schedule --threads={cpu_count}: no node has over {max_cpus} CPUs. Reduce --threads.")
    max_bytes = max(node.memory for node in nodes if node.cores >= cpu_count)
    requested_bytes = (options.gb_per_run or 0) * 1e9
    if requested_bytes > max_bytes:
        raise BadInput(
            f"Cannot schedule --gb_per_run={options.gb_per_run:g}: no node has over {max_bytes / 1e9:.1f} GB. "
            "Reduce --gb_per_run."
        )
    # The estimate is clamped because a replay buffer that exceeds a node's memory is stored on disk.
    return [
        ResourceRequest(cpu_count, int(min(max_bytes, requested_bytes or trial.estimated_bytes)), gpu_fraction)
        for trial in trials
    ]


def validate_device(device: str, gpus_per_run: float | None) -> None:
    if ":" in device:
        raise BadInput(
            f"--device={device} selects a GPU, but in a sweep Ray assigns the GPUs. "
            "Pass --device=gpu, and restrict them with CUDA_VISIBLE_DEVICES."
        )
    if gpus_per_run is not None and device.lower() == ("cpu" if gpus_per_run else "gpu"):
        raise BadInput(f"--gpus_per_run={gpus_per_run:g} contradicts --device={device}. Remove one of them.")
    if gpus_per_run and gpus_per_run < 0.001:
        raise BadInput(f"--gpus_per_run={gpus_per_run:g} is too small. Pass 0, or a fraction from 0.001 to 1.")


def _compute_gpu_fraction(trial_count: int, nodes: Sequence[Node], device: str, gpus_per_run: float | None) -> float:
    gpu_count = sum(node.gpus for node in nodes)
    if gpus_per_run is not None:
        return gpus_per_run
    if device == "cpu" or (device == "auto" and not gpu_count):
        return 0
    trials_per_gpu = math.ceil(trial_count / max(1, gpu_count))
    return max(MIN_DEFAULT_GPU_FRACTION, math.floor(100 / trials_per_gpu) / 100)
