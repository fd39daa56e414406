"""Names, creates, lists and locks run directories."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import re
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from drqn.errors import BadInput, RunFailed

MODEL = "model.keras"
BEST_MODEL = "best.keras"
DEMONSTRATIONS = "demonstrations.npz"
NAME = "name.txt"  # Not in settings.json, so that passing that file to --config starts a new run.
SETTINGS_FILE = "settings.json"
LOCK_FILE = "lock"
LEASE_FILE = "lease"  # Replaces the lock on a file system without flock.
LEASE_SECONDS = 30
FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
CHECKPOINT = "checkpoint"
STATE = f"{CHECKPOINT}/state.npz"
RESERVED_ON_WINDOWS = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?")

_lost_leases: set[Path] = set()  # Run directories whose lease expired while this process held it.


def get_directory_name(name: str) -> str:
    """Returns a portable directory name. A name that needs sanitizing gets a hash suffix, to avoid collisions."""
    name = unicodedata.normalize("NFC", name)
    sanitized = re.sub(r"[^\w =+,@.()-]", "_", name)[:50].strip(". ")
    if sanitized == name and not RESERVED_ON_WINDOWS.fullmatch(name):
        return name
    return f"{sanitized.replace('.', '_')}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"


def get_env_directory_name(env_name: str) -> str:
    return re.sub(r"[^\w.-]", "_", env_name)[:80]


def create_dated_directory(parent: Path, prefix: str = "") -> Path:
    return create_unique_directory(parent, prefix + time.strftime("%Y-%m-%d_%H-%M-%S"))


def create_unique_directory(parent: Path, name: str) -> Path:
    """Adds a numeric suffix if `name` exists."""
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        directory = parent / (name if attempt == 1 else f"{name}_{attempt}")
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            break
    return directory


def is_run(directory: Path) -> bool:
    return os.path.isfile(directory / STATE)  # noqa: PTH113 - Path.is_file raises on overlong names.


def list_resumable_runs(parent: Path) -> list[Path]:
    """Returns the runs with a checkpoint that are directly in `parent`, sorted by name."""
    return sorted(state_path.parent.parent for state_path in parent.glob(f"*/{STATE}"))


def read_settings_file(directory: Path) -> dict[str, Any]:
    """Returns the unvalidated contents of settings.json, or {} if it is missing, invalid or has no env_name."""
    try:
        settings = json.loads((directory / SETTINGS_FILE).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) and "env_name" in settings else {}


def has_lost_checkpoint(directory: Path) -> bool:
    """settings.json is written after the first checkpoint, so its presence implies that a checkpoint existed."""
    return not is_run(directory) and bool(read_settings_file(directory))


def validate_unused(directory: Path) -> None:
    """Raises BadInput if `directory` has any file other than those written before a run's first checkpoint."""
    if (
        any(path.name not in (LOCK_FILE, LEASE_FILE, CHECKPOINT, DEMONSTRATIONS) for path in directory.glob("*"))
        or (directory / CHECKPOINT).is_file()
    ):
        raise BadInput(f"{directory} exists, but has no {STATE} to resume from. Choose another --run_name.")


@contextlib.contextmanager
def lock_run(directory: Path, timeout: float = 1) -> Iterator[None]:
    """Holds an exclusive lock, which is released if the process dies: at once with flock, else after LEASE_SECONDS."""
    try:
        lock = _acquire_lock(directory, timeout)
    except filelock.Timeout:
        raise BadInput(f"Another process is training {directory}. Stop it first, or start another run.") from None
    except OSError as error:
        raise BadInput(f"Cannot lock {directory}: {error.strerror}. Copy the run to a writable directory.") from None
    try:
        yield
    finally:
        lock.release()
        _lost_leases.discard(directory.resolve())


def is_locked(directory: Path) -> bool:
    """Holds the lock for far less than the second that a starting run waits for it, and creates no lock file."""
    lock_path, lease_path = directory / LOCK_FILE, directory / LEASE_FILE
    try:
        if lease_path.exists():
            return time.time() - lease_path.stat().st_mtime < LEASE_SECONDS
        if lock_path.exists():
            with filelock.FileLock(lock_path, timeout=0.05, fallback_to_soft=False):
                pass
    except OSError as error:
        return isinstance(error, filelock.Timeout)
    return False


def verify_lock_held(directory: Path) -> None:
    """A process that was suspended past its lease must not overwrite the checkpoint of its successor."""
    if _lost_leases and directory.resolve() in _lost_leases:
        raise RunFailed(f"The lease on {directory} was lost, so another process may be training it. Nothing was saved.")


def _acquire_lock(directory: Path, timeout: float) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(directory / LOCK_FILE, fallback_to_soft=False)
    try:
        lock.acquire(timeout=timeout)
    except OSError as error:
        if error.errno not in FLOCK_UNSUPPORTED_ERRNOS:
            raise
        # filelock's default fallback never expires if its holder died on another host. A lease does.
        lock = filelock.SoftFileLease(
            directory / LEASE_FILE,
            lease_duration=LEASE_SECONDS,
            on_compromise=lambda compromise: _lost_leases.add(directory.resolve()),
        )
        lock.acquire(timeout=LEASE_SECONDS + timeout)
    return lock
