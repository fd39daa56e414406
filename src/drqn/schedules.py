"""Hyperparameters and intervals as functions of the step counter alone, so that they are exact across a resume."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Schedule = Callable[[int], float]


def count_elapsed_intervals(previous_steps: int, steps: int, interval: int, start: int = 0) -> int:
    """How many of start + interval, start + 2 * interval, ... lie in (previous_steps, steps]."""
    return max(0, steps - start) // interval - max(0, previous_steps - start) // interval


@dataclasses.dataclass(frozen=True)
class PiecewiseLinearSchedule:
    """Interpolates between (step, value) points, and is constant outside them. One point is a constant."""

    points: tuple[tuple[int, float], ...]

    def __call__(self, steps: int) -> float:
        start, start_value = self.points[0]
        for end, end_value in self.points:
            if steps < end:
                fraction = (steps - start) / (end - start) if end > start else 0.0
                return start_value + fraction * (end_value - start_value)
            start, start_value = end, end_value
        return start_value

    @property
    def maximum(self) -> float:
        return max(value for _, value in self.points)


@dataclasses.dataclass(frozen=True)
class StepDecaySchedule:
    """Multiplies the value by `factor` at each multiple of `interval` after `start`, down to `minimum`."""

    initial_value: float
    factor: float
    start: int
    interval: int
    minimum: float

    def __call__(self, steps: int) -> float:
        decay_count = max(0, count_elapsed_intervals(self.start, steps, self.interval))
        return max(min(self.initial_value, self.minimum), self.initial_value * self.factor**decay_count)


class Hyperparameters(NamedTuple):
    """The scheduled values of an update: floats in Python, scalar tensors in a compiled function."""

    learning_rate: Any
    discount: Any
    n_step: Any = 1
    action_gap: Any = 0.0

    def to_array(self) -> np.ndarray:
        """A compiled function takes them as one tensor, so that a new value causes no retracing."""
        return np.array(self, np.float32)


@dataclasses.dataclass(frozen=True)
class Schedules:
    learning_rate: Schedule
    epsilon: Schedule
    discount: PiecewiseLinearSchedule
    n_step: PiecewiseLinearSchedule
    action_gap: PiecewiseLinearSchedule
    update_interval: int
    warm_up_steps: int
    target_update_interval: int | None  # None without a target network.

    def get_hyperparameters(self, steps: int) -> Hyperparameters:
        n_step = round(self.n_step(steps))
        return Hyperparameters(self.learning_rate(steps), self.discount(steps), n_step, self.action_gap(steps))

    def list_varying_names(self) -> list[str]:
        """Returns the names of the discount, n_step and action gap that are not constant."""
        return [name for name in ("discount", "n_step", "action_gap") if len(getattr(self, name).points) > 1]

    def count_updates(self, previous_steps: int, steps: int) -> int:
        return count_elapsed_intervals(previous_steps, steps, self.update_interval, self.warm_up_steps)

    def count_target_updates(self, previous_steps: int, steps: int) -> int:
        interval = self.target_update_interval
        return count_elapsed_intervals(previous_steps, steps, interval) if interval else 0
