"""The optimizer, learning rate and update interval settings, from `Config` to the weights."""

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import AgentHarness, flatten_weights
from numpy.testing import assert_allclose

from drqn.commands.layouts import create_schedules
from drqn.commands.updaters import create_optimizer_options
from drqn.config import Config
from drqn.optimizers import Optimizer
from drqn.specs import EnvSpec

RMSPROP, ADAM, ADAGRAD, ADADELTA, SGD = (
    {"lr_method": name} for name in ("rmsprop", "adam", "adagrad", "adadelta", "sgd")
)


def compute_steps(settings, gradients, initial_value=((1.0,),)):
    """The decrease of one weight for each of the `gradients`, divided by the learning rate."""
    variable = tf.Variable(initial_value)
    optimizer = Optimizer({"weight": variable}, create_optimizer_options(Config(**settings)))
    values = [variable.numpy().item()]
    for gradient in gradients:
        optimizer.apply_gradients([tf.fill(variable.shape, float(gradient))], tf.constant(0.1))
        values.append(variable.numpy().item())
    return -np.diff(values) / 0.1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (RMSPROP, 2 / np.sqrt(0.9 * 1 + 0.1 * 4 + 0.01)),  # The initial mean square is 1.
        (RMSPROP | {"centered_rmsprop": True}, 2 / np.sqrt(1.3 - 0.2**2 + 0.01)),
        (RMSPROP | {"square_decay": 0.5, "optimizer_epsilon": 1.5}, 1),
        (ADAM, 1),
        (ADAM | {"square_decay": 0.75, "optimizer_epsilon": 3}, 0.25),  # Epsilon precedes the bias correction.
        (ADAGRAD, 2 / np.sqrt(4.1)),
        (ADADELTA, 2 * np.sqrt(1e-8 / 0.2)),
        (ADADELTA | {"square_decay": 0.25, "optimizer_epsilon": 1}, 1),
        (SGD, 2),
        (SGD | {"gradient_clip": 0.5}, 0.5),
        (SGD | {"weight_decay": 0.25}, 2.25),
    ],
    ids=str,
)
def test_first_optimizer_step(settings, expected):
    assert_allclose(compute_steps(settings, [2]), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (SGD, 0),
        (SGD | {"momentum": 0.5}, 0.5),
        (RMSPROP, 0.95),
        (RMSPROP | {"momentum": 0.5}, 0.5),
        (RMSPROP | {"momentum": 0.5, "centered_rmsprop": True}, 0.5),
        (ADAM, 0.9 / 1.9 / np.sqrt(0.999 / 1.999)),
        (ADAM | {"momentum": 0.5, "square_decay": 0.25}, 0.5 / 1.5 / np.sqrt(0.25 / 1.25)),
    ],
    ids=str,
)
def test_momentum_continues_the_step_after_a_zero_gradient(settings, expected):
    first_step, second_step = compute_steps(settings, [2, 0])
    assert second_step / first_step == pytest.approx(expected, abs=1e-4)


def test_weight_decay_excludes_biases():
    assert_allclose(compute_steps(SGD | {"weight_decay": 0.25}, [2], initial_value=(1.0,)), 2, atol=2e-5)


def test_default_learning_rate_decays_to_its_minimum_and_is_never_raised_to_it():
    schedule = create_schedules(Config(learning_rate=1e-3)).learning_rate
    learning_rates = [schedule(steps) for steps in (0, 50_000, 60_000, 80_000, 10**8)]
    assert_allclose(learning_rates, [1e-3, 1e-3, 0.97e-3, 0.97**2 * 1e-3, 0.00025])
    assert set(map(create_schedules(Config(learning_rate=1e-5)).learning_rate, (0, 10**8))) == {1e-5}


def test_lr_decay_settings_define_the_step_decay():
    config = Config(learning_rate=8, lr_decay=0.5, lr_decay_start=100, lr_decay_freq=10, learning_rate_minimum=1.5)
    assert list(map(create_schedules(config).learning_rate, (0, 109, 110, 120, 130))) == [8, 8, 4, 2, 1.5]


def test_learning_rate_schedule_replaces_the_step_decay():
    schedule = create_schedules(Config(learning_rate_schedule=("0:1", "10:3"))).learning_rate
    assert list(map(schedule, (0, 5, 10**8))) == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "optimizer_count"),
    [
        ({}, 1),
        ({"agent": "a2c"}, 1),
        ({"agent": "ddpg", "spec": EnvSpec((8, 8), ("A",), action_bounds=((-1, 1),)), "head_layers": "8"}, 2),
    ],
    ids=["q", "a2c", "ddpg"],
)
def test_training_applies_the_optimizer_settings_and_the_decayed_learning_rate(
    eager_execution, settings, optimizer_count
):
    """There is one update, at step 16. Its norm is the learning rate times `gradient_clip`, for each optimizer."""
    intervals = {"train_start": 8, "train_freq": 8, "rollout_steps": 7}
    decay = {"learning_rate": 100, "lr_decay": 0.5, "lr_decay_start": 0, "lr_decay_freq": 8}
    harness = AgentHarness(**settings | SGD | intervals | decay, gradient_clip=1e-5)
    initial_weights = flatten_weights(harness.network)
    harness.train(steps=16)
    update_norm = np.linalg.norm(flatten_weights(harness.network) - initial_weights)
    assert update_norm == pytest.approx(25 * 1e-5 * optimizer_count**0.5, rel=0.01)


@pytest.mark.parametrize(("target_network", "expected"), [(True, (2, 4)), (False, (2, 0))])
def test_target_updates_follow_update_freq_and_updates_follow_train_freq(eager_execution, target_network, expected):
    harness = AgentHarness(update_freq=7, train_start=20, train_freq=5, target_network=target_network)
    harness.train(steps=30)
    assert (harness.agent.updater.update_count, harness.agent.updater.target_update_count) == expected
