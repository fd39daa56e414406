"""Shapes and types that environments, the replay buffer and networks share. No TensorFlow."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from drqn.raw_spaces import RAM_LEAF, MaskSource, ObservationLeaf, RawActionSpace

MAX_VECTOR_SIZE = 100_000
MAX_ONE_HOT_VALUES = 16
MASKED_VALUE = -1e30  # Of a masked action. Finite, since its product with a probability of 0 must be 0.

Arrays = dict[str, np.ndarray]


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class SequenceSpec(NamedTuple):
    """The parts of a sampled sequence, in timesteps."""

    burn_in: int  # Without a loss: the older frames of a stack, or the core's burn-in.
    training_length: int
    bootstrap_steps: int  # They supply the rewards and values of the returns.


class FrameLayout(NamedTuple):
    height: int
    width: int
    channel_count: int = 1  # As stored, of one byte each.
    plane_count: int = 1  # As the encoder receives it.


class GridPlane(NamedTuple):
    """A binary input plane: whether `grid[..., channel] & bit_mask == value`."""

    channel: int
    bit_mask: int
    value: int


class TimeStep(NamedTuple):
    """One timestep of N environments. An episode's final observation has its own timestep; the next is `first`."""

    frame: np.ndarray  # uint8 [N, height, width], then the channels if there are several.
    reward: np.ndarray  # For learning: unclipped, with any bonus or cost.
    score: np.ndarray  # The environment's own reward.
    life_lost: np.ndarray
    discount: np.ndarray  # 0 where the return ends, else 1.
    first: np.ndarray
    last: np.ndarray
    truncated: np.ndarray  # A time limit ended the episode.
    vector: np.ndarray  # float32 [N, size]: the observation's non-image part.
    action_mask: np.ndarray  # bool [N, actions], with at least one allowed action; [N, 0] without masks.
    info: tuple[Mapping[str, float], ...]  # The numeric values of each Gymnasium environment's `info`.
    initial_state: tuple[str, ...] = ()  # The name of the Retro state from which each episode started.


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """An environment's observations and actions. Files store it under these field names."""

    frame_shape: tuple[int, ...]  # Height and width; (0, 0) without an image.
    action_names: tuple[str, ...]
    vector_size: int = 0
    action_bounds: tuple[tuple[float, float], ...] = ()  # Of each dimension, if actions are continuous.
    channel_count: int = 1  # Of a stored frame.
    grid_value_counts: tuple[int, ...] = ()  # Of each channel, if a frame holds categories instead of intensities.
    action_mask_source: MaskSource | None = None
    # Of a Gymnasium environment, except in format version 1. Atari's RGB and RAM observations also have leaves.
    observation_leaves: tuple[ObservationLeaf, ...] = ()
    raw_action_space: RawActionSpace | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        height, width = map(int, saved["frame_shape"])
        bounds = tuple((float(low), float(high)) for low, high in saved.get("action_bounds", ()))
        raw_action_space = saved.get("raw_action_space")
        return cls(
            frame_shape=(height, width),
            action_names=tuple(map(str, saved["action_names"])),
            vector_size=int(saved["vector_size"]),
            action_bounds=bounds,
            channel_count=int(saved.get("channel_count", 1)),
            grid_value_counts=tuple(map(int, saved.get("grid_value_counts", ()))),
            action_mask_source=saved.get("action_mask_source"),
            observation_leaves=tuple(map(ObservationLeaf.from_json, saved.get("observation_leaves", ()))),
            raw_action_space=RawActionSpace.from_json(raw_action_space) if raw_action_space else None,
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {
            "observation_leaves": [leaf._asdict() for leaf in self.observation_leaves],
            "raw_action_space": self.raw_action_space and self.raw_action_space._asdict(),
        }

    def __str__(self) -> str:
        frame_size = "x".join(map(str, self.stored_frame_shape))
        frames = [f"{frame_size} {'grids' if self.is_grid else 'frames'}"] * self.has_frames
        vectors = [f"vectors of {self.vector_size}"] * bool(self.vector_size)
        labels = [f"[{low:g}, {high:g}]" for low, high in self.action_bounds] or self.action_names
        actions = f"{len(labels)} {'continuous ' * self.is_continuous}action{'s' * (len(labels) > 1)}"
        return f"{' and '.join(frames + vectors)}, {actions}: {' '.join(labels):.200}"

    @property
    def has_frames(self) -> bool:
        return all(self.frame_shape)

    @property
    def has_ram(self) -> bool:
        """Whether the vector holds an Atari game's bytes, from 0 to 255."""
        return self.observation_leaves == (RAM_LEAF,)

    @property
    def is_grid(self) -> bool:
        """Whether frames keep their own size, instead of being resized to the screen."""
        return self.is_categorical or any(leaf.encoding == "small_image" for leaf in self.observation_leaves)

    @property
    def is_categorical(self) -> bool:
        return bool(self.grid_value_counts)

    @property
    def has_action_mask(self) -> bool:
        return bool(self.action_mask_source)

    @property
    def stored_frame_shape(self) -> tuple[int, ...]:
        return (*self.frame_shape, self.channel_count) if self.channel_count > 1 else self.frame_shape

    @property
    def frame_layout(self) -> FrameLayout | None:
        height, width = self.frame_shape
        plane_count = len(self.list_grid_planes()) or self.channel_count
        return FrameLayout(height, width, self.channel_count, plane_count) if self.has_frames else None

    def list_grid_planes(self) -> list[GridPlane]:
        """A channel with few values is one-hot, and a boolean one or one with many has a plane per bit."""
        planes = []
        for channel, value_count in enumerate(self.grid_value_counts):
            if 2 < value_count <= MAX_ONE_HOT_VALUES:
                planes += [GridPlane(channel, 255, value) for value in range(value_count)]
            else:
                planes += [GridPlane(channel, 2**bit, 2**bit) for bit in range((value_count - 1).bit_length() or 1)]
        return planes

    @functools.cached_property
    def action_mask_specs(self) -> dict[str, ArraySpec]:
        """Empty without masks."""
        return {"action_mask": ArraySpec((self.action_count,), np.dtype(bool))} if self.has_action_mask else {}

    @functools.cached_property
    def observation_specs(self) -> dict[str, ArraySpec]:
        """The spec of each field of a `TimeStep` that is an input of the network."""
        specs = {
            "frame": ArraySpec(self.stored_frame_shape, np.dtype(np.uint8)),
            "vector": ArraySpec((self.vector_size,), np.dtype(np.float32)),
        }
        return {name: spec for name, spec in specs.items() if all(spec.shape)}

    @property
    def is_continuous(self) -> bool:
        return bool(self.action_bounds)

    @property
    def action_count(self) -> int:
        """The number of discrete actions, or of a continuous action's dimensions."""
        return len(self.action_names)

    @property
    def action_spec(self) -> ArraySpec:
        """The spec of one environment's action. An agent's continuous actions range from -1 to 1."""
        if self.is_continuous:
            return ArraySpec((self.action_count,), np.dtype(np.float32))
        return ArraySpec((), np.dtype(np.int32))

    def sample_actions(self, count: int, rng: np.random.Generator, action_mask: np.ndarray | None = None) -> np.ndarray:
        """Uniformly, among the actions that `action_mask` [count, actions] allows."""
        if action_mask is not None:
            return np.where(action_mask, rng.random(action_mask.shape), -1).argmax(axis=1).astype(np.int32)
        if self.is_continuous:
            return rng.uniform(-1, 1, (count, self.action_count)).astype(np.float32)
        return rng.integers(self.action_count, size=count, dtype=np.int32)

    def scale_actions(self, actions: np.ndarray) -> np.ndarray:
        """Maps an agent's continuous actions to `action_bounds`."""
        if not self.is_continuous:
            return actions
        low, high = np.transpose(self.action_bounds)
        return np.clip(low + (actions + 1) / 2 * (high - low), low, high)

    def get_observation(self, timestep: TimeStep) -> Arrays:
        return {name: getattr(timestep, name) for name in self.observation_specs}

    def get_action_mask(self, timestep: TimeStep) -> np.ndarray | None:
        return timestep.action_mask if self.has_action_mask else None
