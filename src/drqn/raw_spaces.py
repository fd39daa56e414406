"""Describes a Gymnasium environment's raw spaces as plain data, from which its adapters can be rebuilt."""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np

Encoding = Literal["image", "small_image", "grid", "one_hot", "flat", "dropped"]
FRAME_ENCODINGS = ("image", "grid", "small_image")  # A frame holds the leaves of the first of these that occurs.
MaskSource = Literal["observation", "info"]
ACTION_MASK_KEY = "action_mask"


class ObservationLeaf(NamedTuple):
    """One array of a possibly nested observation."""

    path: tuple[Any, ...]  # Dict keys and Tuple indices.
    encoding: Encoding
    shape: tuple[int, ...] = ()
    dtype: str = ""
    # Inclusive bounds: of each channel of a frame, or of each element that is one-hot.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    axes: tuple[int, ...] = ()  # Of a frame: the transposition that puts the height and the width first.

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(**_convert_lists(saved))

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes[:2])

    @property
    def value_counts(self) -> np.ndarray:
        return np.subtract(self.high, self.low).astype(np.int64) + 1

    @property
    def vector_size(self) -> int:
        if self.encoding == "one_hot":
            return int(self.value_counts.sum())
        return math.prod(self.shape) if self.encoding == "flat" else 0

    def get_value(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


RAM_LEAF = ObservationLeaf((), "flat", (128,), "uint8")  # Of an Atari game. Gymnasium's flat leaves are float32.


class RawActionSpace(NamedTuple):
    """An agent's discrete action is the row-major index into `value_counts`."""

    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...] = ()  # Of each element. Empty if actions are continuous.
    value_counts: tuple[int, ...] = ()

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(**_convert_lists(saved))


def _convert_lists(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()}
