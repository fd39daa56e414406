"""A replay buffer of numbered frames, checked against a reference implementation that uses plain lists."""

import itertools

import numpy as np

from drqn.replay.buffer import ReplayBuffer
from drqn.specs import ArraySpec, SequenceSpec

COLUMNS = {
    "frame": ArraySpec((1, 2), np.dtype(np.uint8)),
    "number": ArraySpec((), np.dtype(np.int64)),
    "first": ArraySpec((), np.dtype(bool)),
}
DQN = SequenceSpec(burn_in=3, training_length=1, bootstrap_steps=1)
DRQN = SequenceSpec(burn_in=4, training_length=4, bootstrap_steps=1)


class ReplayHarness:
    def __init__(self, capacity, env_count=1, allocate=np.zeros):
        self.replay = ReplayBuffer(capacity * env_count, env_count, COLUMNS, allocate)
        self.first_flags = []  # [index][env_index], never overwritten.

    def get_frame_number(self, index, env_index):
        """Never 0, which is the value of an unwritten element."""
        return index * self.replay.env_count + env_index + 1

    def add_timestep(self, first=False):
        first = np.broadcast_to(first, self.replay.env_count) | (not self.first_flags)
        numbers = self.get_frame_number(len(self.first_flags), np.arange(self.replay.env_count))
        frames = np.stack(np.divmod(numbers, 256), axis=1)[:, None].astype(np.uint8)
        timestep = {"frame": frames, "number": numbers, "first": first}
        self.replay.add(timestep)
        self.first_flags.append(first.tolist())
        return timestep

    def add_timesteps(self, count, episode_length=10**9):
        for _ in range(count):
            self.add_timestep(len(self.first_flags) % episode_length == 0)
        return self

    def compute_expected_indices(self, start_index, env_index, spec):
        """The trained timesteps, extended in both directions up to the boundaries of their episodes."""
        indices = [start_index]
        for _ in range(spec.burn_in):
            indices.insert(0, indices[0] if self.first_flags[indices[0]][env_index] else indices[0] - 1)
        indices += range(start_index + 1, start_index + spec.training_length)
        for _ in range(spec.bootstrap_steps):
            indices.append(indices[-1] if self.first_flags[indices[-1] + 1][env_index] else indices[-1] + 1)
        return indices

    def assert_matches_reference(self, batch, start_indices, env_indices, spec):
        for batch_index, (start_index, env_index) in enumerate(zip(start_indices, env_indices, strict=True)):
            indices = self.compute_expected_indices(start_index, env_index, spec)
            assert indices[0] >= len(self.first_flags) - self.replay.capacity
            numbers = [self.get_frame_number(index, env_index) for index in indices]
            assert batch["number"][:, batch_index].tolist() == numbers
            assert (batch["frame"][:, batch_index, 0] @ [256, 1]).tolist() == numbers
            assert batch["first"][:, batch_index].tolist() == [self.first_flags[index][env_index] for index in indices]
            assert batch["valid_mask"][:, batch_index].tolist() == [
                next_index == index + 1 and not self.first_flags[next_index][env_index]
                for index, next_index in itertools.pairwise(indices)
            ]
