"""The interface of every destination of metrics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Histogram(NamedTuple):
    values: np.ndarray


class FeatureMaps(NamedTuple):
    values: np.ndarray  # [height, width, channels]


# Names start with `episode/`, `eval/`, `checkpoint/` or `progress/`, except a summary's. Each logger selects its own.
Metrics = Mapping[str, float | str | Histogram | FeatureMaps]  # The only text is `episode/state`.
SUMMARY_KEY = "ep_num_game"  # Every summary has this metric, and no other write does.
EVALUATION_KEY = "eval/score"  # Likewise for an evaluation.
NON_CURVE_PREFIXES = ("episode/", "progress/", "checkpoint/")


class Logger(Protocol):
    def write(self, step: int, metrics: Metrics) -> None: ...


class MultiLogger:
    def __init__(self, loggers: Sequence[Logger]) -> None:
        self._loggers = loggers

    def write(self, step: int, metrics: Metrics) -> None:
        for logger in self._loggers:
            logger.write(step, metrics)


def select_scalars(metrics: Metrics, columns: Mapping[str, str]) -> dict[str, float | str]:
    """`columns` maps each result key to a metric's name. Absent metrics are omitted."""
    values = {column: metrics.get(name) for column, name in columns.items()}
    return {column: value for column, value in values.items() if value is not None and not isinstance(value, tuple)}


def select_curve_scalars(metrics: Metrics) -> dict[str, float]:
    """The scalars of a summary or an evaluation, which TensorBoard and trackers plot over the steps."""
    names = {name: name for name in metrics if name != "seconds" and not name.startswith(NON_CURVE_PREFIXES)}
    return {name: float(value) for name, value in select_scalars(metrics, names).items()}
