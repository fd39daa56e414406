"""Lists the resources of the cluster's nodes, and validates that they share the required paths."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from drqn.errors import BadInput
from drqn.runtime.paths import find_nearest_existing
from drqn.runtime.ray_cluster.connection import describe_cause

PROBE_TIMEOUT_SECONDS = 120


class Node(NamedTuple):
    id: str
    name: str
    cores: int
    memory: int
    gpus: int


def list_worker_nodes() -> list[Node]:
    """Returns the live nodes that have CPU resources. This excludes a head node started with --num-cpus=0."""
    import ray

    nodes = [
        Node(
            node["NodeID"],
            node["NodeManagerHostname"],
            *(int(node["Resources"].get(resource, 0)) for resource in ("CPU", "memory", "GPU")),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
    return [node for node in nodes if node.cores]


def validate_shared_paths(nodes: list[Node], model_dir: Path, input_flags: Mapping[str, str]) -> None:
    """Raises BadInput unless every node can access `model_dir` and each path in `input_flags` (path to flag name)."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # A node can have an unshared directory with the same path, so the probe looks for a new marker file.
    with tempfile.NamedTemporaryFile(dir=find_nearest_existing(model_dir), prefix=".drqn-") as marker:
        flags_by_path = {marker.name: "model_dir", **input_flags}
        probe = ray.remote(num_cpus=0, max_retries=0)(_find_missing_path)
        futures = [
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)).remote(flags_by_path)
            for node in nodes
        ]
        ready, _ = ray.wait(futures, num_returns=len(futures), timeout=PROBE_TIMEOUT_SECONDS)
        for node, future in zip(nodes, futures, strict=True):
            try:
                path = ray.get(future) if future in ready else None
            except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
                raise BadInput(
                    f"Node {node.name} cannot run drqn: {describe_cause(error)}. Install this version on every node."
                ) from None
            except ray.exceptions.RayError:  # The node has died, so no task will be scheduled on it.
                continue
            if path:
                raise BadInput(
                    f"Node {node.name} does not share "
                    f"--{flags_by_path[path]}={model_dir if path == marker.name else path}. "
                    "Use a shared file system, such as NFS, that is mounted at the same path on every node."
                )


def _find_missing_path(paths: Mapping[str, str]) -> str | None:
    return next((path for path in paths if not os.path.exists(path)), None)  # noqa: PTH110 - Path.exists can raise.
