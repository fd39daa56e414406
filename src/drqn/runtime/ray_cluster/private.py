"""Starts a private Ray cluster, which listens only on loopback, contacts no other host, and stops with the command."""

import contextlib
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import psutil

from drqn.errors import RunFailed
from drqn.runtime import machine
from drqn.runtime.ray_cluster.library import (
    LOOPBACK_VARIABLES,
    initialize_ray,
    override_environment,
    reload_environment,
)

HEAD_MODULE = "drqn.runtime.ray_cluster.head"
USER_HOME_VARIABLE = "DRQN_USER_HOME"
HOME_VARIABLE = "USERPROFILE" if sys.platform == "win32" else "HOME"
STOP_SIGNALS = {getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)}
MAX_TEMPORARY_PATH_LENGTH = 20  # Ray appends about 80 bytes, and a Unix socket path is limited to about 100.


def get_isolation_environment(home_directory: Path) -> dict[str, str]:
    """Prepares `home_directory`, and returns the environment variables that restrict Ray's processes to loopback."""
    # Without this file, Ray queries three cloud metadata services even if usage reporting is disabled.
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    return LOOPBACK_VARIABLES | {
        HOME_VARIABLE: str(home_directory),
        USER_HOME_VARIABLE: os.path.expanduser("~"),  # noqa: PTH111 - Path.expanduser can raise.
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere://127.0.0.1",  # An invalid scheme, so no request can be sent.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, each worker would reinstall the project.
        "RAY_AUTH_MODE": "token",  # Other local users can also connect to loopback ports.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",
        "RAY_enable_metrics_collection": "0",
    }


@contextlib.contextmanager
def start_private_ray() -> Iterator[None]:
    """Starts the cluster in a subprocess with an isolated environment, and connects this process as a driver."""
    use_default_parent = len(tempfile.gettempdir()) <= MAX_TEMPORARY_PATH_LENGTH or not os.access("/tmp", os.W_OK)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_raise_system_exit_on_stop_signals())
        directory = stack.enter_context(
            tempfile.TemporaryDirectory(
                prefix="drqn-", dir=None if use_default_parent else "/tmp", ignore_cleanup_errors=True
            )
        )
        stack.callback(reload_environment)
        variables = get_isolation_environment(Path(directory))
        # The driver needs the token and the loopback setting for as long as it is connected.
        stack.enter_context(
            override_environment({name: value for name, value in variables.items() if name.startswith("RAY_")})
        )
        with _block_stop_signals():
            address = stack.enter_context(_start_head(directory, variables))
            stack.enter_context(initialize_ray(address))
        yield


def enter_worker(working_directory: str) -> None:
    """Changes to `working_directory` if this node has it, and restores the user's home directory and stop signals."""
    with contextlib.suppress(OSError):
        os.chdir(working_directory)
    if USER_HOME_VARIABLE in os.environ:
        os.environ[HOME_VARIABLE] = os.environ[USER_HOME_VARIABLE]
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def kill_process_trees(roots: Iterable[psutil.Process]) -> None:
    """Kills `roots` and their descendants. Ray's shutdown waits a second per process, and leaves its agents running."""
    processes = list(roots)
    for process in processes:  # Breadth-first: the list grows during the iteration.
        with contextlib.suppress(psutil.Error):
            process.suspend()  # So that it cannot start a child after its children are listed.
            processes.extend(process.children())
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


@contextlib.contextmanager
def _start_head(directory: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Yields the address of the cluster."""
    arguments = [directory, str(machine.count_usable_cores()), str(machine.get_usable_memory())]
    log_path = Path(directory, "head.log")
    with (
        log_path.open("wb") as log_file,
        psutil.Popen(
            [sys.executable, "-P", "-m", HEAD_MODULE, *arguments],
            env={**os.environ, **variables, "RAY_TMPDIR": directory},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
        ) as head,
    ):
        try:
            if not (address := head.stdout.readline().decode().strip()):
                last_log_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
                raise RunFailed(
                    f"The private Ray cluster failed to start: {last_log_line or 'no error output':.400}. "
                    "Check the Ray installation, or pass --ray_address to use an existing cluster."
                )
            yield address
        finally:
            kill_process_trees([head])


@contextlib.contextmanager
def _raise_system_exit_on_stop_signals() -> Iterator[None]:
    """Replaces the default action of STOP_SIGNALS, which would terminate the process without running any cleanup."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = [signum for signum in STOP_SIGNALS if is_main_thread and signal.getsignal(signum) == signal.SIG_DFL]
    for signum in unhandled:
        signal.signal(signum, lambda received_signum, frame: sys.exit(128 + received_signum))
    try:
        yield
    finally:
        for signum in unhandled:
            signal.signal(signum, signal.SIG_DFL)


@contextlib.contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Ray's processes inherit the signal mask, so they survive a scheduler's SIGTERM until the driver has saved."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
