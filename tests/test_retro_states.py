"""Airstriker from several states: paths, scores per state and .bk2 movies, against stable-retro's own environment."""

import contextlib
import csv
import gzip
import json
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from env_helpers import create_test_envs, run_actions
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.main import main
from drqn.commands.env_options import resolve_env_settings
from drqn.config import Config
from drqn.specs import EnvSpec
from drqn.storage import csv_log
from drqn.sweeps.identity import compute_digest

retro = pytest.importorskip("stable_retro")

GAME = "Airstriker-Genesis-v0"
AIRSTRIKER = {"gym": "retro", "env_name": GAME}
FLAGS = ("--gym=retro", f"--env_name={GAME}")
BUILT_IN_DIRECTORY = Path(retro.data.path(), "stable", GAME)
STATE_NAMES = ("Early", "Late", "Middle")
DOUBLE_SCORE = {"reward": {"variables": {"score": {"reward": 2.0}}}}


def open_reference(**options):
    return contextlib.closing(retro.make(GAME, render_mode=None, **options))


@pytest.fixture(scope="module")
def saved_states(tmp_path_factory):
    directory = tmp_path_factory.mktemp("states")
    with open_reference() as env:
        env.reset()
        for name, frame_count in (("Early", 200), ("Middle", 150), ("Late", 150)):
            for _ in range(frame_count):
                env.em.step()
            (directory / f"{name}.state").write_bytes(gzip.compress(env.em.get_state()))
    return directory


@pytest.fixture
def states(saved_states):
    return shutil.copytree(saved_states, Path("my states"))


def resolve_states(*values, **settings):
    return resolve_env_settings(Config(**AIRSTRIKER, retro_state=values, **settings)).retro_state


def test_states_resolve_from_all_names_files_and_directories(states):
    paths = tuple(str(states.absolute() / f"{name}.state") for name in STATE_NAMES)
    assert resolve_states("my states/") == resolve_states(*paths) == paths
    assert resolve_states("level1", "my states/Late.state") == ("Level1", paths[1])
    shutil.copy(paths[0], "Here.state")
    assert resolve_states("Here.state") == (str(Path("Here.state").absolute()),)
    assert resolve_states("all") == ("Level1",)
    assert resolve_states("ALL", retro_integration=states.rename(GAME).name) == ("Early", "Late", "Level1", "Middle")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--retro_state=missing/A.state", "A.state is neither a file nor a directory with .state files"),
        ("--retro_state=Level1,./Level1.state", "Two Retro states are named 'level1'"),
        ("--retro_state=./Level1.state", "cannot load .*Level1.state"),
        ("--retro_scenario=missing/a.json", "a.json is not a .json file"),
        ("--retro_scenario=broken.json", "broken.json is not a JSON object"),
    ],
)
def test_invalid_file_is_a_usage_error(argument, message):
    Path("Level1.state").write_text("not a state")
    Path("broken.json").write_text("{")
    assert_usage_error(*FLAGS, "--num_envs=1", argument, match=message)


@pytest.mark.parametrize("is_compressed", [True, False])
def test_state_and_scenario_files_give_the_observations_and_rewards_of_stable_retro(states, is_compressed):
    state_path, scenario_path = states.absolute() / "Late.state", Path("double.json").absolute()
    scenario_path.write_text(json.dumps(DOUBLE_SCORE), "utf-8" if is_compressed else "utf-8-sig")
    actions = np.random.default_rng(0).integers(3, size=300)
    with open_reference(state=str(state_path), scenario=str(scenario_path)) as reference:
        observations, rewards = [reference.reset()[0]], [0]
        for action in actions:
            buttons = [button == ("LEFT", "RIGHT", "B")[action] for button in reference.buttons]
            steps = [reference.step(buttons) for _ in range(2)]
            observations.append(steps[-1][0])
            rewards.append(sum(step[1] for step in steps))
    if not is_compressed:
        state_path.write_bytes(gzip.decompress(state_path.read_bytes()))
    height, width, _ = observations[0].shape
    settings = {"screen_height": height, "screen_width": width, "frame_skip": 2, "max_pool": False, "random_start": 0}
    settings |= {"retro_state": (str(state_path),), "retro_scenario": "double.json"}
    with create_test_envs(**AIRSTRIKER, **settings, retro_actions=("LEFT", "RIGHT", "B")) as envs:
        timesteps = run_actions(envs, actions)
    assert any(rewards)
    assert timesteps.score[:, 0].tolist() == rewards
    expected_frames = [cv2.cvtColor(observation, cv2.COLOR_RGB2GRAY) for observation in observations]
    np.testing.assert_array_equal(timesteps.frame[:, 0], expected_frames)


@pytest.mark.parametrize("num_envs", [1, 2, 4])
def test_play_gives_each_state_equally_many_episodes_and_its_own_score(states, num_envs, capsys):
    # Every frame is rewarded with the number of lives, which differs between the states.
    with open_reference() as env:
        for lives, name in enumerate(STATE_NAMES, start=1):
            env.reset()
            env.data.set_value("lives", lives)
            (states / f"{name}.state").write_bytes(env.em.get_state())
    scenario = {"reward": {"variables": {"lives": {"measurement": "absolute", "reward": 1.0}}}}
    Path("lives.json").write_text(json.dumps(scenario))
    flags = f"--train=False --policy=random --episodes=4 --max_steps=2 --num_envs={num_envs} --json=True".split()
    assert main([*FLAGS, *flags, "--retro_state=my states/", "--retro_scenario=lives.json", "--render=False"]) == 0
    output = capsys.readouterr()
    result, expected = json.loads(output.out), {"Early": 8, "Late": 16, "Middle": 24}
    assert Counter(result["states"]) == dict.fromkeys(STATE_NAMES, 2)
    assert result["scores"] == [expected[state] for state in result["states"]]
    assert result["state_means"] == expected
    assert "Late: 16" in output.err


def test_movies_replay_to_the_same_scores(states):
    settings = {"retro_state": ["my states/Late.state", "my states/Middle.state"], "sticky_actions": 0.25, "seed": 0}
    result = drqn.play(**AIRSTRIKER, **settings, policy="random", episodes=2, max_steps=300, video="a.bk2")
    replayed_scores = []
    for file_name in ("a.bk2", "a-2.bk2"):
        movie = retro.Movie(file_name)
        movie.step()
        assert movie.get_game() == GAME
        with open_reference(state=retro.State.NONE, use_restricted_actions=retro.Actions.ALL) as env:
            env.initial_state, rewards = movie.get_state(), []
            env.reset()
            while movie.step():
                rewards.append(env.step([movie.get_key(index, 0) for index in range(env.num_buttons)])[1])
        replayed_scores.append(sum(rewards))
    assert all(replayed_scores)
    assert replayed_scores == result.scores
    assert len(list(Path().glob("*.bk2"))) == 2


def test_movie_needs_a_retro_game():
    assert_usage_error("--train=False", "--policy=random", "--video=a.bk2", match="needs --gym=retro")


def test_training_logs_states_and_resumes_only_with_the_same_files(states):
    Path("script.lua").write_text("function get_reward() return 1 end")
    Path("lua.json").write_text(json.dumps({"reward": {"script": "lua:get_reward"}, "scripts": ["script.lua"]}))
    evaluations = []
    result = drqn.train(
        **AIRSTRIKER,
        retro_state="my states/Early.state,my states/Late.state",
        eval_retro_state="Level1,my states/Middle.state",
        retro_scenario="lua.json",
        **{"steps": 12, "max_steps": 2, "num_envs": 1, "mem_size": 100, "dense_layers": [4]},
        **{"eval_freq": 12, "eval_episodes": 1, "on_evaluation": evaluations.append},
    )
    rows = csv.DictReader(Path(result.run, "games.csv").read_text().splitlines())
    assert Counter(row["state"] for row in rows) == {"Early": 2, "Late": 2}
    (row,) = csv.DictReader(Path(result.run, "evaluations.csv").read_text().splitlines())
    assert float(row["state/Level1"]) == float(row["state/Middle"]) == evaluations[0]["state/Middle"] == 8

    restore, scenario = f"--restore={result.run}", "--retro_scenario=lua.json"
    assert_usage_error(restore, match="runs Lua scripts.*Pass --retro_scenario")
    assert_usage_error("export", result.run, "--output=model.tflite", match="--observation_shape.*runs Lua scripts")
    assert drqn.load(result.run).action_names
    states.rename("moved")
    assert_usage_error(restore, scenario, match="Pass its current path as --retro_state")
    moved = [restore, scenario, "--retro_state=moved/Early.state,moved/Late.state"]
    assert main(moved) == 0
    shutil.copy("moved/Middle.state", "moved/Late.state")
    assert_usage_error(*moved, match="differ from those that this run was trained with")


def test_sweep_identifies_a_run_by_the_contents_of_its_states(states):
    def compute_trial_digest(directory):
        config = resolve_env_settings(Config(**AIRSTRIKER, retro_state=(f"{directory}/",)))
        return compute_digest(config, EnvSpec((84, 84), config.retro_actions), ())

    original_digest = compute_trial_digest(states)
    states.rename("moved")
    assert compute_trial_digest("moved") == original_digest
    shutil.copy("moved/Middle.state", "moved/Late.state")
    assert compute_trial_digest("moved") != original_digest


@pytest.mark.parametrize(("state", "expected"), [("Zone, Act 1", "Zone, Act 1"), ("1.10", "1.10"), ("=1+1", "'=1+1")])
def test_state_names_stay_text_in_csv_files(state, expected):
    path = Path("games.csv")
    csv_log.append_rows(csv_log.get_pending_path(path), ("steps", "state"), [{"steps": 1, "state": state}])
    csv_log.merge_pending_rows(path)
    assert list(csv.DictReader(path.read_text().splitlines())) == [{"steps": "1", "state": expected}]
