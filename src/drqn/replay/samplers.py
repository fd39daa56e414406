"""Samplers: which sequences of the replay buffer to train on."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from drqn.replay.buffer import ReplayBuffer
from drqn.replay.sum_tree import SumTree
from drqn.specs import Arrays, SequenceSpec

MAX_RESAMPLING_ROUNDS = 20
PRIORITY_EPSILON = 1e-6


class Sample(NamedTuple):
    batch: Arrays  # [time, batch] sequences, and their importance `weight` [batch].
    start_indices: np.ndarray
    env_indices: np.ndarray


class Sampler(ABC):
    @abstractmethod
    def is_ready(self) -> bool: ...

    @abstractmethod
    def sample(self, batch_size: int) -> Sample: ...

    @abstractmethod
    def update_priorities(self, sample: Sample, td_errors: Any) -> None:
        """`td_errors` is a tensor [batch]."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None: ...


class UniformSampler(Sampler):
    def __init__(self, buffer: ReplayBuffer, spec: SequenceSpec, rng: np.random.Generator) -> None:
        self._buffer = buffer
        self._spec = spec
        self._rng = rng

    def is_ready(self) -> bool:
        return bool(self._buffer.get_start_indices(self._spec))

    def sample(self, batch_size: int) -> Sample:
        start_indices, env_indices, weights = self._sample_indices(batch_size)
        batch = self._buffer.get_sequences(start_indices, env_indices, self._spec)
        return Sample(batch | {"weight": weights.astype(np.float32)}, start_indices, env_indices)

    def update_priorities(self, sample: Sample, td_errors: Any) -> None:
        """Not reading `td_errors` avoids waiting for the device."""

    def get_state(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]

    def _sample_indices(self, batch_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Start indices, environment indices and importance weights."""
        valid_range = self._buffer.get_start_indices(self._spec)
        start_indices, env_indices = np.empty((2, batch_size), np.int64)
        pending = np.arange(batch_size)
        # Sequences that still have no transition after these rounds are masked in the loss.
        for _ in range(MAX_RESAMPLING_ROUNDS):
            start_indices[pending] = self._rng.integers(valid_range.start, valid_range.stop, pending.size)
            env_indices[pending] = self._rng.integers(self._buffer.env_count, size=pending.size)
            pending = pending[~self._buffer.has_transition(start_indices[pending], env_indices[pending], self._spec)]
            if not pending.size:
                break
        return start_indices, env_indices, np.ones(batch_size)


class PrioritizedSampler(UniformSampler):
    """Samples in proportion to TD error ** `priority_exponent` (Schaul et al. 2016). New timesteps get the maximum."""

    def __init__(
        self,
        buffer: ReplayBuffer,
        spec: SequenceSpec,
        rng: np.random.Generator,
        priority_exponent: float,
        importance_exponent: float,
    ) -> None:
        super().__init__(buffer, spec, rng)
        self._priority_exponent = priority_exponent
        self._importance_exponent = importance_exponent
        self._tree = SumTree(buffer.capacity * buffer.env_count)
        self._max_priority = 1.0
        self._tracked_range = range(0)  # The start indices that have a priority in the tree.

    def is_ready(self) -> bool:
        self._synchronize_with_buffer()
        return self._tree.total > 0

    def update_priorities(self, sample: Sample, td_errors: Any) -> None:
        errors = np.abs(np.asarray(td_errors, np.float64))[: len(sample.start_indices)]  # Demonstrations follow.
        is_valid = (sample.start_indices >= self._tracked_range.start) & np.isfinite(errors)
        priorities = (errors[is_valid] + PRIORITY_EPSILON) ** self._priority_exponent
        self._tree.set(self._get_flat_indices(sample.start_indices[is_valid], sample.env_indices[is_valid]), priorities)
        self._max_priority = float(priorities.max(initial=self._max_priority))

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "priorities": self._tree.leaves.copy(),
            "highest": self._max_priority,
            "known": [self._tracked_range.start, self._tracked_range.stop],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._tree.set(np.arange(len(state["priorities"])), state["priorities"])
        self._max_priority = state["highest"]
        self._tracked_range = range(*state["known"])

    def _sample_indices(self, batch_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._synchronize_with_buffer()
        flat_indices = self._tree.find((np.arange(batch_size) + self._rng.random(batch_size)) / batch_size)
        ring_indices, env_indices = np.divmod(flat_indices, self._buffer.env_count)
        oldest = self._tracked_range.start
        weights = self._tree.leaves[flat_indices] ** -self._importance_exponent
        return oldest + (ring_indices - oldest) % self._buffer.capacity, env_indices, weights / weights.max()

    def _synchronize_with_buffer(self) -> None:
        tracked, current = self._tracked_range, self._buffer.get_start_indices(self._spec)
        if not current or current == tracked:
            return
        env_indices = np.arange(self._buffer.env_count)
        expired = np.arange(tracked.start, min(tracked.stop, current.start))[:, None]
        self._tree.set(self._get_flat_indices(expired, env_indices).ravel(), 0.0)
        added = np.arange(max(tracked.stop, current.start), current.stop)[:, None]
        priorities = self._max_priority * self._buffer.has_transition(added, env_indices, self._spec)
        self._tree.set(self._get_flat_indices(added, env_indices).ravel(), priorities.ravel())
        self._tracked_range = current

    def _get_flat_indices(self, indices: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        return indices % self._buffer.capacity * self._buffer.env_count + env_indices
