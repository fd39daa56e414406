"""Submits trials as Ray tasks, collects their results, and retries failures. Ray does the scheduling."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drqn.commands.results import TrainResult
from drqn.envs import gymnasium_names
from drqn.errors import BadInput
from drqn.runtime.console import Progress, format_score, print_message
from drqn.runtime.ray_cluster.connection import describe_cause
from drqn.runtime.signals import StopRequest
from drqn.storage import run_directories
from drqn.storage.checkpoint import read_saved_steps
from drqn.sweeps.resources import ResourceRequest
from drqn.sweeps.trials import Trial
from drqn.sweeps.worker import get_log_path, train_trial

POLL_INTERVAL_SECONDS = 1
SHUTDOWN_TIMEOUT_SECONDS = 120  # For canceled trials to save their checkpoints.
LOG_TAIL_BYTES = 1000


@dataclasses.dataclass
class _TrialState:
    trial: Trial
    request: ResourceRequest
    start_steps: int  # The checkpoint's step count when the latest attempt was submitted.
    failure_count: int = 0


class TrialRunner:
    def __init__(self, trials: Sequence[Trial], requests: Sequence[ResourceRequest], max_retries: int) -> None:
        import ray

        self.finished_trials: list[Trial] = []
        self.errors: dict[str, str] = {}  # The error message of each failed trial, by run directory.
        self._ray, self._max_retries = ray, max_retries
        # One process per trial: TensorFlow configures its threads and GPU once, and does not release memory.
        self._remote_function = ray.remote(max_calls=1, max_retries=0)(train_trial)
        self._states = [
            _TrialState(trial, request, trial.saved_steps) for trial, request in zip(trials, requests, strict=True)
        ]
        self._pending: dict[Any, _TrialState] = {}  # By ObjectRef.

    def run_trials(self, stop_request: StopRequest) -> None:
        total_steps = sum(state.trial.config.steps for state in self._states)
        with contextlib.closing(Progress(sum(state.start_steps for state in self._states), total_steps)) as progress:
            for state in self._states:
                self._submit_trial(state)
            while self._pending and not stop_request.signal:
                self._collect_results(stop_request)
                status = f"{len(self.finished_trials)} of {len(self._states)} runs finished"
                if self.errors:
                    status += f", {len(self.errors)} failed"
                progress.show(total_steps - self._count_remaining_steps(), status)
        if self._pending:
            print_message("Stopping. The runs are saving checkpoints.")
            for object_ref in reversed(self._pending):  # Queued tasks first, so that none starts on a released CPU.
                self._ray.cancel(object_ref)
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            while self._pending and time.monotonic() < deadline:
                self._collect_results(stop_request)

    def _submit_trial(self, state: _TrialState) -> None:
        trial, (cpu_count, memory_bytes, gpu_fraction) = state.trial, state.request
        device = trial.config.device if gpu_fraction else "cpu"
        settings = {"run_name": trial.name, "threads": cpu_count, "device": device, "ray_address": None}
        function = self._remote_function.options(
            name=trial.name, num_cpus=cpu_count, memory=memory_bytes, num_gpus=gpu_fraction
        )
        env_registration = gymnasium_names.get_registration(trial.config.env_name)
        self._pending[function.remote(trial, settings, str(Path.cwd()), env_registration)] = state

    def _collect_results(self, stop_request: StopRequest) -> None:
        for object_ref in self._ray.wait(list(self._pending), timeout=POLL_INTERVAL_SECONDS)[0]:
            state, worker_error = self._pending.pop(object_ref), "The worker was interrupted."
            try:
                result = self._ray.get(object_ref)
            except self._ray.exceptions.RayError as error:
                result, worker_error = None, f"The worker was lost: {describe_cause(error).partition('. ')[0]}."
            if isinstance(result, TrainResult):
                self.finished_trials.append(state.trial)
                score = "no finished episode" if result.score is None else f"recent score {format_score(result.score)}"
                print_message(
                    f"Finished {state.trial.name} ({len(self.finished_trials)} of {len(self._states)}): {score}."
                )
            elif not stop_request.signal:
                self._handle_failure(state, result or worker_error, is_worker_lost=result is None)

    def _handle_failure(self, state: _TrialState, error_message: str, is_worker_lost: bool) -> None:
        trial, previous_steps = state.trial, state.start_steps
        with contextlib.suppress(BadInput):  # The next attempt reports a corrupt checkpoint.
            state.start_steps = read_saved_steps(trial.directory) if run_directories.is_run(trial.directory) else 0
        # Losing a worker after a new checkpoint is not counted, so a long trial survives any number of preemptions.
        state.failure_count += not (is_worker_lost and state.start_steps > previous_steps)
        if state.failure_count > self._max_retries:
            self.errors[str(trial.directory)] = error_message
            print_message(f"{trial.name} failed with no retries left. {error_message} Log: {get_log_path(trial)}")
        else:
            print_message(f"Retrying {trial.name} from step {state.start_steps:,}. {error_message}")
            self._submit_trial(state)

    def _count_remaining_steps(self) -> int:
        return sum(
            max(0, state.trial.config.steps - max(state.start_steps, _read_logged_steps(state.trial.directory)))
            for state in self._pending.values()
        )


def _read_logged_steps(run_directory: Path) -> int:
    """Returns the step count in the last complete row of summaries.csv, or 0."""
    try:
        with (run_directory / "summaries.csv").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            return int(file.read().split(b"\n")[-2].partition(b",")[0])
    except (OSError, ValueError, IndexError):
        return 0
