"""Detects GPUs that the NVIDIA driver reports to Ray, but that TensorFlow cannot use without its CUDA libraries."""

import contextlib
from collections.abc import Sequence

from drqn.runtime.device import load_tensorflow
from drqn.runtime.ray_cluster.nodes import PROBE_TIMEOUT_SECONDS, Node


def remove_unusable_gpus(nodes: Sequence[Node]) -> list[Node]:
    """Sets `gpus` to 0 on each node where TensorFlow finds none. A node whose probe times out keeps Ray's count."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # A task that requests no GPU can access all GPUs of its node, and is not queued for one.
    probe = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_count_tensorflow_gpus)
    node_ids_by_ref = {
        probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)).remote(): node.id
        for node in nodes
        if node.gpus
    }
    cpu_only_ids = set()
    ready_refs = (
        ray.wait(list(node_ids_by_ref), num_returns=len(node_ids_by_ref), timeout=PROBE_TIMEOUT_SECONDS)[0]
        if node_ids_by_ref
        else ()
    )
    for object_ref in ready_refs:
        with contextlib.suppress(ray.exceptions.RayError):
            if not ray.get(object_ref):
                cpu_only_ids.add(node_ids_by_ref[object_ref])
    return [node._replace(gpus=0) if node.id in cpu_only_ids else node for node in nodes]


def _count_tensorflow_gpus() -> int:
    return len(load_tensorflow().config.list_physical_devices("GPU"))
