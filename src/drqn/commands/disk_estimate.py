"""Decides whether the replay buffer is memory-mapped, and validates a run's disk space."""

from pathlib import Path

from drqn.commands.layouts import get_replay_columns
from drqn.commands.memory_estimate import estimate_working_bytes
from drqn.config import Config
from drqn.errors import BadInput
from drqn.replay.buffer import count_bytes_per_step
from drqn.specs import EnvSpec
from drqn.storage import disk_space, replay_allocation


def requires_disk_replay(config: Config, spec: EnvSpec, resumed_run: Path | None) -> bool:
    step_bytes = count_bytes_per_step(get_replay_columns(config, spec))
    directory = resumed_run or Path(config.model_dir)
    working_bytes = estimate_working_bytes(config, spec.frame_layout, spec.vector_size)
    try:
        return replay_allocation.requires_disk(
            config.replay_capacity, step_bytes, directory, config.replay_on_disk, working_bytes
        )
    except BadInput as error:
        if not resumed_run:
            raise
        raise BadInput(
            f"{error} A resume cannot change --mem_size: free some space, or start a new run with --net_path."
        ) from None


def validate_disk_space(
    config: Config, spec: EnvSpec, weight_bytes: int, resumed_run: Path | None, is_replay_on_disk: bool
) -> None:
    columns = get_replay_columns(config, spec)
    required_bytes = disk_space.estimate_run_bytes(weight_bytes, min(config.steps, config.replay_capacity), columns)
    if is_replay_on_disk:
        required_bytes += config.replay_capacity * count_bytes_per_step(columns)
    if resumed_run:
        required_bytes -= disk_space.measure_saved_bytes(resumed_run)
    elif config.demonstrations:
        required_bytes += Path(config.demonstrations).stat().st_size
    disk_space.validate_free_space(resumed_run or Path(config.model_dir), required_bytes)
