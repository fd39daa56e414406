"""Samples whole episodes, and packs them into sequences of a fixed length."""

from typing import Any, NamedTuple

import numpy as np

from drqn.replay.buffer import ReplayBuffer
from drqn.replay.samplers import Sample, UniformSampler
from drqn.specs import SequenceSpec


class Segment(NamedTuple):
    """A whole episode, or a part of one that is longer than a sequence."""

    start: int
    env_index: int
    length: int  # In timesteps. The last one starts no transition.
    burn_in: int  # Its first transitions, which belong to the previous segment.


class EpisodeSampler(UniformSampler):
    """Each transition is in one segment, and all segments are equally probable, so all transitions are too.

    A sequence takes segments until the next one does not fit. That one starts the next sequence, since dropping it
    would favor short episodes. The rest of a sequence, its bootstrap steps included, is padding.
    A longer episode is split, and each later segment starts from the initial core state, `burn_in` timesteps early.
    """

    def __init__(self, buffer: ReplayBuffer, spec: SequenceSpec, rng: np.random.Generator, burn_in: int = 0) -> None:
        super().__init__(buffer, spec, rng)
        self._burn_in = burn_in
        self._segments = np.zeros((0, len(Segment._fields)), np.int64)
        self._indexed_end = 0  # The index of the next vector step to assign to segments.
        self._open_starts = np.zeros(buffer.env_count, np.int64)  # Of each environment's incomplete segment.
        self._open_burn_ins = np.zeros(buffer.env_count, np.int64)
        self._deferred: Segment | None = None

    def is_ready(self) -> bool:
        self._index_new_timesteps()
        return bool(len(self._segments))

    def sample(self, batch_size: int) -> Sample:
        self._index_new_timesteps()
        shape = (self._spec.training_length + self._spec.bootstrap_steps, batch_size)
        indices, env_indices = np.full(shape, self._buffer.end - 1), np.zeros(shape, np.int64)
        first, valid_mask = np.ones(shape, bool), np.zeros(shape, bool)
        for column in range(batch_size):
            time = 0
            while (end := time + (segment := self._draw_segment()).length) <= self._spec.training_length:
                indices[time:end, column] = np.arange(segment.start, segment.start + segment.length)
                env_indices[time:end, column] = segment.env_index
                first[time + 1 : end, column] = False
                valid_mask[time + segment.burn_in : end - 1, column] = True
                time = end
            self._deferred = segment
        batch = self._buffer.get_timesteps(indices, env_indices)
        batch |= {"first": first, "valid_mask": valid_mask[:-1], "weight": np.ones(batch_size, np.float32)}
        return Sample(batch, indices[0], env_indices[0])

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "segments": self._segments.copy(),
            "indexed_end": self._indexed_end,
            "open_starts": self._open_starts.copy(),
            "open_burn_ins": self._open_burn_ins.copy(),
            "deferred": list(self._deferred or ()),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._segments, self._indexed_end = np.array(state["segments"]), state["indexed_end"]
        self._open_starts, self._open_burn_ins = np.array(state["open_starts"]), np.array(state["open_burn_ins"])
        self._deferred = Segment(*state["deferred"]) if state["deferred"] else None

    def _draw_segment(self) -> Segment:
        segment, self._deferred = self._deferred, None
        if segment and segment.start >= self._buffer.start:
            return segment
        return Segment(*self._segments[self._rng.integers(len(self._segments))].tolist())

    def _index_new_timesteps(self) -> None:
        buffer, max_length = self._buffer, self._spec.training_length
        if self._indexed_end == buffer.end:
            return
        starts, burn_ins, added = self._open_starts, self._open_burn_ins, []
        if self._indexed_end < buffer.start:  # Timesteps were overwritten before the first sample.
            starts[:] = self._indexed_end = buffer.start
            burn_ins[:] = self._burn_in
        for index in range(self._indexed_end, buffer.end):
            is_first = buffer.get_first_mask(index)
            for env_index in np.flatnonzero(is_first | (index - starts == max_length)):
                if (length := index - starts[env_index]) > burn_ins[env_index] + 1:
                    added.append(Segment(starts[env_index], int(env_index), length, burn_ins[env_index]))
                # A later segment also has the previous one's last timestep, from which its first transition starts.
                starts[env_index] = index if is_first[env_index] else index - 1 - self._burn_in
                burn_ins[env_index] = 0 if is_first[env_index] else self._burn_in
        self._indexed_end = buffer.end
        segments = np.concatenate([self._segments, added]) if added else self._segments
        self._segments = segments.compress(segments[:, 0] >= buffer.start, axis=0)
