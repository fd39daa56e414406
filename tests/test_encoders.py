"""Preprocessing, encoders and dense layers."""

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import (
    CPU,
    DRQN,
    VECTOR_SPEC,
    AgentHarness,
    build_network,
    create_builder,
    create_random_frames,
    fill_weights,
)
from numpy.testing import assert_allclose, assert_array_equal

from drqn.commands.model import Model
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.layers import enable_noise
from drqn.runtime.device import Device

pytestmark = pytest.mark.usefixtures("eager_execution")


def create_uniform_frames(*pixel_values):
    return np.array(pixel_values, np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)


@pytest.mark.parametrize(("frame_differences", "expected"), [(False, [10, 30, 20, 60]), (True, [20, -10, 40, 60])])
def test_frame_differences_precede_the_newest_frame(frame_differences, expected):
    network = build_network(frame_differences=frame_differences, conv_layers="4x1x1")
    fill_weights(network, {"encoder/conv1/kernel": 255 * np.eye(4), "encoder/conv1/bias": 100})
    feature_map = network.compute_feature_maps(create_uniform_frames(10, 30, 20, 60))[0]
    assert_allclose(feature_map[0, 0] - 100, expected, 1e-5)


def test_center_input_subtracts_the_mean_frame_except_from_blank_frames():
    network = build_network(**DRQN, center_input=True)
    fill_weights(network, {"preprocessor/mean_frame": 100})
    images = network.preprocessor({"frame": tf.constant(create_uniform_frames(132, 0)[:, None])})["image"]
    assert_array_equal(np.mean(images, axis=(1, 2, 3)), [0.5, 0])


def test_center_input_maps_the_vector_bounds_to_minus_one_and_one():
    network = build_network(spec=VECTOR_SPEC, history_len=1, center_input=True)
    fill_weights(network, {"preprocessor/vector_bounds": [[0, 10, -4], [2, 30, 4]]})
    assert_allclose(network.preprocessor({"vector": tf.constant([[[0.0, 30, 2]]])})["vector"], [[-1, 1, 0.5]])


def test_mean_frame_is_measured_for_both_networks_before_the_first_update():
    harness = AgentHarness(center_input=True, train_start=8, train_freq=2)
    harness.train(steps=10)
    for network in (harness.network, harness.learner.target_network):
        assert_array_equal(network.get_named_weights()["preprocessor/mean_frame"], np.ones((8, 8)))


@pytest.mark.parametrize("device", [CPU, Device(use_xla=True)], ids=["dynamic_shapes", "static_shapes"])
@pytest.mark.parametrize("skip_blank_frames", [False, True])
def test_skip_blank_frames_zeroes_their_features(skip_blank_frames, device):
    network = build_network(**DRQN, device=device, skip_blank_frames=skip_blank_frames)
    fill_weights(network, {"encoder/dense1/bias": 1})
    frames = create_uniform_frames(132, 0)[None, :, None]
    # With zero features, a zero state and a zero candidate bias, the LSTM's output is zero.
    features = network({"frame": frames}, first=np.ones((1, 2), bool)).features[0]
    assert_array_equal(np.any(features, axis=1), [True, not skip_blank_frames])


@pytest.mark.parametrize("history_len", [1, 3])
def test_values_depend_on_exactly_history_len_frames(history_len):
    builder, frames = create_builder(history_len=history_len), create_random_frames(1, 5, 8, 8).repeat(6, axis=0)
    frames[range(5), range(5)] //= 2  # Item i differs from the last item in frame i.
    q_values = Model(builder.build_network(), builder).q_values(frames)
    has_effect = np.abs(q_values[:5] - q_values[5]).max(axis=1) > 1e-6
    assert has_effect.tolist() == [False] * (5 - history_len) + [True] * history_len


@pytest.mark.parametrize("layer_norm", [False, True])
def test_layer_norm_makes_values_invariant_to_the_input_scale(layer_norm):
    network, vectors = build_network(spec=VECTOR_SPEC, layer_norm=layer_norm), tf.ones((1, 1, 4, 3))
    values, scaled_values = (network({"vector": scale * vectors}).values for scale in (1, 100))
    assert np.allclose(values, scaled_values, atol=1e-4) == layer_norm


def test_noise_is_determined_by_its_seed_has_zero_mean_and_is_off_by_default():
    layer, inputs = LayerFactory(np.random.default_rng(0), noisy=True).create_output_layer(16, 3), tf.ones((1, 16))

    def sample_outputs(seed):
        with enable_noise(tf.constant(seed)):
            return layer(inputs)

    samples = np.array([sample_outputs(seed) for seed in [0, *range(200)]])
    assert_array_equal(samples[0], samples[1])
    # Each output's variance is sigma² (input_size E|z| + 1) E|z|, with E|z| = 0.8 for a standard normal z.
    assert samples.std() == pytest.approx(0.5 / 4 * ((16 * 0.8 + 1) * 0.8) ** 0.5, rel=0.15)
    assert_allclose(samples.mean(axis=0), layer(inputs), atol=0.08)
    assert_array_equal(layer(inputs), layer(inputs))
