"""The scalar and histogram heads."""

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import build_network, create_builder, create_random_frames, set_constant_outputs
from numpy.testing import assert_allclose, assert_array_equal

from drqn.config import Config
from drqn.networks.heads import ScalarHead
from drqn.networks.histogram import Histogram
from drqn.networks.layer_factory import LayerFactory

pytestmark = pytest.mark.usefixtures("eager_execution")


def compute_q_values(head_outputs, **settings):
    network = build_network(**settings)
    set_constant_outputs(network, np.ravel(head_outputs))
    return network({"frame": create_random_frames(1, 1, 4, 8, 8)}).values[0, 0]


@pytest.mark.parametrize(("huber_delta", "expected"), [(1, [0.125, 2.5]), (2, [0.125, 4]), (0, [0.25, 9])])
def test_scalar_head_has_the_huber_loss_of_the_selected_action(huber_delta, expected):
    head = ScalarHead(16, 3, LayerFactory(), huber_delta=huber_delta)
    outputs, targets = tf.constant([[[9.0, 1, 9], [9, 9, 5]]])[..., None], tf.constant([[[1.5], [2]]])
    assert_allclose(head.compute_loss(outputs, tf.constant([[1, 2]]), targets), [expected])


def test_dueling_adds_centered_advantages_to_the_state_value():
    assert_allclose(compute_q_values([10, 1, 2, 6], dueling=True), [8, 9, 13])


def test_dueling_applies_to_histogram_logits():
    # The state value's logits favor the first two bins equally, and the advantages select between them.
    logits = [[100, 100, 0], [30, 0, 0], [0, 30, 0], [15, 15, 0]]
    assert_allclose(compute_q_values(logits, dueling=True, value_bins=3, value_limit=8), [-8, 0, -4], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"value_limit": 8}, [-8, 3, 8]),
        ({"value_limit": 24}, [-24, 8, 24]),
        ({"gamma": 0.75, "reward_clip": 2}, [-8, 3, 8]),
    ],
)
def test_value_bins_and_value_limit_define_the_support(settings, expected):
    assert_allclose(compute_q_values(100 * np.eye(5)[[0, 3, 4]], value_bins=5, **settings), expected, 1e-6)


def test_saved_settings_keep_the_derived_value_limit():
    config = create_builder(value_bins=11, gamma=0.75, reward_clip=2).config
    assert config.effective_value_limit == 8
    assert Config(**config.get_model_settings() | {"gamma": 0.5}).effective_value_limit == 8


def test_histogram_bins_are_evenly_spaced_in_the_square_root():
    assert_allclose(Histogram(5, limit=8).compute_value(100 * tf.eye(5)), [-8, -3, 0, 3, 8], atol=1e-6)


def test_histogram_value_inverts_target_probs():
    histogram, values = Histogram(51, limit=50), tf.constant([-30, -1, 0, 0.01, 0.3, 7, 35])
    probs = histogram.compute_target_probs(values)
    assert_allclose(np.sum(probs, axis=1), 1, 1e-6)
    assert_allclose(histogram.compute_value(tf.math.log(probs + 1e-20)), values, rtol=1e-3, atol=1e-4)
    assert_array_equal(*histogram.compute_target_probs(tf.constant([1e9, 51.0])))


def test_histogram_value_is_the_expected_return():
    histogram = Histogram(51, limit=100)
    probs = 0.9 * tf.one_hot(25, 51) + 0.1 * tf.one_hot(50, 51)
    assert_allclose(histogram.compute_value(tf.math.log(probs + 1e-20)), 10, 1e-5)
    for returns in ([0.0] * 9 + [100.0], [-1.0, 0.5, 37.0]):
        mean_target = tf.reduce_mean(histogram.compute_target_probs(tf.constant(returns)), axis=0)
        assert_allclose(histogram.compute_value(tf.math.log(mean_target + 1e-20)), np.mean(returns), 1e-5)
