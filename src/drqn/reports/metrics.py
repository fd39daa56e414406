"""Reads any logged column as a report's metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drqn.errors import BadInput, suggest_match
from drqn.reports.logs import list_columns, read_log
from drqn.reports.options import SCORE_METRIC
from drqn.scores import RECENT_EPISODE_COUNT
from drqn.storage.run_search import find_runs

EPISODES_FILE = "games.csv"
# The prefix of each file's metrics. Of two columns with one name, the later file's is used.
METRIC_PREFIXES = {"evaluations.csv": "eval/", "summaries.csv": "", EPISODES_FILE: ""}
NON_METRIC_COLUMNS = ("", "steps", "seconds", "state")


class Metric(NamedTuple):
    name: str = SCORE_METRIC
    file_name: str = EPISODES_FILE

    @property
    def window_size(self) -> int:
        """The number of rows in a final value and, by default, in a curve's moving average."""
        return RECENT_EPISODE_COUNT if self.file_name == EPISODES_FILE else 1

    @property
    def axis_label(self) -> str:
        return {SCORE_METRIC: "Score", "eval/score": "Evaluation score"}.get(self.name, self.name)

    def read_values(self, directory: Path) -> np.ndarray:
        """Returns [rows, 3]: steps, seconds and value, for the rows that have a finite value."""
        column = self.name.removeprefix(METRIC_PREFIXES[self.file_name])
        rows = read_log(directory / self.file_name, ("steps", "seconds"), (column,))
        return rows[np.isfinite(rows[:, -1])]


SCORE = Metric()


def find_metric(name: str, paths: Sequence[Path]) -> Metric:
    """Raises BadInput if no run under `paths` has logged `name`."""
    if (name := name.lower()) == SCORE_METRIC:
        return SCORE
    directories = find_runs(paths)
    file_names = {
        prefix + column: file_name
        for file_name, prefix in METRIC_PREFIXES.items()
        for directory in directories
        for column in list_columns(directory / file_name)
        if column not in NON_METRIC_COLUMNS
    }
    if name not in file_names:
        raise BadInput(
            f"No run has logged --metric={name:.80}.{suggest_match(name, file_names)} "
            f"The metrics are: {', '.join(sorted({SCORE_METRIC, *file_names})):.1500}."
        )
    return Metric(name, file_names[name])
