"""Hand-computed values of the returns, advantages, Q-targets and losses."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from drqn.losses.policy_gradient import compute_surrogate_objective, normalize_advantages
from drqn.losses.q_targets import NStepTarget, TargetInputs
from drqn.losses.returns import RewardTransform, compute_generalized_advantages, compute_lambda_returns
from drqn.losses.terms import compute_margin_loss
from drqn.networks.heads import ScalarHead
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.operations import compute_masked_mean
from drqn.schedules import Hyperparameters


def create_sequence(values, dtype=np.float32):
    """[time] to [time, 1]"""
    return tf.constant(np.array(values, dtype)[:, None])


def compute_returns(n_step, lambda_, discounts=(0.5, 0.5, 0.5), valid_mask=(1, 1, 1)):
    rewards, discounts, values = map(create_sequence, ([1, 2, 4], discounts, [10, 20, 40]))
    valid_mask = create_sequence(valid_mask, bool)
    return compute_lambda_returns(rewards, discounts, values[..., None], valid_mask, n_step, lambda_)[:, 0, 0]


def compute_advantages(rewards, discounts, values, valid_mask, lambda_):
    sequences = map(create_sequence, (rewards, discounts, values))
    return compute_generalized_advantages(*sequences, create_sequence(valid_mask, bool), lambda_)[:, 0]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((1, 1), [6, 12, 24]),
        ((2, 1), [1 + 0.5 * 12, 2 + 0.5 * 24]),
        ((3, 1), [1 + 0.5 * 2 + 0.25 * 4 + 0.125 * 40]),
        ((3, 0), [6]),
        ((3, 0.5), [0.5 * 6 + 0.25 * 7 + 0.25 * 8]),  # The returns of 1, 2 and 3 steps.
        ((3, 1, (0.5, 0, 0.5)), [2]),  # A lost life.
        ((3, 1, (0.5, 0.5, 0.5), (1, 1, 0)), [7]),  # A truncated episode.
        ((3, 0.5, (0.5, 0.5, 0.5), (1, 0, 0)), [6]),
    ],
)
def test_lambda_returns(arguments, expected):
    assert_allclose(compute_returns(*arguments), expected)


@pytest.mark.parametrize(
    ("double_q", "online_values", "expected"), [(False, [0, 0, 9], 5), (True, [0, 0, 9], 3), (True, [1, 5, 3], 5)]
)
def test_double_q_target_evaluates_the_action_that_the_online_network_selects(double_q, online_values, expected):
    inputs = TargetInputs(
        rewards=tf.zeros((1, 1)),
        discounts=tf.ones((1, 1)),
        valid_mask=tf.ones((1, 1), bool),
        actions=tf.zeros((1, 1), tf.int32),
        q_values=tf.zeros((1, 1, 3)),
        next_target_outputs=tf.constant([1, 5, 3], tf.float32, (1, 1, 3, 1)),
        next_online_outputs=tf.constant(online_values, tf.float32, (1, 1, 3, 1)),
        head=ScalarHead(16, 3, LayerFactory()),
        hyperparameters=Hyperparameters(learning_rate=0.0, discount=1.0),
    )
    assert NStepTarget(double_q)(inputs).numpy().tolist() == [[[expected]]]


@pytest.mark.parametrize(
    ("scale", "clip", "expected"), [(1, 1, [1, 1, 1, -1]), (0.1, 2, [0.5, 1, 2, -0.3]), (1, 0, [5, 10, 30, -3])]
)
def test_rewards_are_scaled_then_clipped(scale, clip, expected):
    assert_allclose(RewardTransform(scale, clip)(tf.constant([5.0, 10, 30, -3])), expected, 1e-6)


def test_masked_mean_ignores_masked_values():
    assert compute_masked_mean(tf.constant([1.0, 3.0, np.nan]), tf.constant([True, True, False])) == 2
    assert compute_masked_mean(tf.constant([1.0]), tf.constant([False])) == 0


def test_margin_loss_is_zero_only_if_the_action_exceeds_all_others_by_the_margin():
    q_values = tf.constant([[[1.0, 2.0], [1.0, 1.1], [3.0, 1.0]]])
    assert_allclose(compute_margin_loss(q_values, tf.constant([[1, 1, 1]]), 0.5), [[0, 0.4, 2.5]], atol=1e-6)


@pytest.mark.parametrize(("lambda_", "expected"), [(0, [1, 0, 3]), (0.5, [1.1875, 0.75, 3]), (1, [1.75, 1.5, 3])])
def test_advantages_sum_discounted_td_errors(lambda_, expected):
    # The TD errors are 1 + 2/2 - 1, 0 + 4/2 - 2 and 3 + 8/2 - 4.
    assert_allclose(compute_advantages([1, 0, 3], [0.5] * 3, [1, 2, 4, 8], [1, 1, 1], lambda_), expected)


@pytest.mark.parametrize(("discount", "expected"), [(0.5, 1 + 6 / 2 - 1), (0, 1 - 1)], ids=["truncated", "terminated"])
def test_advantages_bootstrap_only_at_truncation_and_stay_within_an_episode(discount, expected):
    advantages = compute_advantages([1, 0, 100], [discount, 0.5, 0.5], [1, 6, 50, 0], [1, 0, 1], lambda_=1)
    assert_allclose(advantages, [expected, 0, 50])


def test_clipped_surrogate_objective_is_a_lower_bound():
    ratios, advantages = tf.constant([1.5, 0.5, 1.5, 0.5, 1.1]), tf.constant([2.0, 2, -2, -2, 2])
    with tf.GradientTape() as tape:
        tape.watch(ratios)
        objective = compute_surrogate_objective(ratios, advantages, 0.2)
    assert_allclose(objective, [2.4, 1, -3, -1.6, 2.2], rtol=1e-6)
    assert_allclose(tape.gradient(objective, ratios), [0, 2, -2, 0, 2])
    assert_allclose(compute_surrogate_objective(ratios, advantages, 0), ratios * advantages)


def test_advantage_normalization_ignores_masked_values():
    assert_allclose(normalize_advantages(tf.constant([1.0, 5, 99]), np.array([True, True, False]))[:2], [-1, 1])
