"""The training loop's intervals, stored timesteps and logs."""

import gc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import flatten_weights
from numpy.testing import assert_array_equal
from run_helpers import read_column, read_events, read_flat_weights, read_table, run_training
from stub_envs import CueEnv, EndlessEnv, ScriptedEnv

from drqn.losses.terms import TDLoss


@pytest.mark.parametrize("env_count", [1, 3, 8])
def test_intervals_are_independent_of_num_envs(use_env, agents, eager_execution, env_count):
    use_env(ScriptedEnv)
    intervals = {"update_freq": 501, "train_start": 3000, "train_freq": 201, "test_step": 1670}
    result = run_training(num_envs=env_count, steps=5010, **intervals)
    assert 5010 <= result.steps < 5010 + env_count
    assert (result.updates, agents[0].updater.target_update_count) == (10, 10)
    assert len(read_table(result.run, "summaries.csv")) == 3


def test_one_vector_step_can_run_several_updates(use_env, eager_execution):
    use_env(ScriptedEnv)
    assert run_training(num_envs=8, train_freq=2, train_start=80, steps=104).updates == 12


@pytest.mark.parametrize(("update_freq", "is_up_to_date"), [(64, True), (56, False)])
def test_target_update_follows_all_earlier_updates(use_env, agents, eager_execution, update_freq, is_up_to_date):
    use_env(ScriptedEnv)
    run_training(steps=64, update_freq=update_freq)
    learner = agents[0].learner
    assert np.array_equal(flatten_weights(learner.target_network), flatten_weights(learner.network)) == is_up_to_date


@pytest.mark.parametrize("network_type", ["dqn", "drqn"])
def test_logs_have_unclipped_episode_scores_and_replay_pairs_frames_with_actions(
    use_env, agents, eager_execution, network_type
):
    use_env(ScriptedEnv, rewards=(5, 10, 30), life_loss_steps=(1, 2))
    result = run_training(network_type=network_type, steps=56, test_step=6)
    assert result.score == 45
    assert read_column(result.run, "games.csv", "score") == [45] * 14
    assert {row["ep_max_reward"] for row in read_table(result.run, "summaries.csv")} == {"45", ""}
    timesteps = agents[0].replay.read(0, 28)
    assert_array_equal(timesteps["discount"][:4, 0], [1, 0, 0, 0])
    assert_array_equal(timesteps["first"][:5, 0], [True, False, False, False, True])  # A lost life resets nothing.
    assert_array_equal(timesteps["action"][:-1], timesteps["frame"][1:, :, 0, 1])  # Frames encode the last action.
    assert timesteps["action"].any()


def test_tensorboard_has_every_summary_of_the_original():
    sizes = {"screen_height": 36, "screen_width": 36, "conv_layers": "4x8x4,6x4x2,4x3x1"}
    run_training(env_name="ALE/Breakout-v5", max_steps=20, test_step=60, **sizes)
    (directory,) = Path("out/dqn/ALE_Breakout-v5").iterdir()
    events = read_events(directory)
    assert set(events.Tags()["tensors"]) >= {
        *("average_reward", "average_loss", "average_q", "ep_max_reward", "ep_min_reward", "ep_num_game"),
        *("learning_rate", "ep_rewards", "ep_actions", "q/0", "q/1", "q/2", "q/3"),
        *("conv1_out", "conv2_out", "conv3_out"),
    }
    learning_rate_events = events.Tensors("learning_rate")
    assert [event.step for event in learning_rate_events] == [60, 120]
    assert tf.make_ndarray(learning_rate_events[0].tensor_proto) == np.float32(0.00025)
    assert any(node.op == "Conv2D" for node in events.Graph().node)


def test_large_action_space_logs_one_pooled_q_histogram(use_env, eager_execution):
    use_env(EndlessEnv, action_names=tuple(map(str, range(10_000))))
    run_training(steps=60, test_step=60)
    (directory,) = Path("out").glob("*/*/*")
    assert [tag for tag in read_events(directory).Tags()["tensors"] if tag.startswith("q/")] == ["q/all"]


@pytest.mark.parametrize("network_type", ["dqn", "drqn"])
def test_weights_depend_on_the_seed_and_not_on_the_save_intervals(network_type):
    def compute_final_weights(**settings):
        result = run_training(network_type=network_type, batch_size=32, update_freq=30, **settings)
        return read_flat_weights(result.model)

    expected = compute_final_weights()
    assert_array_equal(compute_final_weights(checkpoint_freq=6, test_step=14, keep_model_freq=50), expected)
    assert not np.array_equal(compute_final_weights(seed=2), expected)


def test_replay_on_disk_gives_the_same_weights(use_env, eager_execution, capsys):
    use_env(CueEnv)
    expected = read_flat_weights(run_training(steps=64).model)
    assert "GB in memory" in capsys.readouterr().out
    assert_array_equal(read_flat_weights(run_training(steps=64, replay_on_disk=True).model), expected)
    assert "GB on disk" in capsys.readouterr().out


def test_training_neither_retraces_nor_leaks_objects(use_env, monkeypatch):
    use_env(ScriptedEnv)
    traces, trace_counts, object_counts, compute_loss = [], [], [], TDLoss.compute_loss

    def record_trace(*arguments):
        traces.append(1)
        return compute_loss(*arguments)

    def record_counts(summary):
        gc.collect()
        object_counts.append(len(gc.get_objects()))
        trace_counts.append(len(traces))

    monkeypatch.setattr(TDLoss, "compute_loss", record_trace)
    run_training(steps=1200, train_freq=2, test_step=400, gamma_schedule="0:0.9,1200:0.99", on_summary=record_counts)
    assert trace_counts == [1, 1, 1]
    assert object_counts[2] - object_counts[1] < 100  # Over 200 updates.


def test_target_score_requires_twenty_episodes(use_env, eager_execution):
    use_env(ScriptedEnv)
    result = run_training(target_score=45, steps=1000, train_start=200)
    assert (result.reached_target, result.steps) == (True, 80)
    assert not run_training(target_score=45.5, train_start=200).reached_target


@pytest.mark.parametrize(("env_type", "expects_warning"), [(EndlessEnv, True), (ScriptedEnv, False)])
def test_warm_up_without_reward_prints_a_warning(use_env, eager_execution, capsys, env_type, expects_warning):
    use_env(env_type)
    run_training(steps=42)
    assert ("No reward at all" in capsys.readouterr().out) == expects_warning


def test_progress_is_plain_lines_without_a_terminal(use_env, eager_execution, capsys, monkeypatch):
    use_env(ScriptedEnv)
    monkeypatch.setattr("drqn.runtime.console.LOG_INTERVAL_SECONDS", 1e-9)
    run_training(steps=10)
    captured = capsys.readouterr()
    assert "Step 10 of 10" in captured.out
    assert "\r" not in captured.out + captured.err
