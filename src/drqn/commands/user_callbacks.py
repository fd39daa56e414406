"""The functions and loggers that a Python caller attaches to a training run."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from drqn.errors import BadInput

RowCallback = Callable[[dict[str, float]], bool | None]


@dataclasses.dataclass(frozen=True)
class UserCallbacks:
    on_summary: RowCallback | None = None
    on_evaluation: RowCallback | None = None
    loggers: Sequence[Any] = ()

    def __post_init__(self) -> None:
        for name in ("on_summary", "on_evaluation"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise BadInput(f"{name} must be a function that takes one dictionary.")
        if not isinstance(self.loggers, list | tuple) or not all(map(_is_logger, self.loggers)):
            raise BadInput("loggers must be a list of objects that have a method write(step, metrics).")


def _is_logger(logger: Any) -> bool:
    return callable(getattr(logger, "write", None)) and not isinstance(logger, type)
