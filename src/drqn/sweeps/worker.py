"""The Ray task that trains one trial."""

import contextlib
import socket
import time
import traceback
from pathlib import Path
from typing import Any

from drqn.commands.overrides import parse_keywords
from drqn.commands.results import TrainResult
from drqn.commands.train import train
from drqn.config.loading import Values
from drqn.envs import gymnasium_names
from drqn.errors import BadInput, RunFailed
from drqn.runtime.console import print_message
from drqn.runtime.ray_cluster.private import enter_worker
from drqn.runtime.streams import STDERR, STDOUT, redirect_descriptor
from drqn.storage import run_directories
from drqn.sweeps.trials import Trial

LOG_DIRECTORY_NAME = "sweep_logs"
LOCK_TIMEOUT_SECONDS = 60  # For an orphaned worker of a killed sweep to exit and release the run's lock.


def get_log_path(trial: Trial) -> Path:
    return trial.directory.parent / LOG_DIRECTORY_NAME / f"{trial.name}.txt"


def train_trial(
    trial: Trial, settings: Values, working_directory: str, env_registration: Any
) -> TrainResult | str | None:
    """Returns the result, an error message on failure, or None if a signal interrupted training."""
    enter_worker(working_directory)
    if not get_log_path(trial).parent.is_dir():  # This node joined after the driver validated the shared paths.
        return f"Node {socket.gethostname()} cannot access --model_dir. Mount it at the same path on every node."
    with (
        get_log_path(trial).open("a") as log_file,
        redirect_descriptor(STDOUT, log_file.fileno()),
        redirect_descriptor(STDERR, log_file.fileno()),
    ):
        try:
            print_message(f"Started on {socket.gethostname()} at {time.strftime('%Y-%m-%d %H:%M:%S')}.")
            gymnasium_names.add_registration(env_registration)
            if trial.directory.exists():
                with contextlib.suppress(BadInput), run_directories.lock_run(trial.directory, LOCK_TIMEOUT_SECONDS):
                    pass
            with (
                trial.point.create_overrides() as point_overrides,
                parse_keywords(point_overrides | trial.absolute_paths | settings) as overrides,
            ):
                result = train(overrides | {"train": True}, time.monotonic())
            print_message(f"Finished at step {result.steps:,}.")
            return result
        except KeyboardInterrupt:
            print_message("Stopped.")
            return None
        except Exception as error:  # No exception in one trial may abort the sweep.
            is_expected = isinstance(error, BadInput | RunFailed)
            print_message(f"Error: {error}" if is_expected else traceback.format_exc())
            return str(error) if is_expected else f"{type(error).__name__}: {error}"
