"""Agreement with reference values from the original TensorFlow 1 implementation."""

import shutil
import tarfile

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import ORIGINALS, needs_originals, read_flat_weights

import drqn
from drqn.commands import resolve
from drqn.commands.builder import Builder
from drqn.commands.layouts import get_replay_columns
from drqn.commands.model import Model
from drqn.commands.model_loading import load_network
from drqn.commands.updaters import build_agent
from drqn.networks.weights import assign_weights
from drqn.replay.buffer import ReplayBuffer
from drqn.storage.tf1_import import read_tf1_checkpoint

pytestmark = needs_originals


def test_original_preset_reproduces_the_losses_and_values_of_three_updates():
    reference, archive = np.load(ORIGINALS / "dqn_cpu.npz"), ORIGINALS / "dqn_cpu.tar.gz"
    source = read_tf1_checkpoint(archive)
    config = resolve.resolve_new_run_config({"preset": "original", "env_name": "Breakout"}, source)
    builder = Builder(config, source.spec)
    model = Model(load_network(builder, source), builder)
    agent = build_agent(builder, model.network, ReplayBuffer(8, 1, get_replay_columns(config, source.spec)))
    learner, hyperparameters = agent.learner, tf.constant(agent.schedules.get_hyperparameters(0).to_array())
    target_weights = read_tf1_checkpoint(archive, "target").read_weights(None)
    assign_weights(learner.target_network.get_named_weights(), target_weights)
    assert_allclose(model.q_values(reference["frames"][0, :, :4]), reference["q_before"], atol=1e-5)
    for index, expected_loss in enumerate(reference["losses"]):
        batch = {
            "frame": reference["frames"][index].swapaxes(0, 1),
            "action": np.tile(reference["actions"][index], (5, 1)).astype(np.int32),
            "reward": np.tile(reference["rewards"][index], (5, 1)).astype(np.float32),
            "discount": np.tile(1.0 - reference["terminals"][index], (5, 1)).astype(np.float32),
            "valid_mask": np.ones((4, 8), bool),
            "weight": np.ones(8, np.float32),
            "noise_seeds": np.zeros(2, np.int32),
        }
        result = learner.compute_gradients(learner.to_device(batch), hyperparameters)
        learner.apply_gradients(result, hyperparameters)
        assert_allclose(result.metrics["average_loss"], expected_loss, rtol=0, atol=2e-4)
    assert_allclose(model.q_values(reference["frames"][0, :, :4]), reference["q_after"], rtol=0, atol=2e-4)


def test_gpu_checkpoint_loads_from_an_archive_a_directory_or_an_index_file(tmp_path):
    reference, directory = np.load(ORIGINALS / "dqn_gpu.npz"), tmp_path / "my [old] modèls"
    with tarfile.open(ORIGINALS / "dqn_gpu.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.move(tmp_path / "net", directory)
    for path in (ORIGINALS / "dqn_gpu.tar.gz", directory, f"{directory}/", directory / ".index"):
        assert_allclose(drqn.load(path).q_values(reference["frames"]), reference["q"], rtol=0, atol=1e-5)


def test_drqn_checkpoint_reproduces_the_values_at_every_sequence_length():
    reference, model = np.load(ORIGINALS / "drqn_cpu.npz"), drqn.load(ORIGINALS / "drqn_cpu.tar.gz")
    for time in range(9):
        assert_allclose(model.q_values(reference["frames"][:, : time + 1]), reference["q"][:, time], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["dqn_gpu", "drqn_cpu"])
def test_checkpoint_plays_and_warm_starts_without_max_pooling(name):
    archive = ORIGINALS / f"{name}.tar.gz"
    assert len(drqn.play(archive, env_name="Breakout", episodes=1, max_steps=20).scores) == 1
    result = drqn.train(net_path=archive, env_name="Breakout", steps=2, num_envs=2, mem_size=100)
    assert_array_equal(read_flat_weights(result.model), read_flat_weights(archive))
    config = drqn.load(result.model).config
    assert (config.max_pool, config.lr_method, config.momentum) == (False, "rmsprop", 0.95)
