"""File descriptor redirection, and error handling for a closed or broken stdout or stderr."""

import contextlib
import ctypes
import errno
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

STDOUT, STDERR = 1, 2
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class GuardedStream:
    """A text stream whose write errors are recorded in `error` instead of raised."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self.error = error
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self.error = error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Ignores write errors on stdout and stderr process-wide. Exits with status 1 if stdout's disk was full."""
    _reserve_standard_descriptors()
    streams: list[Any] = [
        stream or os.fdopen(descriptor, "w", closefd=False)
        for descriptor, stream in ((STDOUT, sys.stdout), (STDERR, sys.stderr))
    ]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")
    sys.stdout, sys.stderr = stdout, stderr = GuardedStream(streams[0]), GuardedStream(streams[1])
    try:
        yield
    finally:
        stdout.flush()
        if stdout.error and stdout.error.errno in DISK_FULL_ERRNOS:
            stderr.write(f"Error: Cannot write to standard output: {stdout.error.strerror}. Free some disk space.\n")
            sys.exit(1)


def _reserve_standard_descriptors() -> None:
    """Opens the null device on closed descriptors 0 to 2, so that no later file receives native libraries' output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@contextlib.contextmanager
def redirect_descriptor(source: int, destination: int) -> Iterator[None]:
    _flush_standard_streams()
    saved_descriptor = os.dup(source)
    os.dup2(destination, source)
    try:
        yield
    finally:
        _flush_standard_streams()
        os.dup2(saved_descriptor, source)
        os.close(saved_descriptor)


@contextlib.contextmanager
def redirect_stdout_to_stderr(is_enabled: bool) -> Iterator[None]:
    """For --json. It includes what native code and child processes print."""
    with contextlib.ExitStack() as stack:
        if is_enabled:
            stack.enter_context(redirect_descriptor(STDOUT, STDERR))
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


@contextlib.contextmanager
def suppress_output() -> Iterator[None]:
    """Discards stdout and stderr, to hide the startup messages of libraries. Exceptions still propagate."""
    _reserve_standard_descriptors()
    with (
        open(os.devnull, "w") as null_device,  # noqa: PTH123
        redirect_descriptor(STDERR, null_device.fileno()),
        redirect_descriptor(STDOUT, null_device.fileno()),
    ):
        yield


def _flush_standard_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.__stdout__, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):  # A broken pipe, or a closed file object.
            stream.flush()
    # Output that native code has buffered would otherwise go to the descriptor's next destination.
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
