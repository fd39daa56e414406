"""The diagnostic metrics, and the warnings about collapsed or diverging values."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import FIXTURES, read_events, read_flat_weights, read_table, run_training
from stub_envs import CueEnv, ScriptedEnv, StubEnv

import drqn
from drqn.networks.activations import collect_mean_activations, record_activations
from drqn.optimizers import Optimizer, OptimizerOptions
from drqn.training import diagnostics
from drqn.training.diagnostics import compute_dormant_fraction, compute_mean_gap, compute_mean_td_error
from drqn.training.probe import NetworkProbe

COMMON_NAMES = {"ep_mean_length", "steps_per_second", "gradient_norm", "q_spread", "dormant_fraction"}
ALL_NAMES = COMMON_NAMES | {"td_error", "action_gap"}
COLLAPSE, DIVERGENCE = "no longer depend on the observation", "exceed what the rewards allow"


class RandomEnv(StubEnv):
    """Never terminates. Each step has a random one of `rewards`, and one of `frame_count` frames."""

    def __init__(self, *args, rewards=(0, 1), frame_count=200, **kwargs):
        super().__init__(*args, **kwargs)
        self.rewards, self.frame_count = np.array(rewards, float), frame_count

    def simulate_step(self, frames, actions):
        frames[:, :4] = self._rng.integers(self.frame_count, size=(self.env_count, 1, 1))
        return self._rng.choice(self.rewards, self.env_count), 1, False


@pytest.fixture
def train_with_weights(use_env, agents, eager_execution, monkeypatch, capsys):
    """Sets weights by key after two updates, trains for 20 more steps, and returns the printed warnings."""
    monkeypatch.setattr(diagnostics, "MIN_UPDATES_FOR_WARNINGS", 1)

    def train(values_by_key, env_arguments=None, **settings):
        def assign_weights(row):
            if row["steps"] == 60:
                for key, value in values_by_key.items():
                    weight = agents[-1].network.get_named_weights()[key]
                    weight.assign(np.full(weight.shape, value))

        use_env(RandomEnv, **env_arguments or {})
        run_training(**{"steps": 80, "test_step": 10, "train_freq": 8, "on_summary": assign_weights} | settings)
        return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning")]

    return train


def test_action_gap_uses_the_two_best_allowed_actions():
    q_values = np.array([[1.0, 5, 3], [-1e9, 2, -1e9], [0, -1e9, 4]])
    assert compute_mean_gap(q_values, q_values > -1e9) == 3
    assert compute_mean_gap(q_values[:1], None) == 2
    assert compute_mean_gap(q_values[1:2], q_values[1:2] > -1e9) is None
    assert compute_mean_gap(np.ones((3, 1)), None) is None


def test_dormant_fraction_is_relative_to_each_layer():
    assert compute_dormant_fraction([np.array([0, 0.02, 0.03, 3.95]), np.full(2, 1e-9), np.zeros(4)]) == 0.6
    assert compute_dormant_fraction([]) is None


def test_td_error_ignores_padding():
    assert compute_mean_td_error(np.array([1.0, 3, 0, 0])) == 2


def test_activations_are_averaged_per_unit_and_not_collected_inside_a_nested_graph():
    images = tf.reshape(tf.range(8.0), [2, 2, 2, 1])
    with collect_mean_activations() as means:
        record_activations("layer", images, unit_axis=1)
        tf.function(lambda tensor: record_activations("nested", tensor), autograph=False)(images)
    assert_array_equal(list(means.values()), [[[2.5, 4.5]]])


@pytest.mark.parametrize("max_gradient_norm", [0, 1])
def test_gradient_norm_precedes_clipping(max_gradient_norm):
    variables = {"a": tf.Variable([0.0]), "b": tf.Variable([0.0])}
    optimizer = Optimizer(variables, OptimizerOptions("sgd", max_gradient_norm=max_gradient_norm))
    optimizer.apply_gradients([tf.constant([3.0]), tf.constant([4.0])], tf.constant(1.0))
    assert optimizer.gradient_norm.numpy() == 5


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({"env_name": "CartPole-v1", "train_freq": 8}, ALL_NAMES),
        ({"env_name": "Pendulum-v1", "agent": "ddpg", "train_freq": 8}, COMMON_NAMES | {"td_error"}),
        ({"env_name": "CartPole-v1", "agent": "a2c", "network_type": "drqn", "rollout_steps": 12}, COMMON_NAMES),
    ],
    ids=["q", "ddpg", "a2c"],
)
def test_summary_has_the_diagnostics_that_apply(eager_execution, settings, expected_names):
    result = run_training(steps=56, test_step=56, max_steps=5, **settings)
    (row,) = read_table(result.run, "summaries.csv")
    assert row.keys() & ALL_NAMES == expected_names
    assert set(read_events(*Path("out").glob("*/*/*")).Tags()["tensors"]) & ALL_NAMES == expected_names
    assert float(row["ep_mean_length"]) == 5
    assert all(float(row[name]) > 0 for name in expected_names - {"dormant_fraction"})


def test_probe_reproduces_the_values_of_a_recurrent_actor(use_env, agents, eager_execution):
    use_env(CueEnv, delay=3)
    run_training(network_type="drqn", action_input=True, steps=6)
    probe = NetworkProbe(agents[0], interval=1)
    probe.after_vector_step()
    assert_allclose(probe.measure().values, agents[0].actor.compute_values(), rtol=1e-4, atol=1e-7)


def test_diagnostics_do_not_change_the_weights(use_env, eager_execution):
    use_env(CueEnv)
    settings = {"noisy": True, "priority_exponent": 0.5, "steps": 80, "train_freq": 8}
    measured, unmeasured = (run_training(test_step=test_step, **settings) for test_step in (20, 1000))
    assert read_table(measured.run, "summaries.csv")[-1]["q_spread"]
    assert_array_equal(read_flat_weights(measured.model), read_flat_weights(unmeasured.model))


def test_episode_lengths_persist_across_a_resume(use_env, eager_execution):
    use_env(ScriptedEnv)
    run = run_training(steps=8, test_step=10).run
    drqn.train(restore=run, steps=10)
    assert read_table(run, "summaries.csv")[0]["ep_mean_length"] == "3"


def test_released_run_gains_the_columns_and_is_reported(eager_execution):
    run = shutil.copytree(FIXTURES / "format-1" / "dqn", "run")
    old_rows = read_table(run, "summaries.csv")
    assert old_rows and not old_rows[0].keys() & ALL_NAMES
    drqn.train(restore=run, steps=drqn.load(run).config.steps + 40, test_step=20)
    rows = read_table(run, "summaries.csv")
    assert rows[: len(old_rows)] == [row | dict.fromkeys(ALL_NAMES, "") for row in old_rows]
    assert float(rows[-1]["td_error"]) > 0
    assert Path(drqn.report(run)).stat().st_size


@pytest.mark.parametrize("settings", [{}, {"network_type": "drqn", "action_input": True}], ids=["dqn", "drqn"])
def test_dead_encoder_is_reported_once_even_if_the_core_varies(train_with_weights, settings):
    (warning,) = train_with_weights({"encoder/conv1/bias": -100}, **settings)
    assert warning.startswith("Warning at step 70:") and COLLAPSE in warning and "--learning_rate" in warning


def test_values_are_checked_after_the_last_summary(train_with_weights):
    (warning,) = train_with_weights({"encoder/conv1/bias": -100}, test_step=60)
    assert warning.startswith("Warning at step 80:")


@pytest.mark.parametrize("env_arguments", [{"frame_count": 1}, {"rewards": [0]}, {"rewards": [-1]}], ids=str)
def test_constant_values_are_accepted_where_they_are_correct(train_with_weights, env_arguments):
    assert not train_with_weights({"encoder/conv1/bias": -100}, env_arguments)


@pytest.mark.parametrize(
    ("value", "rewards", "settings", "expects_warning"),
    [
        (30, [0, 50], {"reward_clip": 1}, True),
        (-30, [0, 50], {"reward_clip": 1}, True),
        (15, [0, 50], {"reward_clip": 1}, False),
        (900, [0, 50], {"reward_clip": 0}, False),
        (900, [0, 50], {"reward_clip": 0, "reward_scale": 0.1}, True),
        (30, [0, 0.001], {"reward_clip": 0, "normalize_rewards": True, "normalized_return": 50}, False),
        (5, [0], {}, False),
        (900, [0, 1], {"gamma": 1}, False),
    ],
    ids=str,
)
def test_bound_follows_the_transformed_rewards(train_with_weights, value, rewards, settings, expects_warning):
    warnings = train_with_weights({"head/bias": value}, {"rewards": rewards}, **{"gamma": 0.9} | settings)
    assert sum(DIVERGENCE in warning for warning in warnings) == expects_warning
