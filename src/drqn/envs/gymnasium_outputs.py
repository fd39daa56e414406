"""Validates the return values of a Gymnasium environment's `reset` and `step`."""

import math
import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from drqn.errors import BadInput

OLD_API_FIX = (
    "That is the old gym API: reset(self, *, seed=None, options=None) must return (observation, info), and step must "
    "return (observation, reward, terminated, truncated, info). Update it, or wrap it in shimmy.GymV21CompatibilityV0."
)
# The errors that the old API causes in Gymnasium's own wrappers.
OLD_API_ERRORS = re.compile(r"unexpected keyword argument '(seed|options)'|expected 5, got 4")


class RawStep(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[Any, Any]


def parse_reset(result: Any) -> RawStep:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise BadInput(f"reset returned a {type(result).__name__} without an info dictionary. {OLD_API_FIX}")
    return RawStep(result[0], 0.0, False, False, result[1] or {})


def parse_step(result: Any) -> RawStep:
    if not isinstance(result, tuple | list):
        raise BadInput(f"step must return a tuple of 5 values, not {result!r:.80}.")
    if len(result) != 5:
        raise BadInput(f"step returned {len(result)} values instead of 5.{f' {OLD_API_FIX}' * (len(result) == 4)}")
    observation, reward, terminated, truncated, info = result
    if not math.isfinite(reward := _to_scalar("reward", reward)):
        raise BadInput(f"step returned the reward {reward}, which is not finite.")
    terminated, truncated = _to_scalar("terminated", terminated), _to_scalar("truncated", truncated)
    return RawStep(observation, reward, bool(terminated), bool(truncated), info if isinstance(info, Mapping) else {})


def select_numeric_values(info: Mapping[Any, Any]) -> dict[str, float]:
    """The finite numbers and booleans of `info`, including those in arrays of one element.

    Keys become CSV headings, so characters that could be taken for a delimiter are replaced.
    """
    values = {}
    for key, value in info.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, numbers.Real) and math.isfinite(value):
            values[re.sub(r"[^\w./-]", "_", str(key))] = float(value)
    return values


def _to_scalar(name: str, value: Any) -> float:
    if isinstance(value, float | int):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise BadInput(f"step must return one number as {name}, not {value!r:.80}.")
    return float(array.item())
