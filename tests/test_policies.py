"""Action distributions, and the selection of actions from them."""

import math

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import CONTINUOUS_SPEC, VECTOR_SPEC, create_builder, set_constant_outputs
from numpy.testing import assert_allclose, assert_array_equal

from drqn.networks.distributions import Categorical, Gaussian

pytestmark = pytest.mark.usefixtures("eager_execution")
SAMPLE_COUNT = 20_000


def sample_play_actions(head_outputs, **settings):
    builder = create_builder(history_len=1, **settings)
    network = builder.build_network()
    set_constant_outputs(network, head_outputs)
    actor = builder.build_actor_factory(network)(SAMPLE_COUNT, np.random.default_rng(0))
    return actor.select_actions({"vector": np.zeros((SAMPLE_COUNT, 3), np.float32)}, np.ones(SAMPLE_COUNT, bool), 0)


def test_categorical_log_prob_entropy_and_kl():
    policy, uniform = Categorical(tf.math.log([2.0, 6])), Categorical(tf.zeros(2))
    assert_allclose(policy.compute_log_prob(1), math.log(0.75), rtol=1e-6)
    assert_allclose(uniform.compute_entropy(), math.log(2), rtol=1e-6)
    assert_allclose(policy.compute_kl(uniform), 0.25 * math.log(0.5) + 0.75 * math.log(1.5), rtol=1e-5)


def test_gaussian_log_prob_entropy_and_kl():
    policy, standard = Gaussian(tf.constant([1.0, 0, 2, 1])), Gaussian(tf.constant([0.0, 0, 1, 1]))
    assert_allclose(policy.compute_log_prob([3.0, 0]), -0.5 - math.log(2) - math.log(math.tau), rtol=1e-6)
    assert_allclose(policy.compute_entropy(), math.log(2) + 1 + math.log(math.tau), rtol=1e-6)
    assert_allclose(policy.compute_kl(standard), -math.log(2) + (4 + 1 - 1) / 2, rtol=1e-6)


def test_play_sampling_selects_between_sampling_and_the_mode():
    outputs, settings = [0, math.log(3), 99], {"agent": "ppo", "spec": VECTOR_SPEC}
    assert sample_play_actions(outputs, **settings).mean() == pytest.approx(0.75, abs=0.01)
    assert sample_play_actions(outputs, **settings, play_sampling=False).all()


@pytest.mark.parametrize(("agent", "outputs", "expected_std"), [("ppo", [0.3, 99], 0.2), ("ddpg", [0.3], 0)])
def test_continuous_play_actions_are_gaussian_only_for_a_stochastic_policy(agent, outputs, expected_std):
    actions = sample_play_actions(outputs, agent=agent, spec=CONTINUOUS_SPEC, action_noise=0.2)
    assert_allclose([actions.mean(), actions.std()], [0.3, expected_std], atol=0.005)


@pytest.mark.parametrize("agent", ["ppo", "ddpg"])
def test_action_noise_is_the_standard_deviation_of_training_actions(agent):
    builder = create_builder(CONTINUOUS_SPEC, agent=agent, action_noise=0.2, num_envs=4000)
    actor = builder.build_training_actor(builder.build_network())
    actions = actor.select_actions({"vector": np.zeros((4000, 3), np.float32)}, np.ones(4000, bool), epsilon=0)
    assert actions.std() == pytest.approx(0.2, abs=0.01)


def test_continuous_actions_are_scaled_and_clipped_to_their_bounds():
    assert_array_equal(CONTINUOUS_SPEC.scale_actions(np.array([[-5], [-1], [0], [1], [5]]))[:, 0], [-2, -2, 2, 6, 6])
