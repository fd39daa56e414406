"""Every built-in core, on sequences that are long enough to be unrolled by a loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import DRQN, VECTOR_SPEC, AgentHarness
from numpy.testing import assert_allclose

from drqn import registry
from drqn.networks.cores import Core, GRUCore
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.scan import MAX_STATIC_LENGTH
from drqn.runtime.device import Device

INPUT_SIZE, UNITS, LENGTH = 5, 8, MAX_STATIC_LENGTH + 3
parametrize_cores = pytest.mark.parametrize("name", registry.COMPONENTS["core"])


def create_core(name, **device_options):
    layers = LayerFactory(np.random.default_rng(0), Device(**device_options))
    return registry.load_factory("core", name)(INPUT_SIZE, UNITS, layers, previous_action_size=2)


def create_inputs():
    """The first sequence continues an episode, and the second has two episode boundaries."""
    reset_mask = np.zeros((LENGTH, 2), bool)
    reset_mask[[0, 7, 8], 1] = True
    return tf.constant(np.random.default_rng(0).normal(size=(LENGTH, 2, INPUT_SIZE)), tf.float32), reset_mask


def apply_steps(core, inputs, reset_mask, state):
    outputs, initial_state = [], core.get_initial_state(2)
    for step_inputs, is_reset in zip(inputs, reset_mask, strict=True):
        state = tf.stack([(initial_state if is_reset[index] else state)[index] for index in range(2)])
        output, state = core.step(step_inputs, state)
        outputs.append(output)
    return tf.stack(outputs), state


@parametrize_cores
def test_unroll_has_the_outputs_state_and_gradients_of_repeated_steps(name):
    core, (inputs, reset_mask) = create_core(name), create_inputs()
    state = core.step(inputs[-1], core.get_initial_state(2))[1]
    sources = [inputs, *(weight.value for weight in core.weights)]

    def differentiate(unroll):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            # From an earlier step, so that the gradient with respect to the state is included.
            outputs, final_state = unroll(core, inputs, reset_mask, core.step(inputs[3], state)[1])
            loss = tf.reduce_sum(tf.sin(outputs)) + tf.reduce_sum(tf.sin(final_state))
        return [outputs, final_state, *tape.gradient(loss, sources)]

    compiled = tf.function(lambda: differentiate(type(core).unroll), jit_compile=True, autograph=False)
    for actual, expected in zip(compiled(), differentiate(apply_steps), strict=True):
        assert np.any(expected)
        assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@parametrize_cores
def test_default_unroll_and_missing_state_equal_repeated_steps_from_the_initial_state(name):
    core, (inputs, reset_mask) = create_core(name), create_inputs()
    expected, _ = apply_steps(core, inputs, reset_mask, core.get_initial_state(2))
    for unroll in (Core.unroll, type(core).unroll):
        assert_allclose(unroll(core, inputs, tf.constant(reset_mask), None)[0], expected, atol=1e-5)


@parametrize_cores
def test_state_is_float32_under_mixed_precision(name):
    inputs, reset_mask = create_inputs()
    expected, actual = (create_core(name, mixed_precision=flag).unroll(inputs, reset_mask, None)[1] for flag in (0, 1))
    assert actual.dtype == tf.float32
    assert_allclose(actual, expected, atol=0.1)


@parametrize_cores
def test_graph_size_of_an_update_is_independent_of_the_sequence_length(name):
    def count_operations(length):
        settings = {"core": name, "states_to_update": length, "min_history": 0, "target_network": False}
        harness = AgentHarness(spec=VECTOR_SPEC, **DRQN, **settings)
        arguments = harness.learner.to_device(harness.create_batch()), harness.get_hyperparameters()
        function = tf.function(harness.learner._unpack_and_compute_gradients, autograph=False)
        return len(function.get_concrete_function(*arguments).graph.get_operations())

    assert count_operations(1000) <= count_operations(LENGTH) + 10


def test_gru_matches_keras():
    core, (inputs, _) = GRUCore(INPUT_SIZE, UNITS, LayerFactory(np.random.default_rng(0))), create_inputs()
    kernel, recurrent_kernel, bias = core.get_weights()
    reference = keras.layers.GRU(UNITS, return_sequences=True)
    reference.build((2, LENGTH, INPUT_SIZE))
    reference.set_weights([kernel.T, recurrent_kernel.T, np.stack([bias, 0 * bias])])
    outputs, _ = core.unroll(inputs, np.zeros((LENGTH, 2), bool), None)
    assert_allclose(outputs, np.swapaxes(reference(np.swapaxes(inputs, 0, 1)), 0, 1), atol=1e-5)


def test_untrained_lru_retains_the_first_input_for_1000_steps():
    core, inputs = create_core("lru"), np.zeros((1000, 2, INPUT_SIZE), np.float32)
    inputs[0, 1] = 1
    outputs, _ = tf.function(core.unroll, autograph=False)(inputs, np.zeros((1000, 2), bool), None)
    assert np.abs(outputs[-1, 0] - outputs[-1, 1]).max() > 0.1
