"""Streams recorded timesteps to a demonstration file, in constant memory."""

import collections
import contextlib
import itertools
import json
import math
import os
import secrets
import tempfile
import threading
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from drqn.envs.options import EnvOptions
from drqn.errors import BadInput, RunFailed
from drqn.specs import Arrays, EnvSpec
from drqn.storage import files
from drqn.storage.demonstration_file import HEADER_FILE, build_header, get_array_specs

BUFFER_BYTES = 2**18  # Per environment and array.
MAX_HEADER_BYTES = 2**10  # Upper bound on the total size of the archive's .npy headers.

BufferKey = tuple[int, str]  # Environment index and array name.


def validate_output_path(path: Path) -> None:
    if path.suffix.lower() not in (".npz", ""):
        raise BadInput(f"--output={path} must end in .npz: a recording is a NumPy archive. For a video, use --video.")


class DemonstrationWriter:
    """Environments are interleaved in time but contiguous in the archive, so timesteps go to a spool file first.

    `error` is set when no more timesteps can be recorded. `close` saves the recording, then raises RunFailed.
    """

    def __init__(self, path: Path, options: EnvOptions, spec: EnvSpec) -> None:
        self.timestep_count = 0
        self.error: str | None = None
        self._path = path
        self._header = json.dumps(build_header(options, spec), indent=1)
        self._array_specs = get_array_specs(spec)
        timestep_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._array_specs.values())
        self._max_timesteps = (files.MAX_UNPACKED_BYTES - len(self._header) - MAX_HEADER_BYTES) // timestep_bytes
        self._buffers: dict[BufferKey, bytearray] = collections.defaultdict(bytearray)
        self._chunks: dict[BufferKey, list[tuple[int, int]]] = collections.defaultdict(list)  # Offset and size.
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Not in the system's temporary directory, which may be in RAM. Unbuffered, so that errors are immediate.
            self._spool = tempfile.TemporaryFile(dir=path.parent, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise RunFailed(f"Cannot write to {path.parent}: {error.strerror}. Choose another --output.") from None

    def append(self, env_index: int, timestep: Arrays) -> None:
        with self._lock:
            if self.timestep_count >= self._max_timesteps and not self.error:
                self.error = (
                    f"Recording stopped at the limit of {files.MAX_UNPACKED_BYTES / 1e9:g} GB uncompressed that "
                    "training can read. Lower --episodes or --max_steps."
                )
            if self.error:
                return
            self.timestep_count += 1
            for name, (_, dtype) in self._array_specs.items():
                self._buffers[env_index, name] += np.asarray(timestep[name], dtype).tobytes()
            try:
                for name in self._array_specs:
                    if len(self._buffers[env_index, name]) >= BUFFER_BYTES:
                        self._flush_buffer((env_index, name))
            except OSError as error:
                self.error = f"Recording stopped: cannot write to {self._path.parent}: {error.strerror}."

    def _flush_buffer(self, key: BufferKey) -> None:
        offset, chunk = self._spool.tell(), zlib.compress(self._buffers[key], 1)
        written_bytes = 0
        while written_bytes < len(chunk):  # A raw write can be partial.
            written_bytes += self._spool.write(chunk[written_bytes:])
        self._chunks[key].append((offset, len(chunk)))
        self._buffers[key].clear()

    def close(self) -> None:
        with self._spool:
            if not self.timestep_count:
                return
            temporary_path = self._path.with_name(f"recording-{secrets.token_hex(8)}{files.TEMPORARY_SUFFIX}")
            try:
                with temporary_path.open("xb") as file:
                    self._write_archive(file)
                    file.flush()
                    os.fsync(file.fileno())
                saved_path = _rename_without_replacing(temporary_path, self._path)
            except OSError as error:
                raise RunFailed(f"Could not write {self._path}: {error.strerror}. Free some disk space.") from None
            finally:
                temporary_path.unlink(missing_ok=True)
        errors = [self.error] if self.error else []
        if saved_path != self._path:
            errors.append(f"--output={self._path} was created by another process during recording, and is unchanged.")
        if errors:
            raise RunFailed(f"{' '.join(errors)} The {self.timestep_count:,} recorded steps are in {saved_path}.")

    def _write_archive(self, file: BinaryIO) -> None:
        env_indices = sorted({env_index for env_index, _ in self._buffers})
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, (shape, dtype) in self._array_specs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = {"descr": dtype.str, "fortran_order": False, "shape": (self.timestep_count, *shape)}
                    np.lib.format.write_array_header_1_0(member, header)
                    for env_index in env_indices:
                        for offset, size in self._chunks[env_index, name]:
                            self._spool.seek(offset)
                            member.write(zlib.decompress(self._spool.read(size)))
                        member.write(self._buffers[env_index, name])
            archive.writestr(HEADER_FILE, self._header)


def _rename_without_replacing(source: Path, path: Path) -> Path:
    """Moves `source` to `path` or, if that exists, to the first unused NAME-2, NAME-3, ..."""
    for suffix_number in itertools.count(1):
        candidate = path if suffix_number == 1 else path.with_stem(f"{path.stem}-{suffix_number}")
        with contextlib.suppress(FileExistsError):
            candidate.touch(exist_ok=False)  # Exclusive creation; unlike a hard link, it works on FAT too.
            break
    return source.replace(candidate)
