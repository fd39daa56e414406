"""The recurrent core, and the settings that connect it to the rest of the network."""

import keras
import numpy as np
import pytest
from agent_helpers import DRQN, DRQN_EXTENSIONS, build_network, create_builder, create_random_frames, fill_weights
from numpy.testing import assert_allclose

from drqn.networks.cores import LSTMCore
from drqn.networks.layer_factory import LayerFactory

pytestmark = pytest.mark.usefixtures("eager_execution")


def compute_step_values(network, frames, previous_actions=(0, 0)):
    """[2, actions], for two single frames."""
    inputs = {"first": np.zeros((1, 2), bool), "previous_action": np.array([previous_actions], np.int32)}
    return network({"frame": frames[None, :, None]}, **inputs).values[0].numpy()


def test_lstm_matches_keras():
    core = LSTMCore(12, 16, LayerFactory(np.random.default_rng(0)))
    inputs = np.random.default_rng(0).normal(size=(5, 2, 12)).astype(np.float32)
    reference = keras.layers.LSTM(16, return_sequences=True)
    reference.build((2, 5, 12))
    reference.set_weights([weight.T for weight in core.get_weights()])
    outputs, _ = core.unroll(inputs, np.zeros((5, 2), bool), None)
    assert_allclose(outputs, np.swapaxes(reference(inputs.swapaxes(0, 1)), 0, 1), atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"num_lstm_layers": 3}, DRQN_EXTENSIONS, {"core": "gru"}, {"core": "lru", "num_lstm_layers": 2}]
)
def test_stepwise_values_equal_unrolled_ones_and_only_a_first_timestep_resets_the_state(settings):
    builder = create_builder(**DRQN | settings)
    network = builder.build_network()
    frames, first = create_random_frames(6, 2, 8, 8), np.zeros((6, 2), bool)
    first[0] = first[3, 1] = True
    frames[2] = frames[4, 0] = 0
    actor, stepwise_values, extras = builder.build_training_actor(network), [], []
    for index in range(6):
        actor.select_actions({"frame": frames[index]}, first[index], epsilon=1)  # Random actions advance the state too.
        stepwise_values.append(actor.compute_values())
        extras.append(actor.get_extras())
    stepwise_values = np.array(stepwise_values)
    previous_actions = np.array([step_extras["previous_action"] for step_extras in extras])

    def unroll_from(start, first, core_state=None):
        inputs = {"first": first[start:], "previous_action": previous_actions[start:], "core_state": core_state}
        return network({"frame": frames[start:, :, None]}, **inputs).values.numpy()

    assert_allclose(stepwise_values, unroll_from(0, first), atol=1e-5)
    assert_allclose(stepwise_values[2:], unroll_from(2, first, extras[2]["state"]), atol=1e-5)
    from_zero_state = unroll_from(3, np.zeros_like(first))
    assert_allclose(stepwise_values[3:, 1], from_zero_state[:, 1], atol=1e-5)
    assert np.abs(stepwise_values[3:, 0] - from_zero_state[:, 0]).max() > 1e-4


@pytest.mark.parametrize("action_input", [False, True])
def test_action_input_makes_values_depend_on_the_previous_action(action_input):
    network, frames = build_network(**DRQN, action_input=action_input), create_random_frames(1, 8, 8).repeat(2, axis=0)
    assert np.allclose(*compute_step_values(network, frames, previous_actions=(0, 2)), atol=1e-6) != action_input


@pytest.mark.parametrize("lstm_bypass", [False, True])
def test_lstm_bypass_connects_the_encoder_to_the_head(lstm_bypass):
    network = build_network(**DRQN, lstm_bypass=lstm_bypass)
    fill_weights(network, {"core/lstm1/kernel": 0})
    assert np.allclose(*compute_step_values(network, create_random_frames(2, 8, 8)), atol=1e-6) != lstm_bypass


@pytest.mark.parametrize("layer_number", [1, 2, 3])
def test_features_pass_through_all_num_lstm_layers(layer_number):
    network, frames = build_network(**DRQN, num_lstm_layers=3), create_random_frames(2, 8, 8)
    assert compute_step_values(network, frames).all()
    fill_weights(network, {f"core/lstm{layer_number}/kernel": 0})
    assert not compute_step_values(network, frames).any()
