"""Schedules, from their settings to the compiled update and the logs."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from run_helpers import read_column, read_events
from usage_error_helpers import assert_usage_error

import drqn
from drqn.agents.dqn import QObjective
from drqn.agents.updaters import FusedReplayUpdater
from drqn.commands.builder import Builder
from drqn.commands.layouts import create_schedules, get_replay_columns
from drqn.commands.resolve import resolve_new_run_config, resolve_resume_config
from drqn.commands.updaters import build_agent
from drqn.config import Config
from drqn.config.loading import parse_values
from drqn.replay.buffer import ReplayBuffer
from drqn.schedules import PiecewiseLinearSchedule
from drqn.specs import EnvSpec

SCHEDULES = {
    "learning_rate_schedule": "0:0.5,64:0.25",
    "epsilon_schedule": "16:1,48:0.5",
    "gamma_schedule": "0:0.5,64:1",
    "n_step_schedule": "0:4,48:1",
    "action_gap_schedule": "32:0,64:0.5",
}
SMALL = {"env_name": "CartPole-v1", "num_envs": 1, "dense_layers": 4, "mem_size": 64, "lr_method": "sgd", "seed": 1}


def resolve_config(**settings):
    return resolve_new_run_config(parse_values({"env_name": "CartPole-v1"} | settings))


class AgentHarness:
    """An agent whose replay buffer holds episodes of 7 timesteps with random observations."""

    def __init__(self, rewards=None, **settings):
        config, rng = Config(**parse_values(SMALL | {"history_len": 2} | settings)), np.random.default_rng(0)
        spec = EnvSpec((0, 0), ("a", "b"), 3, ((-1.0, 1.0),) * 2 if config.agent == "ddpg" else ())
        builder, replay = Builder(config, spec), ReplayBuffer(64, 1, get_replay_columns(config, spec))
        for index in range(32):
            timestep = {
                "vector": rng.normal(size=3),
                "reward": rewards or rng.uniform(-1, 1),
                "first": index % 7 == 0,
                "discount": index != 13,  # The other episodes are truncated.
                "action": index % 2,
            }
            replay.add(timestep | {"previous_action": 0})
        self.agent = build_agent(builder, builder.build_network(rng), replay)

    def compute_gradients(self, steps, start_indices):
        learner, indices = self.agent.learner, np.array(start_indices)
        batch = self.agent.replay.get_sequences(indices, 0 * indices, learner.sequence_spec)
        batch |= {"weight": np.ones(len(indices), np.float32), "noise_seeds": np.zeros(2, np.int32)}
        hyperparameters = tf.constant(self.agent.schedules.get_hyperparameters(steps).to_array())
        return learner.compute_gradients(learner.to_device(batch), hyperparameters), hyperparameters


def test_piecewise_linear_schedule_interpolates_and_is_constant_outside_its_points():
    schedule = PiecewiseLinearSchedule(((10, 1.0), (20, 3.0), (40, 2.0)))
    assert [schedule(steps) for steps in (0, 10, 15, 20, 30, 40, 99)] == [1, 1, 2, 3, 2.5, 2, 2]
    assert schedule.maximum == 3


def test_one_compiled_update_follows_every_schedule(monkeypatch):
    traces, compute_loss = [], QObjective.compute_loss
    monkeypatch.setattr(QObjective, "compute_loss", lambda *arguments: traces.append(1) or compute_loss(*arguments))
    harness = AgentHarness(rewards=1.0, huber_delta=0, gradient_clip=0, **SCHEDULES)
    learner = harness.agent.learner
    # Q-values are (2, 1.5) in every state, and the action is 1: its gap is 0.5.
    for steps, learning_rate, target in [
        (0, 0.5, 1 + 0.5 + 0.5**2 + 0.5**3 + 0.5**4 * 2),
        (32, 0.375, 1 + 0.75 + 0.75**2 * 2),
        (48, 0.3125, 1 + 0.875 * 2 - 0.25 * 0.5),
        (99, 0.25, 1 + 2 - 0.5 * 0.5),
    ]:
        for network in (learner.network, learner.target_network):
            network.set_weights([0 * array for array in network.get_weights()])
            network.head.linear.bias.assign([2.0, 1.5])
        result, hyperparameters = harness.compute_gradients(steps, [1])
        learner.apply_gradients(result, hyperparameters)
        assert result.td_errors.numpy().tolist() == [target - 1.5]
        assert learner.network.head.linear.bias.numpy().tolist() == [2, 1.5 + learning_rate * 2 * (target - 1.5)]
    assert len(traces) == 1


DRQN = {"network_type": "drqn", "lstm_size": 4, "min_history": 1, "states_to_update": 2}
DDPG = {"agent": "ddpg", "head_layers": 4}


@pytest.mark.parametrize(
    "settings",
    [{"double_q": True}, {"td_lambda": 0.5}, DRQN, DRQN | {"td_lambda": 0.5}, DDPG, DDPG | {"td_lambda": 0.5}],
    ids=["dqn", "dqn-lambda", "drqn", "drqn-lambda", "ddpg", "ddpg-lambda"],
)
def test_scheduled_n_step_equals_the_constant(settings):
    scheduled, constant = AgentHarness(n_step_schedule="0:4,30:1", **settings), AgentHarness(n_step=2, **settings)
    start_indices = range(1, 22)
    expected, _ = constant.compute_gradients(0, start_indices)
    at_2, at_3 = (scheduled.compute_gradients(steps, start_indices)[0] for steps in (20, 10))
    for actual_tensor, expected_tensor in zip(tf.nest.flatten(at_2), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(actual_tensor, expected_tensor, atol=1e-6)
    assert not np.allclose(at_3.td_errors, expected.td_errors, atol=1e-3)


def test_schedules_continue_across_a_resume_and_are_logged(monkeypatch):
    values, run_updates = [], FusedReplayUpdater.run_updates

    def record_and_run_updates(updater, target_update_count, hyperparameters):
        values.append(hyperparameters)
        run_updates(updater, target_update_count, hyperparameters)

    monkeypatch.setattr(FusedReplayUpdater, "run_updates", record_and_run_updates)
    run = drqn.train(**SMALL, **SCHEDULES, batch_size=4, train_start=8, test_step=16, steps=24).run
    drqn.train(restore=run, steps=64)
    assert values == list(map(create_schedules(resolve_config(**SCHEDULES)).get_hyperparameters, range(1, 65)))
    assert read_column(run, "summaries.csv", "epsilon") == [1, 0.75, 0.5, 0.5]
    assert read_column(run, "summaries.csv", "learning_rate") == [0.4375, 0.375, 0.3125, 0.25]
    events = read_events(next(Path("out").rglob("events.*")).parent)
    logged = {
        name: [tf.make_ndarray(event.tensor_proto).item() for event in events.Tensors(f"schedule/{name}")]
        for name in ("discount", "n_step", "action_gap")
    }
    assert logged == {"discount": [0.625, 0.75, 0.875, 1], "n_step": [3, 2, 1, 1], "action_gap": [0, 0, 0.25, 0.5]}


def test_histogram_support_follows_the_largest_discount():
    head = AgentHarness(value_bins=11, gamma_schedule="0:0.5,10:0.875,20:0.75").agent.network.head
    assert head.compute_values(100 * tf.one_hot([0, 10], 11)).numpy().tolist() == [-8, 8]


@pytest.mark.parametrize(
    ("schedule", "constant", "value"),
    [
        ("learning_rate_schedule", "learning_rate", 0.125),
        ("epsilon_schedule", "epsilon_end", 0.125),
        ("gamma_schedule", "gamma", 0.125),
        ("n_step_schedule", "n_step", 7),
        ("action_gap_schedule", "action_gap", 0.125),
    ],
)
def test_constant_overrides_the_schedule_of_a_lower_layer(schedule, constant, value):
    Path("settings.toml").write_text(f'{schedule} = "{SCHEDULES[schedule]}"')
    assert resolve_config(config="settings.toml").get_schedule(schedule)(0) != value
    assert resolve_config(config="settings.toml", **{constant: value}).get_schedule(schedule).points == ((0, value),)
    flags = (f"--{schedule}={SCHEDULES[schedule]}", f"--{constant}={value}")
    assert_usage_error(*flags, match=f"--{constant} needs no --{schedule}")


def test_resume_may_replace_the_learning_rate_schedule_but_not_the_discount_schedule():
    saved = resolve_config(**SCHEDULES).get_checkpoint_settings()
    config = resolve_resume_config({"restore": "run", "learning_rate": 0.125}, saved)
    assert create_schedules(config).get_hyperparameters(32) == (0.125, 0.75, 2, 0)
    with pytest.raises(drqn.BadInput, match="cannot change"):
        resolve_resume_config({"restore": "run", "gamma": 0.125}, saved)


@pytest.mark.parametrize(
    "flag",
    [
        *(f"--gamma_schedule={text}" for text in ("0.9", "0:", ":0.9", "0:0.5:1", "0:1.5", "0:nan", "-1:0.5", "a:b")),
        *(f"--epsilon_schedule={text}" for text in ("10:1,5:0", "5:1,5:0", "0.5:1", "0:1;5:0")),
        *("--n_step_schedule=0:0", "--n_step_schedule=0:2.5", "--learning_rate_schedule=0:-1"),
        "--action_gap_schedule=0:1",
    ],
)
def test_malformed_schedule_is_a_usage_error(flag):
    assert_usage_error(flag, match=f"{flag.partition('=')[0]} must be STEP:VALUE")
