"""The GPU's configuration (XLA, NCHW, mixed precision), compiled on a CPU."""

import pytest
import tensorflow as tf
from agent_helpers import DRQN, DRQN_EXTENSIONS, Q_EXTENSIONS, AgentHarness, flatten_weights
from numpy.testing import assert_allclose

from drqn.runtime.device import Device

# XLA's compilation time is proportional to the sequence length.
SHORT_DRQN = DRQN | Q_EXTENSIONS | DRQN_EXTENSIONS | {"min_history": 1, "states_to_update": 2, "n_step": 1}


@pytest.mark.parametrize("settings", [Q_EXTENSIONS | {"batch_size": 33}, SHORT_DRQN], ids=["dqn", "drqn"])
def test_gpu_configuration_compiles_without_cudnn_and_gives_the_same_update(settings):
    settings = settings | {"lr_method": "rmsprop", "learning_rate": 0.01}
    reference, compiled = AgentHarness(**settings), AgentHarness(device=Device(layout="NCHW", use_xla=True), **settings)
    batch = reference.create_batch()
    batch["frame"][2, :3] = 0
    for harness in (reference, compiled):
        harness.apply_gradients(harness.compute_gradients(batch))
    assert_allclose(flatten_weights(compiled.network), flatten_weights(reference.network), atol=1e-5)

    arguments = compiled.learner.to_device(batch), compiled.get_hyperparameters()
    function = tf.function(compiled.learner.compute_gradients, autograph=False).get_concrete_function(*arguments)
    operations = {
        node.op for definition in function.graph.as_graph_def().library.function for node in definition.node_def
    }
    assert "Conv2DBackpropFilter" in operations
    assert not any("cudnn" in name.lower() for name in operations)


def test_mixed_precision_keeps_float32_gradients_and_approximates_the_loss():
    reference = AgentHarness(**SHORT_DRQN, noisy=True)
    mixed = AgentHarness(device=Device(layout="NCHW", use_xla=True, mixed_precision=True), **SHORT_DRQN, noisy=True)
    batch = reference.create_batch()
    assert {gradient.dtype for gradient in mixed.compute_gradients(batch).gradients} == {tf.float32}
    assert 0 < abs(mixed.compute_loss(batch) / reference.compute_loss(batch) - 1) < 0.05
