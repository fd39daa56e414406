"""The replay buffer and the frame stack, against reference implementations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replay_helpers import COLUMNS, DQN, DRQN, ReplayHarness

from drqn.replay.buffer import ReplayBuffer, count_bytes_per_step
from drqn.replay.history import History
from drqn.specs import ArraySpec, SequenceSpec

deterministic = settings(max_examples=60, derandomize=True, deadline=None, database=None)
sequence_specs = st.builds(SequenceSpec, st.integers(0, 4), st.integers(1, 4), st.integers(1, 3))
first_flag_pairs = st.lists(st.sampled_from([False, False, False, True]), min_size=2, max_size=2)


def get_all_sequences(replay, spec):
    valid_indices = np.array(replay.get_start_indices(spec), np.int64)
    start_indices, env_indices = (
        valid_indices.repeat(replay.env_count),
        np.tile(np.arange(replay.env_count), len(valid_indices)),
    )
    return replay.get_sequences(start_indices, env_indices, spec), start_indices, env_indices


@deterministic
@given(sequence_specs, st.integers(0, 6), st.lists(first_flag_pairs | st.integers(1, 5), min_size=20, max_size=50))
def test_sequences_match_the_reference_under_random_operations(spec, extra_capacity, operations):
    """A list operation adds a timestep. An integer saves and restores the buffer in chunks of that size."""
    capacity = sum(spec) + extra_capacity
    harness = ReplayHarness(capacity, env_count=2)
    for operation in operations:
        if isinstance(operation, list):
            harness.add_timestep(operation)
        else:
            previous, harness.replay = harness.replay, ReplayBuffer(2 * capacity, 2, COLUMNS)
            for start in range(previous.start, previous.end, operation):
                harness.replay.write(start, previous.read(start, min(previous.end, start + operation)))
        timestep_count = len(harness.first_flags)
        oldest = timestep_count - capacity + spec.burn_in if timestep_count > capacity else 0
        assert list(harness.replay.get_start_indices(spec)) == list(
            range(oldest, timestep_count - spec.training_length - spec.bootstrap_steps + 1)
        )
        harness.assert_matches_reference(*get_all_sequences(harness.replay, spec), spec)


@deterministic
@given(st.integers(1, 5), st.lists(first_flag_pairs, min_size=2, max_size=30))
def test_history_matches_the_reference_and_the_replayed_stacks(length, first_flags):
    harness, history = ReplayHarness(length + 3, env_count=2), History(length, 2, (1, 2))
    spec, episode_frames, stacks = SequenceSpec(length - 1, 1, 1), [[], []], []
    for first in first_flags:
        timestep = harness.add_timestep(first)
        history.add(timestep["frame"], timestep["first"])
        stacks.append(history.frames)
        for env_index, frames in enumerate(episode_frames):
            if timestep["first"][env_index]:
                frames[:] = [timestep["frame"][env_index]] * length
            frames.append(timestep["frame"][env_index])
            np.testing.assert_array_equal(history.frames[env_index], frames[-length:])
        batch, start_indices, env_indices = get_all_sequences(harness.replay, spec)
        np.testing.assert_array_equal(batch["frame"][:-1].swapaxes(0, 1), np.array(stacks)[start_indices, env_indices])


def test_sequence_repeats_the_first_and_last_timesteps_of_its_episode():
    replay = ReplayHarness(20).add_timesteps(12, episode_length=4).replay  # The second episode is frames 5 to 8.
    batch = replay.get_sequences(np.array([5]), np.array([0]), SequenceSpec(4, 3, 2))
    assert batch["number"][:, 0].tolist() == [5, 5, 5, 5, 6, 7, 8, 8, 8]
    assert batch["valid_mask"][:, 0].tolist() == [0, 0, 0, 1, 1, 1, 0, 0]


def test_no_transition_links_the_episodes_of_a_sequence():
    batch = (
        ReplayHarness(20).add_timesteps(12, episode_length=4).replay.get_sequences(np.array([6]), np.array([0]), DRQN)
    )
    assert batch["number"][:, 0].tolist() == [5, 5, 5, 6, 7, 8, 9, 10, 11]
    assert batch["first"][:, 0].tolist() == [1, 1, 1, 0, 0, 0, 1, 0, 0]
    assert batch["valid_mask"][:, 0].tolist() == [0, 0, 1, 1, 1, 0, 1, 1]


def test_no_transition_crosses_a_resume():
    harness = ReplayHarness(20).add_timesteps(6)
    harness.add_timestep(first=True)  # The interrupted episode has no last timestep.
    batch, start_indices, _ = get_all_sequences(harness.add_timesteps(5).replay, DQN)
    assert ((batch["number"] <= 6) == (start_indices < 6)).all()
    assert batch["valid_mask"][-1].tolist() == (start_indices != 5).tolist()


def test_each_step_stores_one_frame():
    columns = COLUMNS | {"frame": ArraySpec((84, 84), np.dtype(np.uint8))}
    arrays = []

    def allocate(shape, dtype):
        arrays.append(np.zeros(shape, dtype))
        return arrays[-1]

    replay = ReplayBuffer(803, 8, columns, allocate)
    assert count_bytes_per_step(columns) == 84 * 84 + 9
    assert (
        sum(array.nbytes for array in arrays)
        == 800 * count_bytes_per_step(columns)
        == 100 * replay.bytes_per_vector_step
    )


def test_add_and_read_copy_the_timesteps():
    harness = ReplayHarness(5)
    harness.add_timestep()["number"][:] = 99
    saved = harness.replay.read(0, 1)
    harness.add_timesteps(10)
    assert saved["number"].tolist() == [[1]]


@pytest.mark.parametrize(("values", "mean"), [([], 0), ([0, 0], 0), ([200, 0, 250], 225), ([9] + [255] * 4, 255)])
def test_mean_frame_excludes_blank_and_overwritten_frames(values, mean):
    replay = ReplayBuffer(4, 1, COLUMNS)
    for value in values:
        replay.add({"frame": value, "number": 0, "first": False})
    assert replay.compute_mean_frame().tolist() == [[mean, mean]]
