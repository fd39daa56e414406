"""Epsilon, its per-env exponents, repeated random actions and noisy layers."""

import numpy as np
import pytest
from agent_helpers import AgentHarness, create_builder, set_constant_outputs
from numpy.testing import assert_allclose

from drqn.agents.exploration import RepeatedActionExploration
from drqn.commands.layouts import create_schedules
from drqn.config import Config

pytestmark = pytest.mark.usefixtures("eager_execution")
ENV_COUNT = 500


def sample_masks(epsilon, first=False):
    """The explore mask and the repeat mask, each [time, envs]."""
    exploration, rng = RepeatedActionExploration(3, ENV_COUNT), np.random.default_rng(0)
    return np.stack([exploration.sample_masks(epsilon, np.full(ENV_COUNT, first), rng) for _ in range(300)], axis=1)


def build_actor(is_training, **settings):
    """Its greedy action is 0."""
    builder = create_builder(num_envs=ENV_COUNT, **settings)
    network = builder.build_network()
    set_constant_outputs(network, [1, 0, 0])
    if is_training:
        return builder.build_training_actor(network)
    return builder.build_actor_factory(network)(ENV_COUNT, np.random.default_rng(0))


def select_actions(actor, epsilon, step_count):
    observation, first = {"frame": np.ones((ENV_COUNT, 8, 8), np.uint8)}, np.zeros(ENV_COUNT, bool)
    return np.array([actor.select_actions(observation, first, epsilon) for _ in range(step_count)])


def test_default_epsilon_decays_linearly():
    epsilons = map(create_schedules(Config()).epsilon, (0, 500_000, 1_000_000, 9_000_000))
    assert_allclose(list(epsilons), [1, 0.51, 0.02, 0.02])


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon_start": 0.6, "epsilon_end": 0.3, "epsilon_decay_episodes": 4000},
        {"epsilon_schedule": "0:0.6,4000:0.3"},
    ],
)
def test_epsilon_settings_determine_the_fraction_of_random_actions_in_training(settings):
    harness = AgentHarness(num_envs=2000, mem_size=20_000, train_start=10**6, **settings)
    set_constant_outputs(harness.network, [1, 0, 0])
    actions = np.array(harness.train(steps=8000).action_history[1:])
    assert_allclose(np.mean(actions != 0, axis=1), np.array([0.6, 0.45, 0.3, 0.3]) * 2 / 3, atol=0.03)


@pytest.mark.parametrize("epsilon_hold", [1, 2])
def test_epsilon_spread_gives_each_env_its_own_exponent(epsilon_hold):
    actions = select_actions(build_actor(True, epsilon_spread=3, epsilon_hold=epsilon_hold), epsilon=0.6, step_count=30)
    expected = 0.6 ** np.linspace(1, 4, ENV_COUNT) * 2 / 3
    assert_allclose(np.mean(actions != 0, axis=0).reshape(4, -1).mean(1), expected.reshape(4, -1).mean(1), atol=0.03)


@pytest.mark.parametrize("epsilon", [0, 0.1, 0.6, 1])
def test_repetition_preserves_the_fraction_of_random_steps(epsilon):
    assert sample_masks(epsilon)[0].mean() == pytest.approx(epsilon, rel=0.03)


def test_duration_probability_is_proportional_to_its_inverse_square():
    start_indices = np.flatnonzero(~sample_masks(1)[1].T)
    probs = np.bincount(np.diff(start_indices))[1:] / len(start_indices)
    assert_allclose(probs, np.array([36, 9, 4]) / 49, atol=0.01)


def test_repetition_ends_with_the_episode():
    assert not sample_masks(1, first=True)[1].any()


@pytest.mark.parametrize(("is_training", "expected"), [(True, 1 - (2 / 3) * 49 / 66), (False, 1 / 3)])
def test_epsilon_hold_repeats_random_actions_only_in_training(is_training, expected):
    """The mean duration is 66 / 49 steps, and a new action equals the previous one with probability 1 / 3."""
    actions = select_actions(build_actor(is_training, epsilon_hold=3), epsilon=1, step_count=100)
    assert np.mean(np.diff(actions, axis=0) == 0) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("is_training", "noisy"), [(True, True), (True, False), (False, True)])
def test_noisy_layers_perturb_the_values_only_in_training(is_training, noisy):
    actor = build_actor(is_training, noisy=noisy)
    select_actions(actor, epsilon=0, step_count=1)
    assert np.array_equal(actor.compute_values(), actor.compute_values()) != (is_training and noisy)
