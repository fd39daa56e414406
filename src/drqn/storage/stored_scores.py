"""The results of `drqn evaluate`: one JSON file per model and protocol, in a run's `scores` directory.

Training never touches that directory and no file is updated in place, so it needs no lock.
"""

import dataclasses
import hashlib
import json
import math
import statistics
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from drqn.storage import files
from drqn.storage.keras_archive import WEIGHTS
from drqn.storage.model_file import HEADER, report_model_errors

SCORES_DIRECTORY = "scores"


class ModelId(NamedTuple):
    steps: int
    weights_crc32: int


@dataclasses.dataclass(frozen=True)
class StoredScore:
    model_steps: int
    model_weights_crc32: int
    protocol: dict[str, Any]  # Every setting that the scores depend on, by name.
    overridden_settings: list[str]  # Those that the command set. The others are the model's.
    scores: list[float]
    truncated: int
    human_normalized: float | None
    save_time: float  # Seconds since the Unix epoch.

    @property
    def model_id(self) -> ModelId:
        return ModelId(self.model_steps, self.model_weights_crc32)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)


def read_model_id(path: Path) -> ModelId:
    """Reads the archive's index and header, but not the weights."""
    with report_model_errors(path), zipfile.ZipFile(path) as archive:
        return ModelId(int(json.loads(archive.read(HEADER))["steps"]), archive.getinfo(WEIGHTS).CRC)


def write_score(run_directory: Path, score: StoredScore) -> Path:
    identity = json.dumps([score.model_weights_crc32, score.protocol], sort_keys=True)
    name = f"{score.model_steps:09}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.json"
    path = run_directory / SCORES_DIRECTORY / name
    path.parent.mkdir(exist_ok=True)
    content = {"format_version": files.FORMAT_VERSION, "mean": score.mean} | dataclasses.asdict(score)
    files.write_atomically(path, json.dumps(content, indent=1).encode() + b"\n")
    return path


def read_scores(run_directory: Path) -> list[StoredScore]:
    """Returns the newest first."""
    scores = map(_read_score, (run_directory / SCORES_DIRECTORY).glob("[0-9]*.json"))
    return sorted(scores, key=lambda score: -score.save_time)


def _read_score(path: Path) -> StoredScore:
    with files.report_read_errors(path, "a result of drqn evaluate", "Delete it, and evaluate the run again."):
        content = json.loads(path.read_bytes())
        files.validate_version(content)
        normalized = content["human_normalized"]
        score = StoredScore(
            int(content["model_steps"]),
            int(content["model_weights_crc32"]),
            dict(content["protocol"]),
            list(map(str, content["overridden_settings"])),
            list(map(float, content["scores"])),
            int(content["truncated"]),
            None if normalized is None else float(normalized),
            float(content["save_time"]),
        )
        if not math.isfinite(score.mean):
            raise ValueError("a score is not finite")
        return score
