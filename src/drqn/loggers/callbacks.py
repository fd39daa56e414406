"""Passes summaries and evaluations to the user's functions and loggers."""

from collections.abc import Callable, Mapping

import numpy as np

from drqn.loggers.base import Logger, Metrics, select_curve_scalars, select_scalars


class CallbackLogger:
    """Calls `callback` whenever the metric `trigger` is written. `get_columns` maps a row's keys to metrics."""

    def __init__(
        self, callback: Callable[..., object], trigger: str, get_columns: Callable[[Metrics], Mapping[str, str]]
    ) -> None:
        self.is_stop_requested = False
        self._callback = callback
        self._trigger = trigger
        self._get_columns = get_columns

    def write(self, step: int, metrics: Metrics) -> None:
        if self._trigger in metrics:
            result = self._callback({"steps": step} | select_scalars(metrics, self._get_columns(metrics)))
            # Not any truthy value: a lambda that writes or plots returns one by accident.
            self.is_stop_requested = result is True or result is np.True_


class ScalarLogger:
    """Passes only the scalars of summaries and evaluations on to `logger`."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger

    def write(self, step: int, metrics: Metrics) -> None:
        if scalars := select_curve_scalars(metrics):
            self._logger.write(step, scalars)


def get_evaluation_columns(metrics: Metrics) -> dict[str, str]:
    return {name.removeprefix("eval/"): name for name in metrics if name == "seconds" or name.startswith("eval/")}
