"""Atomic file writes, integrity checks of archives, and validation of output paths."""

import contextlib
import errno
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from drqn.errors import BadInput
from drqn.runtime.paths import find_nearest_existing

FORMAT_VERSION = 2
TEMPORARY_SUFFIX = ".partial"
MAX_UNPACKED_BYTES = 8 * 10**9
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3000  # Below PATH_MAX, to allow for the paths created under a directory.


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    temporary_path = path.with_name(path.name + TEMPORARY_SUFFIX)
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows and some network drives cannot fsync a directory.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def report_read_errors(path: Path, file_type: str, hint: str) -> Iterator[None]:
    """Converts any exception raised while reading `path` to BadInput. `hint` tells the user how to fix it."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except Exception as error:  # The zip, tar, NumPy and HDF5 readers raise many exception types on corrupt input.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL: corrupt offset.
            raise BadInput(f"{path!s:.300} cannot be read: {error.strerror}. {hint}") from None
        reason = f"{error!s:.150}".partition("\n")[0]
        raise BadInput(f"{path} is damaged, truncated or not {file_type} ({reason}). {hint}") from None


def compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify_archive(archive: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise BadInput(f"Its uncompressed size exceeds the limit of {MAX_UNPACKED_BYTES // 10**9} GB. Check the path.")
    if corrupt_member := archive.testzip():
        raise ValueError(f"checksum mismatch in {corrupt_member}")


def validate_version(header: dict[str, Any]) -> None:
    if header["format_version"] > FORMAT_VERSION:
        raise BadInput(
            f"It has format version {header['format_version']}, but this release supports up to {FORMAT_VERSION}. "
            "Upgrade drqn to open it."
        )


def validate_creatable(directory: Path, flag: str) -> None:
    """Raises BadInput unless files can be created in `directory`, which need not exist. Creates no lasting file."""
    try:
        directory = directory.absolute()
        _validate_path_length(directory, flag)
        tempfile.TemporaryFile(dir=find_nearest_existing(directory)).close()
    except OSError as error:
        raise BadInput(f"Cannot write to {directory!s:.300}: {error.strerror}. Choose another --{flag}.") from None


def validate_writable(path: Path, flag: str) -> None:
    validate_creatable(path.parent, flag)
    _validate_path_length(path, flag)
    if os.path.lexists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):  # noqa: PTH113
        raise BadInput(f"{path} exists and is not a writable file. Choose another --{flag}.")


def _validate_path_length(path: Path, flag: str) -> None:
    encoded_path = os.fsencode(path)
    if len(encoded_path) > MAX_PATH_BYTES or max(map(len, encoded_path.split(os.sep.encode()))) > MAX_NAME_BYTES:
        raise BadInput(
            f"--{flag} is too long: the limits are {MAX_NAME_BYTES} bytes per path component and {MAX_PATH_BYTES} "
            "bytes in total. Use a shorter path."
        )
