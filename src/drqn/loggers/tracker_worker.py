"""The child process of a TrackerLogger, which runs the library of the tracker named by its argument.

Its input is JSON lines: the run's description, then the metrics of each step, and last the run's status.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
from typing import Any

DEFAULT_PROJECT = "drqn"
MAX_START_ATTEMPTS = 3  # Runs that create one SQLite store at the same time can fail at first.
ORPHAN_TIMEOUT_SECONDS = 60


class WandbTracker:
    def __init__(self, run_id: str, run_name: str, settings: dict[str, Any], notes: str) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            id=run_id,
            name=run_name,
            notes=notes,
            resume="allow",
            # The code, console and resource usage would be this process's, and not the trainer's.
            settings=wandb.Settings(
                console="off", quiet=True, save_code=False, x_disable_meta=True, x_disable_stats=True
            ),
        )
        self._run.config.update(settings, allow_val_change=True)
        # W&B drops a `step` that is not above the last one, as after a resume from an earlier checkpoint.
        self._run.define_metric("*", step_metric="steps")

    def write(self, step: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics | {"steps": step})

    def finish(self, status: str) -> None:
        self._run.finish(exit_code=int(status != "FINISHED"))


class MlflowTracker:
    def __init__(self, run_id: str, run_name: str, settings: dict[str, Any], notes: str) -> None:
        import mlflow

        self._mlflow = mlflow
        if "MLFLOW_EXPERIMENT_ID" not in os.environ:
            mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT))
        # MLflow assigns its own ids, so ours is a tag.
        runs = mlflow.search_runs(filter_string=f"tags.drqn_run_id = '{run_id}'", output_format="list")
        if runs:
            run = mlflow.active_run() or mlflow.start_run(runs[0].info.run_id)  # Active after a failed attempt.
        else:
            tags = {"drqn_run_id": run_id, "mlflow.source.name": "drqn"}
            run = mlflow.start_run(run_name=run_name, description=notes, tags=tags)
        saved_values = run.data.params  # They are immutable, so a resume's values are tags.
        mlflow.log_params({name: value for name, value in settings.items() if name not in saved_values})
        for name in saved_values.keys() & settings.keys():
            if saved_values[name] != str(settings[name]) or f"resumed.{name}" in run.data.tags:
                mlflow.set_tag(f"resumed.{name}", settings[name])

    def write(self, step: int, metrics: dict[str, float]) -> None:
        self._mlflow.log_metrics(metrics, step)

    def finish(self, status: str) -> None:
        self._mlflow.end_run(status)


Tracker = WandbTracker | MlflowTracker
TRACKERS: dict[str, type[Tracker]] = {"wandb": WandbTracker, "mlflow": MlflowTracker}


def disable_telemetry() -> None:
    """By default both libraries report usage or errors besides the metrics. MLflow's reports start on import."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")


def start_tracker(name: str, description: dict[str, Any]) -> Tracker:
    for _ in range(MAX_START_ATTEMPTS - 1):
        with contextlib.suppress(Exception):
            return TRACKERS[name](**description)
        time.sleep(1)
    return TRACKERS[name](**description)


def read_messages(messages: "queue.SimpleQueue[dict[str, Any]]") -> None:
    """Reaches the end of the input only if the trainer was killed. Then this process must not hang forever."""
    with open(sys.stdin.fileno(), "rb", closefd=False) as file:  # Exiting while sys.stdin is being read aborts.
        for line in file:
            if line.endswith(b"\n"):
                messages.put(json.loads(line))
    messages.put({"status": "FAILED"})
    time.sleep(ORPHAN_TIMEOUT_SECONDS)
    os._exit(1)


def format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error!s:.500}"


def main(name: str) -> None:
    disable_telemetry()
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=read_messages, args=(messages,), daemon=True).start()
    try:
        tracker, has_failed = start_tracker(name, messages.get()), False
        while "status" not in (message := messages.get()):
            try:
                tracker.write(**message)
            except Exception as error:  # The server may be available again for the next write.
                if not has_failed:
                    print(f"--track={name} lost step {message['step']:,}. {format_error(error)}", file=sys.stderr)
                has_failed = True
        tracker.finish(message["status"])
    except Exception as error:
        sys.exit(f"--track={name} failed. {format_error(error)}")


if __name__ == "__main__":
    main(sys.argv[1])
