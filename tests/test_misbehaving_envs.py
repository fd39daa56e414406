"""Gymnasium environments that deviate from the API, and the settings that configure an environment."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from env_helpers import run_actions
from gymnasium import spaces
from gymnasium_envs import SampledEnv, open_envs
from run_helpers import read_column, read_events, read_table, run_command, run_training

import drqn
from drqn.commands.env_options import validate_eval_env
from drqn.config import Config
from drqn.envs.gymnasium_names import register_factory
from drqn.errors import EnvCrashed
from drqn.storage.checkpoint import read_saved_steps

pytestmark = pytest.mark.usefixtures("eager_execution")


class RewardEnv(SampledEnv):
    def __init__(self, reward=1.0, size=1):
        super().__init__(spaces.Box(0, 1, (size,)))
        self.reward = reward

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        info = {"is_success": np.bool_(terminated), "a,b": np.float32([self.step_count]), "text": "1", "nan": np.nan}
        return observation, self.reward, np.array([terminated]), truncated, info


class SingleInstanceEnv(SampledEnv):
    is_running = False

    def __init__(self):
        if SingleInstanceEnv.is_running:
            raise RuntimeError("the simulator is already running")
        super().__init__()
        SingleInstanceEnv.is_running = True

    def close(self):
        SingleInstanceEnv.is_running = False


def double_rewards(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def add_one_to_rewards(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)


@pytest.mark.parametrize("reward", [np.float32([2]), np.array([[2]]), [2], np.int8(2)])
def test_reward_may_be_an_array_of_one_element(reward):
    with open_envs(lambda: RewardEnv(reward), count=2) as envs:
        assert run_actions(envs, [0]).reward.tolist() == [[0, 0], [2, 2]]


@pytest.mark.parametrize("reward", [np.ones(2), None, "1"])
def test_reward_that_is_not_one_number_is_an_error(reward):
    with open_envs(lambda: RewardEnv(reward)) as envs, pytest.raises(EnvCrashed, match="one number as reward"):
        run_actions(envs, [0])


@pytest.mark.parametrize(
    "reset", [lambda self, **options: np.zeros((2, 1)), lambda self, **options: (0, 1), lambda self: np.zeros(1)]
)
def test_old_reset_api_is_rejected_before_anything_is_written(reset, tmp_path):
    with pytest.raises(drqn.BadInput, match=r"old gym API.*must return \(observation, info\)"):
        run_training(env_name=type("OldEnv", (SampledEnv,), {"reset": reset}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gymnasium.wrappers.TimeLimit(env, 5)])
def test_old_step_api_is_named_in_the_error(wrap):
    env_type = type("OldEnv", (SampledEnv,), {"step": lambda self, action: (np.zeros(1), 0, False, {})})
    with open_envs(lambda: wrap(env_type())) as envs, pytest.raises(EnvCrashed, match="old gym API"):
        run_actions(envs, [0])


def test_single_instance_simulator_trains_evaluates_and_plays():
    with pytest.raises(drqn.BadInput, match=r"already running.*pass --num_envs=1"):
        run_training(env_name=SingleInstanceEnv)
    result = run_training(env_name=SingleInstanceEnv, num_envs=1, steps=30, eval_freq=10, eval_episodes=3)
    assert read_column(result.run, "evaluations.csv", "score") == [3, 3, 3]
    assert set(read_column(result.run, "games.csv", "score")) == {3}  # An interrupted episode is not logged.
    assert drqn.play(result.model, env_name=SingleInstanceEnv, episodes=4).scores == [3] * 4
    assert not SingleInstanceEnv.is_running


def test_exit_in_step_saves_the_run_and_fails():
    class ExitingEnv(SampledEnv):
        def step(self, action):
            return sys.exit() if self.step_count == 2 else super().step(action)

    with pytest.raises(drqn.RunFailed, match="raised SystemExit"):
        run_training(env_name=ExitingEnv, run_name="run")
    assert read_saved_steps(Path("saved_session/net/run")) == 6


@pytest.mark.skipif(sys.platform == "win32", reason="loads the C library of a POSIX system")
def test_json_output_survives_native_output_and_an_error_in_close():
    Path("noisy.py").write_text(
        "import ctypes, os, gymnasium\n"
        "class Noisy(gymnasium.Wrapper):\n"
        "    def close(self):\n"
        "        os.write(1, b'unbuffered\\n')\n"
        "        ctypes.CDLL(None).puts(b'buffered')\n"
        "        raise ConnectionError('disconnected')\n"
    )
    flags = "--train=False --policy=random --env_name=CartPole-v1 --env_wrappers=noisy:Noisy --episodes=2 --json"
    process = run_command(*flags.split())
    assert len(json.loads(process.stdout)["scores"]) == 2
    assert process.stderr.count("buffered\n") == 4
    assert process.stderr.count("ConnectionError in close") == 1


def test_kwargs_and_wrappers_apply_in_order():
    settings = {"env_kwargs": {"reward": 5}, "env_wrappers": [double_rewards, add_one_to_rewards]}
    assert drqn.play(policy="random", env_name=RewardEnv, episodes=1, **settings).scores == [33]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_kwargs": {"rewad": 5}}, "unexpected keyword argument 'rewad'"),
        ({"env_wrappers": "no_such_module:Wrapper"}, "--env_wrappers=no_such_module:Wrapper cannot be imported"),
        ({"env_wrappers": "builtins:id"}, "must return an environment"),
    ],
)
def test_invalid_kwargs_or_wrappers_are_rejected(settings, message):
    with pytest.raises(drqn.BadInput, match=message):
        drqn.play(policy="random", env_name=RewardEnv, **settings)


def test_evaluation_uses_its_own_kwargs_and_info_values_are_logged():
    settings = {"env_kwargs": {"reward": 2}, "eval_env_kwargs": {"reward": 5}, "eval_freq": 20, "eval_episodes": 1}
    result = run_training(env_name=RewardEnv, steps=20, test_step=20, **settings)
    episode, (evaluation,) = read_table(result.run, "games.csv")[0], read_table(result.run, "evaluations.csv")
    assert (float(episode["score"]), float(evaluation["score"])) == (6, 15)
    for row in (episode, evaluation):
        assert {name: float(row[name]) for name in row if "/" in name} == {"info/is_success": 1, "info/a_b": 3}
    tags = read_events(next(Path("out").rglob("events.*")).parent).Tags()["tensors"]
    assert {"info/is_success", "eval/info/is_success"} <= set(tags)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval_env_kwargs": {"size": 2}}, "Env spec mismatch.*vectors of 1.*vectors of 2"),
        ({"eval_env_name": "CartPol-v1"}, "--eval_env_name.*Did you mean CartPole-v1"),
    ],
)
def test_invalid_evaluation_env_is_rejected(settings, message):
    with (
        open_envs(SampledEnv) as envs,
        register_factory(RewardEnv) as env_name,
        pytest.raises(drqn.BadInput, match=message),
    ):
        validate_eval_env(Config(env_name=env_name, **settings), envs)
