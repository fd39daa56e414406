"""Play's record of its protocol, play under several protocols, and held-out evaluation."""

import dataclasses
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from run_helpers import FIXTURES, run_training
from stub_envs import ScriptedEnv
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.main import main
from drqn.storage.model_file import read_model

DRQN_RUN = FIXTURES / "format-1" / "drqn"
BREAKOUT_ACTIONS = ("NOOP", "FIRE", "RIGHT", "LEFT")
RELEASED_KEYS = {"scores", "mean", "interval", "truncated", "human_normalized", "steps", "steps_per_second"}


@pytest.mark.parametrize(
    "settings",
    [
        {"path": DRQN_RUN, "flicker": 0.5, "play_epsilon": 0.5, "max_steps": 150, "sticky_actions": 0.1},
        {"policy": "random", "env_name": "CartPole-v1", "env_kwargs": {"sutton_barto_reward": False}, "num_envs": 2},
        {"policy": "random", "gym": "retro", "env_name": "Airstriker-Genesis", "max_steps": 150, "num_envs": 1},
    ],
)
def test_protocol_record_repeats_the_scores(settings):
    result = drqn.play(episodes=3, **settings)
    record = json.loads(json.dumps(dataclasses.asdict(result)))
    assert record.keys() >= RELEASED_KEYS
    assert record["protocol"] == result.protocol
    assert all(result.protocol[name] == value for name, value in settings.items() if name != "path")
    assert ("frame_skip" in result.protocol) == (settings.get("env_name") != "CartPole-v1")
    assert result.model == (str(DRQN_RUN / "model.keras") if "path" in settings else None)
    assert bool(result.model_steps) == ("path" in settings)

    repeated = drqn.play(record["model"], **record["protocol"])
    assert (repeated.scores, repeated.steps, repeated.protocol) == (result.scores, result.steps, result.protocol)


def test_lists_play_every_combination_with_one_seed(capsys):
    arguments = "--train=False --policy=random --env_name=Breakout --episodes=2 --max_steps=300 --json"
    assert main([*arguments.split(), "--game_mode=0,8", "--game_difficulty=1,0"]) == 0
    output = capsys.readouterr()
    grid = json.loads(output.out)
    protocols = [result["protocol"] for result in grid["results"]]
    assert grid["varied_settings"] == ["game_mode", "game_difficulty"]
    assert [(item["game_mode"], item["game_difficulty"]) for item in protocols] == [(0, 1), (0, 0), (8, 1), (8, 0)]
    assert len({protocol["seed"] for protocol in protocols}) == 1
    assert "--game_mode=8 --game_difficulty=1: Mean of 2 episodes" in output.err
    assert [result["human_normalized"] for result in grid["results"][2:]] == [None, None]
    single = drqn.play(**protocols[2])
    assert (single.scores, single.steps) == (grid["results"][2]["scores"], grid["results"][2]["steps"])


@pytest.mark.parametrize("flicker", [[0, 0.5], np.array([0, 0.5]), "0, 0.5,0", None], ids=repr)
def test_list_comes_from_python_or_a_file_and_reaches_the_env(use_env, flicker):
    envs = use_env(ScriptedEnv, rewards=[1])
    Path("a.toml").write_text("flicker = [0, 0.5]")
    grid = drqn.play(policy="random", episodes=1, **{"config": "a.toml"} if flicker is None else {"flicker": flicker})
    assert [result.protocol["flicker"] for result in grid.results] == [env._options.flicker for env in envs] == [0, 0.5]


def test_interrupted_grid_keeps_the_completed_results(use_env, monkeypatch):
    envs, original_recv = use_env(ScriptedEnv, rewards=[1, 2, 3]), ScriptedEnv.recv

    def interrupt_second_env(env):
        if len(envs) == 2:
            signal.raise_signal(signal.SIGINT)
        return original_recv(env)

    monkeypatch.setattr(ScriptedEnv, "recv", interrupt_second_env)
    with pytest.raises(drqn.Interrupted) as interruption:
        drqn.play(policy="random", episodes=1, flicker=[0, 0.25, 0.5])
    assert [result.scores for result in interruption.value.result.results] == [[6], []]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--flicker=0,0.5", "--flicker takes a list only in play"),
        ("--game_mode=0,4", "--game_mode takes a list only in play"),
        ("--eval_flicker=0,0.5", "--eval_flicker must be a number"),
        ("BASELINE --flicker=0,5", "from 0 to 0.99, or in play a comma-separated list.*numbers like 0.25"),
        ("BASELINE --flicker=,", "--flicker must be"),
        ("BASELINE --game_mode=0,3", "--game_mode"),
        ("BASELINE --flicker=0,0.5 --video=a.mp4", "--video records one protocol"),
        ("BASELINE --env_name=CartPole-v1 --game_mode=0,1", "--game_mode needs an Atari game"),
        ("--eval_game_mode=3", "Check --eval_game_mode"),
        ("--eval_flicker=0.5 --eval_freq=0", "--eval_flicker needs --eval_freq"),
        ("--eval_retro_state=Level1", "--eval_retro_state needs --gym=retro"),
        ("--gym=retro --env_name=Airstriker-Genesis --num_envs=1 --eval_retro_state=L9", "Check --eval_retro_state"),
    ],
)
def test_invalid_list_or_evaluation_setting_is_rejected_before_any_episode(arguments, message):
    assert_usage_error(*arguments.replace("BASELINE", "--train=False --policy=random").split(), match=message)


def test_evaluation_env_has_its_own_settings_and_a_change_resets_the_best_score(use_env):
    def list_settings(envs):
        return [(env._options.flicker, env._options.game_mode, env._options.game_difficulty) for env in envs]

    envs = use_env(ScriptedEnv, rewards=[7], action_names=BREAKOUT_ACTIONS)
    run = Path(run_training(steps=10, eval_freq=10, eval_episodes=1, flicker=0.5, game_mode=4).run)
    assert set(list_settings(envs)) == {(0.5, 4, None)}
    envs = use_env(ScriptedEnv, rewards=[3], action_names=BREAKOUT_ACTIONS)
    drqn.train(restore=run, steps=20, eval_flicker=0, eval_game_mode=8, eval_game_difficulty=1)
    assert list_settings(envs) == [(0.5, 4, None), (0, 8, 1), (0, 8, 1)]  # Training, evaluation, held-out states.
    scores = {path.name: read_model(path).score for path in run.glob("best*")}
    assert scores == {"best.keras": 3, "best-000000010.keras": 7}
