"""Defers termination signals, so that a command can save its state before it exits."""

import signal
import threading
import time
from typing import Any, Self

FORCE_EXIT_DELAY_SECONDS = 5


class StopRequest:
    """Context manager that records the first SIGINT, SIGTERM or SIGHUP in `signal` instead of exiting.

    A later SIGINT raises KeyboardInterrupt, but only after FORCE_EXIT_DELAY_SECONDS: schedulers send signals in bursts.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._signal_time = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                signum = getattr(signal, name, None)
                if signum and not (name == "SIGHUP" and signal.getsignal(signum) == signal.SIG_IGN):  # nohup
                    self._previous_handlers[signum] = signal.signal(signum, self._handle_signal)
        return self

    def _handle_signal(self, signum: int, frame: object) -> None:
        if not self.signal:
            self.signal, self._signal_time = signum, time.monotonic()
        elif signum == signal.SIGINT and time.monotonic() - self._signal_time > FORCE_EXIT_DELAY_SECONDS:
            raise KeyboardInterrupt

    def __exit__(self, *exc_info: object) -> None:
        for signum, handler in self._previous_handlers.items():
            signal.signal(signum, handler or signal.SIG_DFL)
