"""Logs to an experiment tracker through a child process, so that its failure or hang cannot stop a run."""

import contextlib
import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from drqn.errors import BadInput
from drqn.loggers.base import Metrics, select_curve_scalars
from drqn.runtime.console import print_message
from drqn.runtime.streams import STDERR

# A script, and -P, so that the child imports neither drqn nor a `wandb` directory in the working directory.
WORKER_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("tracker_worker.py"))]
CLOSE_TIMEOUT_SECONDS = 60.0
INTERRUPTED_TIMEOUT_SECONDS = 10.0


def require_tracker(name: str) -> None:
    spec = importlib.util.find_spec(name)
    if not (spec and spec.origin):  # W&B's output directory, ./wandb, is found as a namespace package.
        raise BadInput(
            f'--track={name} requires the drqn[{name}] extra. Install it from the checkout: pip install ".[{name}]"'
        )


class TrackerLogger:
    """Sends one JSON line per message. `tracker_worker.py` reads them."""

    def __init__(self, name: str, run_id: str, run_name: str, settings: Mapping[str, Any], notes: str) -> None:
        """A `run_id` that the tracker knows continues that run."""
        self._name = name
        self._has_failed = False
        self._executor = ThreadPoolExecutor(1, "tracker")  # A full pipe blocks this thread, and not the loop.
        self._process: Any = None
        with self._report_failure():
            # In its own session, so that it outlives a Ctrl-C and sends the remaining metrics.
            self._process = subprocess.Popen(
                [*WORKER_COMMAND, name], stdin=subprocess.PIPE, stdout=STDERR, start_new_session=True
            )
        self._send({"run_id": run_id, "run_name": run_name, "settings": dict(settings), "notes": notes})

    def write(self, step: int, metrics: Metrics) -> None:
        if scalars := select_curve_scalars(metrics):
            self._send({"step": step, "metrics": scalars})

    def close(self, status: str) -> None:
        """`status` is FINISHED, KILLED or FAILED."""
        if not self._process:
            return
        self._send({"status": status})
        timeout = INTERRUPTED_TIMEOUT_SECONDS if status == "KILLED" else CLOSE_TIMEOUT_SECONDS
        try:
            if exit_status := self._process.wait(timeout):
                self._print_failure(f"its process exited with status {exit_status}")
        except subprocess.TimeoutExpired:
            self._print_failure(f"it did not finish within {timeout:g} seconds")
        finally:
            self._process.kill()
            self._process.wait()
            self._executor.shutdown()
            with contextlib.suppress(OSError):
                self._process.stdin.close()

    def _send(self, message: Mapping[str, Any]) -> None:
        if not self._has_failed:
            self._executor.submit(self._write_line, json.dumps(message))

    def _write_line(self, line: str) -> None:
        with self._report_failure():
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    @contextlib.contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._print_failure(f"its process is not running ({error.strerror})")

    def _print_failure(self, cause: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            print_message(f"--track={self._name} may lack metrics, because {cause}. The run itself is not affected.")
