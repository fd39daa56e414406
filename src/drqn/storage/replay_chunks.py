"""Saves the replay buffer incrementally, as immutable compressed chunks of consecutive timesteps."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard

from drqn.replay.buffer import ReplayBuffer
from drqn.storage import files

CHUNK_BYTES = 16_000_000
RECOVERY_HINT = "Restore the file from a backup, or start a new run from the saved weights with --net_path."


class Chunk(NamedTuple):
    start: int
    end: int
    crc32: int
    columns: tuple[str, ...]  # Column names, in stored order.

    @property
    def file_name(self) -> str:
        # Includes the checksum, so that different data never overwrites a chunk that a checkpoint references.
        return f"replay-{self.start:012}-{self.crc32:08x}.zst"

    def read(self, directory: Path) -> bytes:
        path = directory / self.file_name
        with files.report_read_errors(path, "a replay chunk", RECOVERY_HINT):
            data = path.read_bytes()
            if zlib.crc32(data) != self.crc32:
                raise ValueError("checksum mismatch")
        return data


class ReplayChunks:
    def __init__(self, directory: Path, replay: ReplayBuffer) -> None:
        self.chunks: list[Chunk] = []
        self._directory = directory
        self._replay = replay
        self._chunk_length = max(1, CHUNK_BYTES // replay.bytes_per_vector_step)
        self._saved_end = 0

    def write_if_full(self) -> None:
        """Call after each vector step, so that a checkpoint has at most one chunk to write."""
        if min(self._replay.end - self._saved_end, self._replay.capacity) >= self._chunk_length:
            self.write()

    def write(self) -> None:
        start, end = max(self._saved_end, self._replay.start), self._replay.end
        if start == end:
            return
        columns = self._replay.read(start, end)
        data = zstandard.compress(b"".join(column.data for column in columns.values()), level=1)
        new_chunk = Chunk(start, end, zlib.crc32(data), tuple(columns))
        files.write_atomically(self._directory / new_chunk.file_name, data)
        self.chunks = [*(chunk for chunk in self.chunks if chunk.end > self._replay.start), new_chunk]
        self._saved_end = end

    def load(self, chunks: Iterable[Chunk]) -> None:
        self.chunks = list(chunks)
        empty_columns = self._replay.read(0, 0)
        for chunk in self.chunks:
            data, columns = memoryview(zstandard.decompress(chunk.read(self._directory))), {}
            for name in chunk.columns:
                empty_column = empty_columns[name]
                shape = (chunk.end - chunk.start, *empty_column.shape[1:])
                columns[name] = np.ndarray(shape, empty_column.dtype, data)
                data = data[columns[name].nbytes :]
            self._replay.write(chunk.start, columns)
        self._saved_end = self._replay.end

    def remove_unreferenced_files(self) -> None:
        """Deletes the chunk files that are not in `chunks`. Call only after a checkpoint has stored that list."""
        referenced_names = {chunk.file_name for chunk in self.chunks}
        for path in self._directory.glob("replay-*"):
            if path.name not in referenced_names:
                path.unlink()
