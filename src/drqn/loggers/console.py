"""Shows training progress on the console."""

from drqn.loggers.base import Metrics, select_scalars
from drqn.runtime.console import Progress

COLUMNS = {name: f"progress/{name}" for name in ("updates", "epsilon", "score")}


class ConsoleLogger:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def write(self, step: int, metrics: Metrics) -> None:
        if values := {name: float(value) for name, value in select_scalars(metrics, COLUMNS).items()}:
            self._progress.update(step, int(values["updates"]), values["epsilon"], values.get("score"))
