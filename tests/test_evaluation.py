"""Evaluation during training, the summary callback, baseline policies and confidence intervals."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import read_column, read_events, read_flat_weights, run_training
from stub_envs import CueEnv, ScriptedEnv

import drqn
from drqn.agents.player import Player
from drqn.scores import compute_confidence_interval
from drqn.storage.checkpoint import read_saved_steps
from drqn.storage.model_file import read_model


@pytest.mark.parametrize("settings", [{"noisy": True}, {"network_type": "drqn"}])
def test_evaluation_is_logged_and_does_not_affect_the_weights(use_env, settings):
    use_env(CueEnv, delay=2)
    evaluated = run_training(eval_freq=60, **settings)
    (tensorboard_directory,) = Path("out").glob("*/*/*")
    assert_array_equal(
        read_flat_weights(evaluated.model), read_flat_weights(run_training(eval_freq=0, **settings).model)
    )
    assert read_column(evaluated.run, "evaluations.csv", "steps") == [60, 120]
    tags = set(read_events(tensorboard_directory).Tags()["tensors"])
    assert tags >= {"eval/score", "eval/held_out_q", "weights/conv1", "updates/conv1", "weights/head1", "updates/head1"}


def test_best_model_and_held_out_states_persist_across_a_resume(use_env, monkeypatch):
    use_env(CueEnv)
    scores = iter([1, 7, 3, 5])

    def create_envs(options, count, rng):
        if count == 1:
            return ScriptedEnv(options, count, rng, rewards=[next(scores)])
        return CueEnv(options, count, rng, delay=3)

    monkeypatch.setattr("drqn.commands.training_run.create_envs", create_envs)
    run_directory = run_training(steps=30, eval_freq=10, eval_episodes=1).run
    drqn.train(restore=run_directory, steps=40)
    assert read_column(run_directory, "evaluations.csv", "score") == [1, 7, 3, 5]
    assert read_model(Path(run_directory, "best.keras")).score == 7
    assert len(set(read_column(run_directory, "evaluations.csv", "held_out_q"))) == 1  # There was no update yet.


@pytest.mark.parametrize(
    "change",
    [
        {"max_steps": 5},
        {"play_epsilon": 0.5},
        {"eval_episodes": 2},
        {"random_start": 0},
        {"auto_fire": False},
    ],
    ids=str,
)
def test_protocol_change_resets_the_best_score_and_keeps_the_old_model(use_env, change):
    use_env(ScriptedEnv, rewards=[7])
    run_directory = Path(run_training(steps=10, eval_freq=10, eval_episodes=1).run)
    use_env(ScriptedEnv, rewards=[3])
    drqn.train(restore=run_directory, steps=20, **change)
    assert {path.name: read_model(path).score for path in run_directory.glob("best*")} == {
        "best.keras": 3,
        "best-000000010.keras": 7,
    }


@pytest.mark.parametrize("auto_fire", [True, False])
def test_evaluation_applies_auto_fire_and_play_epsilon(use_env, auto_fire):
    with mock.patch("drqn.commands.training_run.Player", wraps=Player) as player_class:
        use_env(ScriptedEnv)
        run_training(steps=10, eval_freq=10, eval_episodes=1, auto_fire=auto_fire, play_epsilon=0.3)
    assert player_class.call_args.args[1] == 0.3
    assert player_class.call_args.kwargs["auto_fire"] is auto_fire


def test_on_summary_receives_each_summary_and_can_stop_the_run(use_env, eager_execution):
    use_env(ScriptedEnv)
    rows = []
    result = run_training(test_step=10, on_summary=lambda row: rows.append(row) or row["steps"] == 30)
    assert [row["steps"] for row in rows] == [10, 20, 30]
    assert (result.steps, rows[0]["ep_mean_reward"]) == (30, 45)
    assert run_training(steps=30, test_step=10, on_summary=len).steps == 30  # Only True stops.


def test_exception_in_on_summary_saves_the_run(use_env, eager_execution):
    use_env(ScriptedEnv)
    with pytest.raises(KeyError):
        run_training(run_name="job", test_step=10, on_summary=lambda row: row["missing_column"])
    assert read_saved_steps(Path("saved_session/net/job")) == 10


def test_confidence_interval_uses_the_t_distribution():
    assert_allclose(compute_confidence_interval([1, 2, 3]), 2 + np.array([-1, 1]) * 4.302653 / 3**0.5, 1e-6)
    assert compute_confidence_interval([1]) is None


def test_baselines_need_no_model_and_print_their_protocol(use_env, capsys):
    envs = use_env(ScriptedEnv, rewards=[1] * 50, action_names=("NOOP", "LEFT", "RIGHT"))
    settings = {"episodes": 1, "sticky_actions": 0.5, "flicker": 0.25, "random_start": 3, "max_steps": 40}
    assert drqn.play(policy="constant", constant_action="left", play_epsilon=0, **settings).scores == [40]
    assert set(np.concatenate(envs[0].action_history[1:])) == {1}
    output = capsys.readouterr().out
    for phrase in ("sticky actions 0.5", "flicker 0.25", "epsilon 0,", "up to 3 no-ops", "cap 40 steps", "always LEFT"):
        assert phrase in output
    drqn.play(policy="random", **settings)
    assert set(np.concatenate(envs[1].action_history[1:])) == {0, 1, 2}
    with pytest.raises(drqn.BadInput, match="Did you mean LEFT"):
        drqn.play(policy="constant", constant_action="lef")
