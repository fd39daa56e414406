"""Sampling of whole episodes."""

from collections import Counter

import numpy as np
import pytest
from replay_helpers import ReplayHarness

from drqn.replay.episode_sampler import EpisodeSampler
from drqn.specs import SequenceSpec

SPEC = SequenceSpec(burn_in=0, training_length=10, bootstrap_steps=2)
BURN_IN = 3


def create_sampler(harness):
    return EpisodeSampler(harness.replay, SPEC, np.random.default_rng(0), BURN_IN)


def add_episodes(harness, lengths):
    for length in lengths:
        for time in range(length):
            harness.add_timestep(first=time == 0)


def test_every_transition_is_equally_probable_whatever_its_episodes_length():
    harness = ReplayHarness(100)
    add_episodes(harness, [2, 3, 9, 1, 10, 11, 27, 1])
    batch = create_sampler(harness).sample(10_000).batch
    counts = Counter(batch["number"][:-1][batch["valid_mask"]].tolist())
    assert sorted(counts) == [index for index, (is_first,) in enumerate(harness.first_flags) if not is_first]
    assert max(counts.values()) < 1.15 * min(counts.values())


@pytest.mark.parametrize("seed", range(3))
def test_trained_timestep_follows_its_whole_episode_or_a_burn_in(seed):
    harness, rng = ReplayHarness(30, env_count=3), np.random.default_rng(seed)
    sampler, checked_count = create_sampler(harness), 0
    for _ in range(60):
        for _ in range(rng.choice([1, 2, 5, 40])):
            harness.add_timestep(rng.random(3) < [0.3, 0.1, 0.01])
        if not sampler.is_ready():
            continue
        batch = sampler.sample(2).batch
        assert not batch["valid_mask"][SPEC.training_length - 1 :].any()
        for time, column in np.argwhere(batch["valid_mask"]):
            reset_time = np.flatnonzero(batch["first"][: time + 2, column])[-1]
            numbers = batch["number"][reset_time : time + 2, column]
            start, env_index = divmod(numbers[0] - 1, 3)
            assert start >= harness.replay.start
            assert len(numbers) > 1 and (np.diff(numbers) == 3).all()
            first_flags = [flags[env_index] for flags in harness.first_flags[start : start + len(numbers)]]
            assert not any(first_flags[1:])
            assert first_flags[0] or time - reset_time >= BURN_IN
            checked_count += 1
    assert checked_count > 300


def test_incomplete_episode_is_not_sampled():
    harness = ReplayHarness(100).add_timesteps(SPEC.training_length)
    sampler = create_sampler(harness)
    assert not sampler.is_ready()
    harness.add_timestep(first=True)
    assert sampler.is_ready()


def test_restored_sampler_returns_the_same_batches():
    harness = ReplayHarness(50)
    add_episodes(harness, [40, 4, 7, 15])
    sampler, restored = create_sampler(harness), create_sampler(harness)
    sampler.sample(3)
    restored.set_state(sampler.get_state())
    add_episodes(harness, [5, 6])
    assert np.array_equal(sampler.sample(20).batch["number"], restored.sample(20).batch["number"])
