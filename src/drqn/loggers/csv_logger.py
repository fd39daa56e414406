"""The CSV logs of a run."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from drqn.errors import BadInput
from drqn.loggers.base import EVALUATION_KEY, SUMMARY_KEY, Metrics, select_scalars
from drqn.runtime.console import print_message
from drqn.storage import csv_log, logs

MAX_COLUMNS = 64  # An `info` with ever new keys would otherwise rewrite the file after each episode.


class CsvLogger:
    """Appends a row whenever the metric `trigger` is written. `columns` maps headings to metrics, after `steps`.
    A metric GROUP/NAME that starts with one of `optional_prefixes` gets a column NAME when it first occurs.

    The file is open only during a write, so it can be read, copied or deleted while the run trains.
    """

    def __init__(
        self, path: Path, trigger: str, columns: Mapping[str, str], optional_prefixes: tuple[str, ...] = ()
    ) -> None:
        self._path = path
        self._trigger = trigger
        self._columns = dict(columns)
        self._optional_prefixes = optional_prefixes
        self._unwritten_rows: list[csv_log.Row] = []

    def write(self, step: int, metrics: Metrics) -> None:
        if self._trigger not in metrics:
            return
        for name in metrics:
            if name.startswith(self._optional_prefixes) and len(self._columns) < MAX_COLUMNS:
                self._columns[name.partition("/")[2]] = name
        self._unwritten_rows.append({"steps": step} | select_scalars(metrics, self._columns))
        try:
            csv_log.merge_pending_rows(self._path)
            self._flush(self._path)
        except (PermissionError, BadInput) as error:  # On Windows, a spreadsheet locks the file that it has open.
            pending_path = csv_log.get_pending_path(self._path)
            if not pending_path.exists():
                print_message(
                    f"Cannot append to {self._path.name} ({error}). Its rows go to {pending_path}, "
                    "and are merged when it is writable again, or by the next --restore."
                )
            with contextlib.suppress(PermissionError, BadInput):
                self._flush(pending_path)

    def _flush(self, path: Path) -> None:
        csv_log.append_rows(path, ("steps", *self._columns), self._unwritten_rows)
        self._unwritten_rows = []


def get_summary_columns(learner_metric_names: Sequence[str], diagnostic_names: Sequence[str] = ()) -> dict[str, str]:
    names = ("seconds", "epsilon", "learning_rate", "average_reward", *learner_metric_names)
    names += ("ep_num_game", "ep_mean_reward", "ep_min_reward", "ep_max_reward", "ep_mean_length")
    return {name: name for name in (*names, "steps_per_second", *diagnostic_names)}


def create_csv_loggers(run_directory: Path, summary_columns: Mapping[str, str]) -> list[CsvLogger]:
    episode_columns = {"seconds": "seconds"} | {name: f"episode/{name}" for name in ("score", "length", "truncated")}
    evaluation_columns = {"seconds": "seconds", "score": "eval/score", "held_out_q": "eval/held_out_q"}
    return [
        CsvLogger(run_directory / "games.csv", "episode/score", episode_columns, ("episode/info/", "episode/state")),
        CsvLogger(run_directory / "summaries.csv", SUMMARY_KEY, summary_columns),
        CsvLogger(run_directory / "evaluations.csv", EVALUATION_KEY, evaluation_columns, ("eval/info/", "eval/state/")),
        CsvLogger(run_directory / logs.CHECKPOINT_TABLE, "checkpoint/seconds", {"seconds": "checkpoint/seconds"}),
    ]
