"""Both ends of a worker process, which exchanges pickled messages with its parent over stdin and stdout."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import IO, Any, cast

import cv2

from drqn.errors import EnvCrashed
from drqn.runtime.streams import STDERR, STDOUT

Receive = Callable[[], Any]
Send = Callable[[Any], None]


class WorkerProcess:
    """A new interpreter: forking deadlocks after TensorFlow starts, and `multiprocessing` re-imports `__main__`."""

    def __init__(self, module: str, title: str) -> None:
        self._title = title
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def send(self, message: Any) -> None:
        with contextlib.suppress(BrokenPipeError):  # The next `recv` raises EnvCrashed.
            _write_message(message, self._requests)

    def recv(self) -> Any:
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            self.close(timeout_seconds=1)
            raise EnvCrashed(f"A {self._title} worker died with exit status {self._process.returncode}.") from None

    def close(self, timeout_seconds: float = 0) -> None:
        """Gives the worker `timeout_seconds` to exit, and then kills it and its child processes."""
        if self._replies.closed:
            return
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_seconds)
        if os.name == "posix":
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for zombies.
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()


def run_worker(serve_requests: Callable[[Receive, Send], None]) -> None:
    """The parent handles signals. When it exits for any reason, the pipes close and `serve_requests` is unwound."""
    stop_signals = (signal.SIGINT, signal.SIGTERM)
    for stop_signal in stop_signals:
        signal.signal(stop_signal, signal.SIG_IGN)
    if os.name == "posix":  # ViZDoom installs its own handlers, here and in child processes, which inherit the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    cv2.setNumThreads(0)
    with contextlib.suppress(EOFError, BrokenPipeError), os.fdopen(os.dup(STDOUT), "wb") as replies:
        os.dup2(STDERR, STDOUT)  # Keep the emulator's output out of the reply pipe.
        serve_requests(lambda: pickle.load(sys.stdin.buffer), lambda message: _write_message(message, replies))


def _write_message(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
