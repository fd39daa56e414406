"""Writes checkpoints and models when they are due."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from drqn.agents.base import BaseAgent
from drqn.schedules import count_elapsed_intervals
from drqn.storage import files, logs, run_directories
from drqn.storage.checkpoint import Checkpoint, report_state_errors, write_checkpoint
from drqn.storage.replay_chunks import ReplayChunks
from drqn.training.model_writer import ModelWriter
from drqn.training.summaries import Summaries

MAX_INTERVAL_SECONDS = 590  # With the duration of a save, under ten minutes.


@dataclasses.dataclass
class Checkpointer:
    agent: BaseAgent
    summaries: Summaries
    model_writer: ModelWriter
    tensorboard_directory: Path
    settings: dict[str, Any]
    total_steps: int
    interval: int
    numbered_model_interval: int  # 0 writes none.

    def __post_init__(self) -> None:
        self._directory = self.model_writer.run_directory
        self._chunks = ReplayChunks(self._directory / run_directories.CHECKPOINT, self.agent.replay)
        self._saved_steps, self._save_time = 0, time.monotonic()
        path = self._directory / run_directories.DEMONSTRATIONS
        self._demonstrations_digest = files.compute_digest(path) if path.exists() else None

    def restore(self, checkpoint: Checkpoint) -> None:
        with report_state_errors(self._directory):
            state = checkpoint.get_agent_state(self.agent.learner.get_weight_groups())
            self.agent.set_state(state)
            self.summaries.set_state(state["summaries"])
            self._chunks.load(checkpoint.chunks)
        logs.truncate_events(self.tensorboard_directory, checkpoint.logs)

    def after_vector_step(self) -> None:
        steps, model_interval = self.agent.steps, self.numbered_model_interval
        run_directories.verify_lock_held(self._directory)
        self._chunks.write_if_full()
        if model_interval and count_elapsed_intervals(self.agent.previous_steps, steps, model_interval):
            self.model_writer.write(f"model-{steps:09}.keras")
        is_overdue = time.monotonic() - self._save_time > MAX_INTERVAL_SECONDS
        # The last vector step is left to the final save, which includes the last update.
        if steps < self.total_steps and (
            is_overdue or count_elapsed_intervals(self._saved_steps, steps, self.interval)
        ):
            self.save()

    def save(self) -> None:
        start_time = time.monotonic()
        run_directories.verify_lock_held(self._directory)
        self.model_writer.write(run_directories.MODEL)
        self._chunks.write()
        logs.merge_pending_tables(self._directory)
        self.write_state()
        self.summaries.write({"checkpoint/seconds": round(time.monotonic() - start_time, 3)})

    def write_state(self) -> None:
        agent, positions = self.agent, logs.get_positions(self._directory, self.tensorboard_directory)
        state = agent.get_state() | {"summaries": self.summaries.get_state()}
        checkpoint = Checkpoint(
            self.settings, agent.network.spec, state, positions, self._chunks.chunks, self._demonstrations_digest
        )
        write_checkpoint(self._directory, checkpoint)
        logs.record_checkpoint_steps(self.tensorboard_directory, agent.steps)
        self._saved_steps, self._save_time = agent.steps, time.monotonic()
        self._chunks.remove_unreferenced_files()
