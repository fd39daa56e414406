"""The replay buffer: a ring of [time, env] timesteps that stores each frame once."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from drqn.specs import Arrays, ArraySpec, SequenceSpec

Allocator = Callable[[tuple[int, ...], np.dtype], np.ndarray]
MAX_MEAN_FRAME_VECTOR_STEPS = 512


def count_bytes_per_step(columns: Mapping[str, ArraySpec]) -> int:
    return sum(math.prod(column.shape) * column.dtype.itemsize for column in columns.values())


class ReplayBuffer:
    """A timestep holds an observation, the reward and discount that came with it, and the action taken from it.

    Indices count vector steps from the start of the run. An episode ends where the next timestep is `first`,
    so a resumed run needs no marker for the episodes that were interrupted.
    """

    def __init__(
        self, step_capacity: int, env_count: int, columns: Mapping[str, ArraySpec], allocate: Allocator = np.zeros
    ) -> None:
        self.capacity = step_capacity // env_count  # In vector steps.
        self.env_count = env_count
        self.end = 0  # The index of the next vector step.
        self.bytes_per_vector_step = env_count * count_bytes_per_step(columns)
        self._columns = {
            name: allocate((self.capacity, env_count, *spec.shape), spec.dtype) for name, spec in columns.items()
        }

    @property
    def start(self) -> int:
        return max(0, self.end - self.capacity)

    def add(self, timestep: Mapping[str, np.ndarray]) -> None:
        for name, column in self._columns.items():
            column[self.end % self.capacity] = timestep[name]
        self.end += 1

    def get_start_indices(self, spec: SequenceSpec) -> range:
        """The indices at which a sequence's trained timesteps can start."""
        oldest = self.start + spec.burn_in if self.start else 0  # Index 0 starts an episode, so it needs no burn-in.
        return range(oldest, self.end - spec.training_length - spec.bootstrap_steps + 1)

    def has_transition(self, start_indices: np.ndarray, env_indices: np.ndarray, spec: SequenceSpec) -> np.ndarray:
        """Whether a transition starts from any trained timestep. None starts from an episode's last."""
        successors = np.add.outer(start_indices, np.arange(1, spec.training_length + 1)) % self.capacity
        return ~self._columns["first"][successors, env_indices[..., None]].all(axis=-1)

    def get_sequences(self, start_indices: np.ndarray, env_indices: np.ndarray, spec: SequenceSpec) -> Arrays:
        """Consecutive timesteps around each start index, as [time, batch] arrays.

        The trained timesteps continue into the next episode, so that each timestep is in equally many sequences,
        an episode's first included. Before them a sequence repeats its episode's first timestep, and after them its
        last. `valid_mask` [time - 1, batch] is true where a transition leads to the following timestep.
        """
        offsets = np.arange(-spec.burn_in, spec.training_length + spec.bootstrap_steps)
        indices = np.maximum(0, start_indices + offsets[:, None])
        episodes = self._columns["first"][indices % self.capacity, env_indices].cumsum(axis=0)
        first_episode, last_episode = episodes[spec.burn_in], episodes[spec.burn_in + spec.training_length - 1]
        is_included = (episodes >= first_episode) & (episodes <= last_episode)
        indices = indices.clip(
            np.where(is_included, indices, self.end).min(axis=0), (indices * is_included).max(axis=0)
        )
        sequences = self.get_timesteps(indices, env_indices)
        return sequences | {"valid_mask": (indices[1:] > indices[:-1]) & ~sequences["first"][1:]}

    def get_timesteps(self, indices: np.ndarray, env_indices: np.ndarray) -> Arrays:
        """The arguments are broadcast to the result's leading axes."""
        flat_indices = indices % self.capacity * self.env_count + env_indices
        return {
            name: column.reshape(-1, *column.shape[2:]).take(flat_indices, axis=0)
            for name, column in self._columns.items()
        }

    def get_first_mask(self, index: int) -> np.ndarray:
        """[env]: whether the timestep at `index` starts an episode."""
        return self._columns["first"][index % self.capacity]

    def read(self, start: int, end: int) -> Arrays:
        """[time, env] arrays, oldest first."""
        return self.gather(np.arange(start, end))

    def write(self, start: int, timesteps: Arrays) -> None:
        """Stores what `read` returned as the newest timesteps."""
        self.end = start + len(timesteps["first"])
        for name in self._columns:
            self.scatter(name, np.arange(start, self.end), timesteps[name])

    def get_column(self, name: str) -> np.ndarray:
        """A [time, env] view of the stored timesteps, in no particular order."""
        return self._columns[name][: self.end - self.start]

    def gather(self, indices: np.ndarray) -> Arrays:
        return {name: column[indices % self.capacity] for name, column in self._columns.items()}

    def scatter(self, name: str, indices: np.ndarray, values: np.ndarray) -> None:
        self._columns[name][indices % self.capacity] = values

    def get_spaced_frames(self) -> np.ndarray:
        """The frames of evenly spaced vector steps, [time, env, ...]."""
        size = self.end - self.start
        return self._columns["frame"][: size : math.ceil(size / MAX_MEAN_FRAME_VECTOR_STEPS) or 1]

    def compute_mean_frame(self) -> np.ndarray:
        """Omits blank frames."""
        frames = self.get_spaced_frames()
        return frames.sum(axis=(0, 1), dtype=np.float64) / max(1, frames.any(axis=tuple(range(2, frames.ndim))).sum())

    def compute_vector_bounds(self) -> np.ndarray:
        """[2, size]: the minimum and the maximum of each element."""
        vectors = self.get_column("vector")
        return np.array([vectors.min(axis=(0, 1)), vectors.max(axis=(0, 1))])
