"""Reads and writes state.npz. It lists the replay chunks, so replacing it commits a checkpoint atomically."""

import dataclasses
import functools
import io
import json
import time
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drqn.config.loading import Values, parse_saved_values
from drqn.config.settings import FREE, LOCAL, NETWORK, RUN
from drqn.specs import EnvSpec
from drqn.storage import files
from drqn.storage.migrations import migrate_checkpoint_header
from drqn.storage.replay_chunks import RECOVERY_HINT, Chunk
from drqn.storage.run_directories import CHECKPOINT, STATE
from drqn.storage.weight_migration import migrate_learner_state

HEADER_FILE = "state.json"
ARRAY_REFERENCE_KEY = "array"  # In the header, {"array": NAME} refers to the archive member NAME.npy.


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    settings: Values
    spec: EnvSpec
    agent: dict[str, Any]  # A nested dict of arrays and JSON values.
    logs: dict[str, Any]
    chunks: list[Chunk]
    demonstrations_digest: str | None = None  # SHA-256 of the run's demonstrations file.
    format_version: int = files.FORMAT_VERSION  # The version of the file before migration.

    def get_agent_state(self, learner_keys: Mapping[str, Iterable[str]]) -> dict[str, Any]:
        """Returns `agent` in the current format. `learner_keys` lists the learner's variable keys by group."""
        if self.format_version == 1:
            return self.agent | {"learner": migrate_learner_state(self.agent["learner"], learner_keys)}
        return self.agent


def write_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    arrays: dict[str, Any] = {}

    def extract_array(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = array
        return {ARRAY_REFERENCE_KEY: name}

    header = json.dumps(
        {
            "save_time": time.time(),
            "settings": checkpoint.settings,
            "spec": checkpoint.spec.to_json(),
            "agent": checkpoint.agent,
            "logs": checkpoint.logs,
            "chunks": [[chunk.start, chunk.end, chunk.crc32, chunk.columns] for chunk in checkpoint.chunks],
            "demonstrations_digest": checkpoint.demonstrations_digest,
            "format_version": checkpoint.format_version,
        },
        default=extract_array,
    )
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(HEADER_FILE, header)
    files.write_atomically(run_directory / STATE, buffer.getbuffer())


def report_state_errors(run_directory: Path) -> Any:
    return files.report_read_errors(run_directory / STATE, "a checkpoint", RECOVERY_HINT)


def read_checkpoint(run_directory: Path) -> Checkpoint:
    with report_state_errors(run_directory), zipfile.ZipFile(run_directory / STATE) as archive:
        files.verify_archive(archive)
        files.validate_version(json.loads(archive.read(HEADER_FILE)))
        header = json.loads(archive.read(HEADER_FILE), object_hook=functools.partial(_resolve_array_reference, archive))
        format_version, header = header["format_version"], migrate_checkpoint_header(header)
        return Checkpoint(
            parse_saved_values(header["settings"], NETWORK, RUN, FREE, LOCAL),
            EnvSpec.from_json(header["spec"]),
            header["agent"],
            header["logs"],
            [Chunk(int(start), int(end), int(crc32), tuple(names)) for start, end, crc32, names in header["chunks"]],
            header.get("demonstrations_digest"),
            format_version,
        )


def read_save_order(run_directory: Path) -> tuple[float, bool]:
    """Returns a sort key that is independent of mtimes: the save time, and whether it was saved in this directory."""
    with report_state_errors(run_directory), zipfile.ZipFile(run_directory / STATE) as archive:
        header = json.loads(archive.read(HEADER_FILE))
        # The archive's timestamp is in local time, with a resolution of two seconds.
        save_time = header.get("save_time") or time.mktime((*archive.getinfo(HEADER_FILE).date_time, 0, 0, -1))
        return float(save_time), header["logs"]["run"] == str(run_directory.resolve())


def verify_chunks(run_directory: Path, checkpoint: Checkpoint) -> None:
    for chunk in checkpoint.chunks:
        chunk.read(run_directory / CHECKPOINT)


def read_saved_steps(run_directory: Path) -> int:
    return read_checkpoint(run_directory).agent["steps"]


def _resolve_array_reference(archive: zipfile.ZipFile, value: dict[str, Any]) -> Any:
    return (
        np.load(archive.open(f"{value[ARRAY_REFERENCE_KEY]}.npy")) if value.keys() == {ARRAY_REFERENCE_KEY} else value
    )
