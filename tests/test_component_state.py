"""The state, random seeds and constructor parameters of custom loss terms, and passing components again."""

import functools

import pytest
import tensorflow as tf
from custom_components import ElmanCore, RewardPredictionLoss

import drqn
from drqn.components import LossOutput, LossTerm

SETTINGS = {"env_name": "CartPole-v1", "preset": "control", "dense_layers": "4", "n_step": 1, "batch_size": 2}
SETTINGS |= {"train_start": 16, "steps": 48, "device": "cpu", "seed": 1}


class UpdateCounter(LossTerm):
    metric_names = ("previous_updates", "noise")

    def __init__(self, margin=7.0, is_trainable=False):
        super().__init__()
        self.margin = margin
        self.count = self.add_weight(shape=(), initializer="zeros", trainable=is_trainable)

    def compute_loss(self, inputs):
        metrics = {"previous_updates": self.count + 0.0, "noise": tf.random.stateless_uniform((), inputs.seed)}
        return LossOutput(tf.constant(0.0), metrics, [(self.count, self.count + self.margin)])


def test_assignments_are_applied_once_per_update_and_checkpointed():
    rows = []
    result = drqn.train(loss_terms=[UpdateCounter], test_step=8, on_summary=rows.append, **SETTINGS)
    drqn.train(restore=result.run, loss_terms=[UpdateCounter], steps=72, on_summary=rows.append)
    rows = [row for row in rows if "noise" in row]
    # The increment is the constructor's default, not the setting --margin.
    assert [row["previous_updates"] for row in rows] == [0, 7, 14, 21, 28, 35]
    assert len({row["noise"] for row in rows}) == len(rows)


def test_assignment_to_trainable_weight_is_rejected():
    with pytest.raises(drqn.BadInput, match="non-trainable"):
        drqn.train(loss_terms=[functools.partial(UpdateCounter, is_trainable=True)], **SETTINGS)


def test_duplicate_metric_names_are_rejected():
    with pytest.raises(drqn.BadInput, match="distinct metric_names"):
        drqn.train(loss_terms=[RewardPredictionLoss, RewardPredictionLoss], **SETTINGS)


def test_model_plays_after_its_core_moves_and_baseline_needs_no_core():
    model = drqn.train(network_type="drqn", core=ElmanCore, **SETTINGS | {"steps": 8}).model
    moved_core = type("ElmanCore", (ElmanCore,), {"__module__": "another_module"})
    assert len(drqn.play(model, core=moved_core, episodes=1).scores) == 1
    assert len(drqn.play(model, policy="random", episodes=1).scores) == 1
