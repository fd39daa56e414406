"""Whole networks, as the builder assembles them from the settings."""

import zipfile

import h5py
import keras
import numpy as np
import pytest
from agent_helpers import (
    CONTINUOUS_SPEC,
    DDPG,
    DRQN,
    DRQN_EXTENSIONS,
    Q_EXTENSIONS,
    VECTOR_SPEC,
    build_network,
    create_builder,
    create_random_frames,
)
from numpy.testing import assert_allclose, assert_array_equal

import drqn
import drqn.commands.keras_model
from drqn.commands.builder import Builder
from drqn.commands.memory_estimate import estimate_network_cost
from drqn.commands.model import Model
from drqn.config import Config
from drqn.networks.weights import read_weights
from drqn.specs import EnvSpec
from drqn.storage import keras_archive
from drqn.storage.model_file import write_model


def save_network(path, network, config):
    write_model(path, read_weights(network.get_named_weights()), config.get_model_settings(), network.spec)


def count_kernel_weights(builder):
    """The estimate, and the built network's count without biases, norms and input statistics."""
    spec, weights = builder.spec, builder.build_network().trainable_weights
    estimate = estimate_network_cost(builder.config, spec.has_frames, spec.vector_size, spec.action_count)
    return estimate.weight_count, sum(np.prod(weight.shape) for weight in weights if weight.ndim > 1)


@pytest.mark.parametrize(("network_type", "expected_count"), [("dqn", 1_686_180), ("drqn", 7_547_044)])
def test_sizes_and_normal_initializer_match_the_original(network_type, expected_count):
    config = Config(network_type=network_type, initializer="normal")
    network = Builder(config, EnvSpec((84, 84), tuple("ABCD"))).build_network()
    weights = read_weights(network.get_named_weights())
    assert network.count_params() == expected_count
    assert np.abs(weights["encoder/conv2/kernel"]).max() <= 0.04
    assert weights["head/kernel"].std() == pytest.approx(0.02, rel=0.1)
    if network_type == "drqn":
        glorot_limit = (6 / (3136 + 512 + 2048)) ** 0.5
        assert np.abs(weights["core/lstm1/kernel"]).max() == pytest.approx(glorot_limit, rel=0.01)
        assert_array_equal(weights["core/lstm1/bias"].reshape(4, 512).mean(axis=1), [0, 1, 0, 0])


@pytest.mark.parametrize(
    ("initializer", "conv_std", "dense_std"),
    [("he", (2 / 64) ** 0.5, (2 / 256) ** 0.5), ("normal", 0.88 * 0.02, 0.02)],  # Truncation scales it by 0.88.
)
def test_initializer_sets_the_standard_deviation(initializer, conv_std, dense_std):
    weights = read_weights(build_network(initializer=initializer, conv_layers="64x4x4").get_named_weights())
    assert weights["encoder/conv1/kernel"].std() == pytest.approx(conv_std, rel=0.05)
    assert weights["encoder/dense1/kernel"].std() == pytest.approx(dense_std, rel=0.05)


def test_layer_settings_determine_the_kernel_shapes():
    settings = {"conv_layers": "5x4x2", "dense_layers": "7,6", "lstm_size": 4, "num_lstm_layers": 2, "head_layers": "9"}
    weights = build_network(**DRQN | settings).get_named_weights()
    assert {key: tuple(weight.shape) for key, weight in weights.items() if key.endswith("/kernel")} == {
        "encoder/conv1/kernel": (4, 4, 1, 5),
        "encoder/dense1/kernel": (7, 3 * 3 * 5),
        "encoder/dense2/kernel": (6, 7),
        "core/lstm1/kernel": (4 * 4, 6),
        "core/lstm2/kernel": (4 * 4, 4),
        "hidden/dense1/kernel": (9, 4),
        "head/kernel": (3, 9),
    }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"history_len": 2, "dense_layers": "7,5"} | Q_EXTENSIONS,
        {"encoder": "dense"},
        {"spec": VECTOR_SPEC},
        {"spec": EnvSpec((8, 8), ("A", "B"), vector_size=5)},
        DRQN | {"dense_layers": "none"},
        DRQN | Q_EXTENSIONS | DRQN_EXTENSIONS | {"num_lstm_layers": 3, "lstm_size": 5},
        {"spec": VECTOR_SPEC, "noisy": True},
    ],
)
def test_estimated_weight_count_equals_that_of_the_q_network(settings):
    estimate, actual = count_kernel_weights(create_builder(**settings))
    assert estimate == actual


def test_estimated_weight_count_bounds_that_of_a_noisy_convolutional_network():
    estimate, actual = count_kernel_weights(create_builder(noisy=True))
    assert actual <= estimate < 2 * actual


@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "a2c"},
        {"agent": "ppo"} | DRQN,
        {"agent": "ppo", "separate_critic": True, "spec": CONTINUOUS_SPEC},
        {"agent": "trpo"},
        DDPG | {"twin_critics": True},
    ],
)
def test_estimated_weight_count_approximates_that_of_the_actor_critic(settings):
    """The estimate ignores that the outputs of the actor and the critics differ in size."""
    estimate, actual = count_kernel_weights(create_builder(**settings))
    assert estimate == pytest.approx(actual, rel=0.03)


@pytest.mark.parametrize("settings", [{}, DRQN], ids=["dqn", "drqn"])
def test_model_file_gives_equal_values_in_both_layouts_and_in_keras(settings, tmp_path):
    builder, frames, path = create_builder(**settings), create_random_frames(1, 6, 8, 8), tmp_path / "model.keras"
    network = builder.build_network(np.random.default_rng(5))
    save_network(path, network, builder.config)
    expected = Model(network, builder).q_values(frames)
    for layout in ("NHWC", "NCHW"):
        assert_allclose(drqn.load(path, cnn_format=layout).q_values(frames), expected, atol=1e-6)
    assert_allclose(Model(keras.saving.load_model(path).get_network(), builder).q_values(frames), expected, atol=1e-6)


def test_model_file_stores_weights_under_explicit_keys(tmp_path):
    settings = DRQN | Q_EXTENSIONS | DRQN_EXTENSIONS
    builder = create_builder(**settings, noisy=True, conv_layers="4x4x4", dense_layers="none")
    network = builder.build_network()
    save_network(tmp_path / "model.keras", network, builder.config)
    with zipfile.ZipFile(tmp_path / "model.keras") as archive, h5py.File(archive.open("model.weights.h5")) as file:
        stored = keras_archive.read_weights(file["vars"])
    linear_names = ("kernel", "bias", "kernel_sigma", "bias_sigma")
    assert stored.keys() == {
        "preprocessor/mean_frame",
        *(f"{layer}/{name}" for layer in ("encoder/conv1", "next_frame") for name in ("kernel", "bias")),
        *(f"core/lstm1/{name}" for name in ("kernel", "recurrent_kernel", "bias", "action_kernel")),
        *(f"hidden/dense1/{name}" for name in (*linear_names, "norm_scale", "norm_offset")),
        *(f"head/{name}" for name in linear_names),
    }
    assert len(stored) == len(network.weights)
