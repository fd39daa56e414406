"""Loads the settings, logs and stored scores of runs."""

import contextlib
import dataclasses
import json
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drqn.digests import compute_digest
from drqn.errors import BadInput
from drqn.reports.logs import list_columns, read_log
from drqn.reports.metrics import SCORE, Metric
from drqn.scores import RECENT_EPISODE_COUNT, compute_mean_score, matches_standard_cap
from drqn.storage.files import report_read_errors
from drqn.storage.migrations import migrate_version_1_settings
from drqn.storage.run_directories import DEMONSTRATIONS, MODEL, NAME, SETTINGS_FILE
from drqn.storage.run_search import PATH_HINT, find_runs
from drqn.storage.stored_scores import StoredScore, read_model_id, read_scores

LOG_COLUMNS = ("steps", "seconds", "score")
TERMINATION_COLUMNS = ("length", "truncated")
INFO_PREFIX = "info/"
STEPS_COLUMN, SECONDS_COLUMN, SCORE_COLUMN = range(3)
REPAIR_HINT = "Repair the file, or exclude this run."


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    name: str
    directory: Path
    settings: dict[str, Any]
    episodes: np.ndarray  # [episodes, LOG_COLUMNS]
    evaluations: np.ndarray  # [evaluations, LOG_COLUMNS]
    steps: float  # The maximum over all logs, as is `seconds`.
    seconds: float
    has_standard_cap: bool  # Whether every episode in `final_score` matches the standard Atari frame cap.
    log_starts: frozenset[tuple[int, float, float]]  # The index, first step and first time of each non-empty log.
    final_info: dict[str, float]  # The mean of each `info` column over the episodes of `final_score`.
    metric_log: np.ndarray  # [rows, LOG_COLUMNS], with the report's metric as the score.
    final_metric: float | None
    stored_score: StoredScore | None  # The newest result of `drqn evaluate` for the latest model.
    has_outdated_score: bool  # Whether only earlier models were evaluated.

    @property
    def final_score(self) -> float | None:
        return compute_mean_score(self.episodes[-RECENT_EPISODE_COUNT:, SCORE_COLUMN].tolist())

    def is_duplicate_of(self, other: "Run") -> bool:
        """A copied run keeps its seed and first wall-clock times, even if either run was resumed afterward."""
        seed = self.settings.get("seed")
        if seed is None or seed != other.settings.get("seed"):
            return False
        return bool(self.log_starts & other.log_starts) or not (self.log_starts and other.log_starts)


def read_runs(paths: Sequence[Path], metric: Metric = SCORE) -> list[Run]:
    """Loads the runs at any depth under `paths`. A name that is not unique is qualified with its path."""
    runs = [read_run(directory, metric) for directory in find_runs(paths)]
    name_counts = Counter(run.name for run in runs)
    return [
        run if name_counts[run.name] == 1 else dataclasses.replace(run, name=_format_qualified_name(run))
        for run in runs
    ]


def read_run(directory: Path, metric: Metric = SCORE) -> Run:
    with report_read_errors(directory / SETTINGS_FILE, "JSON", REPAIR_HINT):
        settings = json.loads((directory / SETTINGS_FILE).read_bytes())
        if not isinstance(settings, dict) or not isinstance(settings.get("env_name"), str):
            raise BadInput(f"The file has no env_name, so it is not the settings file of a run. {PATH_HINT}")
        if "value_mean_transformed" not in settings:  # Saved since format version 2.
            settings = migrate_version_1_settings(settings)
        frame_skip, max_steps = (max(1, int(settings.get(name, 1))) for name in ("frame_skip", "max_steps"))
    episodes, terminations, final_info = _read_episodes(directory / "games.csv")
    # If the length and truncated columns are missing, assume that the episode reached max_steps.
    terminations = np.where(np.isfinite(terminations), terminations, (max_steps, True))[-RECENT_EPISODE_COUNT:]
    has_standard_cap = all(
        matches_standard_cap(length, bool(truncated), frame_skip) for length, truncated in terminations
    )
    evaluations = read_log(directory / "evaluations.csv", LOG_COLUMNS)
    summaries = read_log(directory / "summaries.csv", LOG_COLUMNS[:SCORE_COLUMN])
    logs = (episodes, evaluations, summaries)
    steps, seconds = np.concatenate([log[:, :SCORE_COLUMN] for log in logs]).max(axis=0, initial=0)
    name = directory.resolve().name
    with contextlib.suppress(OSError):
        name = (directory / NAME).read_text("utf-8", "replace")
    demonstrations_digest = _compute_demonstrations_digest(directory / DEMONSTRATIONS)
    settings["demonstrations"] = demonstrations_digest or "demonstrations" in settings
    log_starts = frozenset(
        (index, log[0, STEPS_COLUMN], log[:, SECONDS_COLUMN].min()) for index, log in enumerate(logs) if len(log)
    )
    metric_log = episodes if metric == SCORE else metric.read_values(directory)
    stored_scores = read_scores(directory)
    stored_score = _select_current_score(stored_scores, directory / MODEL, steps) if stored_scores else None
    return Run(
        *(name, directory, settings, episodes, evaluations, steps, seconds, has_standard_cap, log_starts, final_info),
        metric_log=metric_log,
        final_metric=compute_mean_score(metric_log[-metric.window_size :, SCORE_COLUMN].tolist()),
        stored_score=stored_score,
        has_outdated_score=bool(stored_scores) and not stored_score,
    )


def _select_current_score(scores: Sequence[StoredScore], model_path: Path, logged_steps: float) -> StoredScore | None:
    if not model_path.exists():  # Logs may be copied without models. They show whether training went further.
        latest_steps = max(logged_steps, *(score.model_steps for score in scores))
        return next((score for score in scores if score.model_steps == latest_steps), None)
    try:
        model_id = read_model_id(model_path)
    except BadInput:
        return None
    return next((score for score in scores if score.model_id == model_id), None)


def _read_episodes(path: Path) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """Returns LOG_COLUMNS, TERMINATION_COLUMNS, and the recent mean of each `info` column that has a value."""
    keys = [column for column in list_columns(path) if column.startswith(INFO_PREFIX)]
    log = read_log(path, LOG_COLUMNS, (*TERMINATION_COLUMNS, *keys))
    episodes, terminations, info = np.hsplit(log, np.cumsum([len(LOG_COLUMNS), len(TERMINATION_COLUMNS)]))
    recent = {
        key: values[np.isfinite(values)] for key, values in zip(keys, info[-RECENT_EPISODE_COUNT:].T, strict=True)
    }
    return episodes, terminations, {key: float(values.mean()) for key, values in recent.items() if len(values)}


def _compute_demonstrations_digest(path: Path) -> str | None:
    """Hashes the CRCs in the ZIP central directory, so that no array is read. Returns None for a missing file."""
    if not path.exists():
        return None
    with report_read_errors(path, "a demonstration file", REPAIR_HINT), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        return compute_digest({member.filename: member.CRC for member in members if ".npy" in member.filename})


def _format_qualified_name(run: Run) -> str:
    return str(run.directory) if run.directory.name == run.name else f"{run.name} ({run.directory})"
