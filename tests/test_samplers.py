"""The sequences that samplers select, their frequencies and their weights."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replay_helpers import COLUMNS, DQN, DRQN, ReplayHarness

from drqn.replay.demonstrations import MixedSampler, create_demonstration_buffer
from drqn.replay.samplers import PrioritizedSampler, Sample, UniformSampler
from drqn.replay.sum_tree import SumTree
from drqn.specs import SequenceSpec

TRANSITION = SequenceSpec(0, 1, 1)
deterministic = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def create_uniform_sampler(replay, spec, seed=0):
    return UniformSampler(replay, spec, np.random.default_rng(seed))


def create_prioritized_sampler(replay, spec, seed=0, priority_exponent=1.0, importance_exponent=0.5):
    return PrioritizedSampler(replay, spec, np.random.default_rng(seed), priority_exponent, importance_exponent)


for_both_samplers = pytest.mark.parametrize(
    "create_sampler", [create_uniform_sampler, create_prioritized_sampler], ids=["uniform", "prioritized"]
)


def set_td_errors(sampler, td_errors):
    """Of env 0, from index 0 on."""
    assert sampler.is_ready()
    sampler.update_priorities(Sample({}, np.arange(len(td_errors)), np.zeros(len(td_errors), int)), td_errors)


def measure_frequencies(sampler, index_count, size=20_000):
    return np.bincount(sampler.sample(size).start_indices, minlength=index_count) / size


@for_both_samplers
@pytest.mark.parametrize("spec", [DQN, DRQN], ids=["dqn", "drqn"])
@pytest.mark.parametrize("env_count", [1, 3])
def test_samples_match_the_reference_while_the_buffer_wraps_around(create_sampler, spec, env_count):
    harness, rng = ReplayHarness(50 // env_count, env_count), np.random.default_rng(0)
    sampler, sample_count = create_sampler(harness.replay, spec), 0
    for _ in range(500 // env_count):
        harness.add_timestep(rng.random(env_count) < 0.1)
        if sampler.is_ready():
            sample = sampler.sample(4)
            harness.assert_matches_reference(*sample, spec)
            assert sample.batch["valid_mask"][spec.burn_in :].any(axis=0).all()
            sampler.update_priorities(sample, rng.random(4))
            sample_count += 1
    assert sample_count > 490 // env_count - 5


@for_both_samplers
def test_sampler_is_ready_once_a_complete_sequence_exists(create_sampler):
    harness = ReplayHarness(50)
    sampler = create_sampler(harness.replay, DRQN)
    assert [harness.add_timesteps(count) and sampler.is_ready() for count in (0, 4, 1)] == [False, False, True]


@for_both_samplers
def test_transitions_of_all_envs_are_equally_likely(create_sampler):
    harness = ReplayHarness(10, env_count=2).add_timesteps(25, episode_length=5)
    sample = create_sampler(harness.replay, DQN).sample(20_000)
    numbers, counts = np.unique(sample.batch["number"][DQN.burn_in], return_counts=True)
    # The burn-in of indices 15 to 17 is overwritten; 19 ends an episode; 24 has no successor yet.
    assert numbers.tolist() == [
        harness.get_frame_number(index, env_index) for index in (18, 20, 21, 22, 23) for env_index in (0, 1)
    ]
    assert counts / 20_000 == pytest.approx(0.1, abs=0.01)
    assert (sample.batch["weight"] == 1).all()


@for_both_samplers
def test_episodes_shorter_than_a_sequence_are_sampled_and_masked(create_sampler):
    batch = create_sampler(ReplayHarness(50).add_timesteps(200, episode_length=2).replay, DRQN).sample(64).batch
    assert set(map(tuple, batch["valid_mask"][DRQN.burn_in :].T.tolist())) == {(1, 0, 1, 0), (0, 1, 0, 1)}


@for_both_samplers
@pytest.mark.parametrize("spec", [SequenceSpec(0, 8, 6), DRQN, DQN])
def test_every_timestep_of_an_episode_is_trained_on_equally_often(create_sampler, spec):
    batch = create_sampler(ReplayHarness(4000).add_timesteps(4000, episode_length=20).replay, spec).sample(40_000).batch
    trained = slice(spec.burn_in, spec.burn_in + spec.training_length)
    counts = np.bincount((batch["number"][trained][batch["valid_mask"][trained]] - 1) % 20)
    assert counts / counts.mean() == pytest.approx(np.ones(19), abs=0.07)


def test_every_timestep_of_a_single_demonstration_is_trained_on_equally_often():
    indices = np.arange(20)
    recording = dict.fromkeys(("game_over", "life_lost"), np.zeros(20, bool)) | {"first": indices == 0}
    recording |= {"reward": np.zeros(20), "action": indices, "number": indices}
    replay = create_demonstration_buffer(recording, {name: COLUMNS[name] for name in ("number", "first")}, 8 + 6)
    batch = create_uniform_sampler(replay, SequenceSpec(0, 8, 6)).sample(20_000).batch
    counts = np.bincount(batch["number"][:8][batch["valid_mask"][:8]])
    assert counts / counts.mean() == pytest.approx(np.ones(19), abs=0.07)


def test_demonstration_fraction_of_the_loss_is_independent_of_importance_weights():
    online = create_prioritized_sampler(ReplayHarness(500).add_timesteps(500).replay, TRANSITION, priority_exponent=0.6)
    set_td_errors(online, np.random.default_rng(0).exponential(size=499))
    batch = (
        MixedSampler(online, create_uniform_sampler(ReplayHarness(50).add_timesteps(50).replay, TRANSITION), 0.25)
        .sample(64)
        .batch
    )
    assert batch["weight"][~batch["is_demonstration"]].mean() < 0.8
    assert batch["weight"][batch["is_demonstration"]].sum() / batch["weight"].sum() == pytest.approx(0.25)


def test_sampling_terminates_without_any_transition():
    replay = ReplayHarness(20).add_timesteps(20, episode_length=1).replay
    assert not create_uniform_sampler(replay, DQN).sample(8).batch["valid_mask"].any()
    assert not create_prioritized_sampler(replay, DQN).is_ready()


@for_both_samplers
def test_life_losses_and_episode_ends_are_uniform_over_the_trained_timesteps(create_sampler):
    batch = create_sampler(ReplayHarness(100).add_timesteps(100, episode_length=20).replay, DRQN).sample(20_000).batch
    # A transition's reward and discount are stored in its second timestep.
    next_numbers, valid_mask = batch["number"][DRQN.burn_in + 1 :], batch["valid_mask"][DRQN.burn_in :]
    for number in (30, 40):  # A lost life within an episode, and an episode's last timestep.
        counts = ((next_numbers == number) & valid_mask).sum(axis=1)
        assert counts == pytest.approx([20_000 / 96] * 4, rel=0.25)


@pytest.mark.parametrize(("priority_exponent", "importance_exponent"), [(1, 1), (0.5, 0.4), (0.6, 0)])
def test_priorities_determine_frequencies_and_importance_weights(priority_exponent, importance_exponent):
    td_errors = np.array([1.0, 4, 9, 16, 0.25])
    sampler = create_prioritized_sampler(
        ReplayHarness(50).add_timesteps(6).replay,
        TRANSITION,
        priority_exponent=priority_exponent,
        importance_exponent=importance_exponent,
    )
    set_td_errors(sampler, td_errors)
    probs = td_errors**priority_exponent / (td_errors**priority_exponent).sum()
    assert measure_frequencies(sampler, 5) == pytest.approx(probs, abs=1e-3)
    sample, weights = sampler.sample(1000), (5 * probs) ** -importance_exponent
    assert sample.batch["weight"] == pytest.approx((weights / weights.max())[sample.start_indices], rel=1e-4)


def test_new_timesteps_get_the_maximum_priority():
    harness = ReplayHarness(50).add_timesteps(3)
    sampler = create_prioritized_sampler(harness.replay, TRANSITION)
    set_td_errors(sampler, [5, 1])
    set_td_errors(sampler, [4, 1])
    harness.add_timestep()
    assert measure_frequencies(sampler, 3) == pytest.approx([0.4, 0.1, 0.5], abs=1e-3)


def test_update_priorities_handles_nonfinite_negative_and_zero_errors():
    sampler = create_prioritized_sampler(ReplayHarness(50).add_timesteps(5).replay, TRANSITION)
    set_td_errors(sampler, [np.nan, np.inf, -2, 0])
    assert measure_frequencies(sampler, 4) == pytest.approx([0.25, 0.25, 0.5, 0], abs=1e-3)
    set_td_errors(sampler, [0, 0, 0, 0])
    assert measure_frequencies(sampler, 4) == pytest.approx([0.25] * 4, abs=1e-3)


@pytest.mark.parametrize("added_count", [5, 6, 23])
def test_update_priorities_ignores_overwritten_indices(added_count):
    harness = ReplayHarness(5).add_timesteps(5)
    sampler = create_prioritized_sampler(harness.replay, TRANSITION)
    stale_sample = sampler.sample(8)
    harness.add_timesteps(added_count)
    assert sampler.is_ready()
    sampler.update_priorities(stale_sample, np.full(8, 100.0))
    assert measure_frequencies(sampler, 0)[added_count:] == pytest.approx([0.25] * 4, abs=1e-3)


@for_both_samplers
def test_restored_sampler_continues_identically(create_sampler):
    def draw_samples(harness, sampler):
        samples = []
        for _ in range(20):
            harness.add_timesteps(1, episode_length=7)
            sample = sampler.sample(8)
            sampler.update_priorities(sample, sample.start_indices % 5 + 1 / len(harness.first_flags))
            samples.append((sample.start_indices, sample.env_indices, sample.batch["weight"]))
        return samples

    harness = ReplayHarness(30, env_count=2).add_timesteps(40, episode_length=7)
    sampler = create_sampler(harness.replay, DQN)
    draw_samples(harness, sampler)
    state = sampler.get_state()
    expected = draw_samples(harness, sampler)  # The state is a snapshot, which this must not change.
    json_state = {name: value for name, value in state.items() if not isinstance(value, np.ndarray)}
    harness = ReplayHarness(30, env_count=2).add_timesteps(60, episode_length=7)
    restored = create_sampler(harness.replay, DQN, seed=1)
    restored.set_state(state | json.loads(json.dumps(json_state)))
    np.testing.assert_array_equal(draw_samples(harness, restored), expected)


@deterministic
@given(st.sampled_from([1, 2, 31, 32, 33, 1024, 1025]), st.integers(0, 1000))
def test_sum_tree_matches_a_cumulative_sum(size, seed):
    tree, weights, rng = SumTree(size), np.zeros(size), np.random.default_rng(seed)
    for _ in range(4):
        indices = rng.permutation(size)[:40]
        weights[indices] = rng.integers(3, size=len(indices))
        weights[indices[0]] = 1
        tree.set(indices, weights[indices])
        fractions = np.append(rng.random(50), [0, np.nextafter(1, 0)])
        assert tree.total == weights.sum()
        expected = np.searchsorted(weights.cumsum(), fractions * weights.sum(), side="right")
        np.testing.assert_array_equal(tree.find(fractions), expected)


def test_sum_tree_never_finds_a_zero_weight_despite_rounding():
    tree, rng = SumTree(5000), np.random.default_rng(0)
    indices = np.sort(rng.permutation(5000)[:300])
    weights = 10 ** rng.uniform(-12, 6, 300)
    tree.set(indices, weights)
    edges = weights.cumsum() / weights.sum()
    assert tree.leaves[tree.find(np.concatenate([edges, np.nextafter(edges, 0), [0, 1]]))].all()
