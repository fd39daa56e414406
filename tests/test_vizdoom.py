"""ViZDoom, against the real game and its own Gymnasium environment."""

import contextlib
import csv
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import vizdoom
import vizdoom.gymnasium_wrapper
from env_helpers import create_test_envs, run_actions, run_episode, step_envs
from usage_error_helpers import assert_usage_error

import drqn
from drqn.commands import resolve
from drqn.commands.env_options import create_env_options
from drqn.errors import EnvCrashed
from drqn.reports.settings import normalize_settings
from drqn.runtime.seeding import draw_seed

BASIC = "VizdoomBasic-v1"
NOOP = 0


def list_games(parent=None):
    return [child for child in psutil.Process(parent).children(recursive=True) if child.name() == "vizdoom"]


def assert_exited(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def reference():
    with contextlib.closing(gymnasium.make(BASIC, frame_skip=3, screen_resolution="RES_160X120")) as env:
        yield env
    for stop_signal in (signal.SIGINT, signal.SIGTERM):  # ViZDoom replaced the native handlers.
        signal.signal(stop_signal, signal.getsignal(stop_signal))


def test_observations_and_rewards_equal_those_of_vizdoom(reference):
    actions = np.random.default_rng(0).integers(4, size=120)
    with create_test_envs(env_name=BASIC, frame_skip=3, screen_height=120, screen_width=160) as envs:
        assert envs.spec.action_names == ("NOOP", "ATTACK", "MOVE_RIGHT", "MOVE_LEFT")
        assert envs.steps_per_second == 35 / 3
        timesteps = run_actions(envs, actions)
    assert timesteps.score.max() > 0
    observation, _ = reference.reset(seed=draw_seed(np.random.default_rng(0)))
    np.testing.assert_array_equal(timesteps.frame[0, 0], observation["screen"])
    terminated = False
    for index, action in enumerate(actions, start=1):
        step = (reference.reset()[0], 0, False, False) if terminated else reference.step(action)[:4]
        observation, reward, terminated, truncated = step
        actual = timesteps.score[index, 0], timesteps.last[index, 0], timesteps.truncated[index, 0]
        assert actual == (reward, terminated, truncated)
        if not truncated:
            np.testing.assert_array_equal(timesteps.frame[index, 0], observation["screen"])
            np.testing.assert_array_equal(timesteps.vector[index, 0], observation["gamevariables"])


def test_timeout_is_a_truncation_that_bootstraps_from_a_real_frame():
    with create_test_envs(env_name="vizdoom.gymnasium_wrapper:VizdoomBasic-v1", render_frames=True) as envs:
        episode = run_episode(envs, NOOP)
        assert step_envs(envs).first.all()
        assert envs.render_frame().shape == (120, 160, 3)
    assert (len(episode.last) - 1, episode.score.sum()) == (75, -300)
    assert episode.truncated[-1] and episode.discount.all() and episode.frame[-1].any()
    assert not list(Path().iterdir())
    assert not list_games()


def test_custom_scenario_takes_a_relative_path():
    shutil.copy(Path(vizdoom.scenarios_path, "basic.wad"), "mine.wad")
    Path("mine.cfg").write_text("doom_scenario_path = mine.wad\navailable_buttons = { ATTACK }\nliving_reward = 2\n")
    with create_test_envs(env_name=BASIC, env_kwargs={"scenario_config_file": "mine.cfg"}) as envs:
        assert envs.spec.action_names == ("NOOP", "ATTACK")
        assert run_actions(envs, [NOOP]).score[-1] == 8


def test_killed_game_raises_env_crashed_and_stops_the_others():
    with create_test_envs(2, env_name=BASIC) as envs:
        envs.reset()
        games = list_games()
        games[0].kill()
        with pytest.raises(EnvCrashed, match="ViZDoom"):
            run_actions(envs, [NOOP] * 10)
    assert_exited(games)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_signal_leaves_no_process_or_file(stop_signal, tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("temporary")
    command = [sys.executable, "-m", "drqn", "--train=False", "--policy=random", f"--env_name={BASIC}"]
    with subprocess.Popen(
        [*command, "--episodes=100000", "--num_envs=1", "--render=False"],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert any(line.startswith(b"Episode 1:") for line in process.stdout)
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) == 2
        if stop_signal == signal.SIGINT:  # A scheduler signals every process of a job.
            for child in children:
                child.send_signal(stop_signal)
        os.killpg(process.pid, stop_signal)
        process.communicate()
    assert process.returncode == (130 if stop_signal == signal.SIGINT else -stop_signal)
    assert_exited(children)
    assert not [*Path().iterdir(), *temporary_directory.iterdir()]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--env_name=VizdoomBasik-v1", "Did you mean VizdoomBasic-v1"),
        ("--env_name=VizdoomDoom2MAP01-S1-v0", 'doom2.wad" does not exist. Pass its path as doom_game_path'),
        ("--sticky_actions=0.1", "needs an Atari or Retro game"),
        ('--env_kwargs={"frame_skip": 2}', "pass --frame_skip"),
        ('--env_kwargs={"episode_timout": 2}', "Unsupported key: episode_timout"),
        ('--env_kwargs={"game_args": "+sv_cheats 1"}', "game_args is not supported"),
    ],
)
def test_invalid_setting_is_a_usage_error(argument, message):
    assert_usage_error(*[f"--env_name={BASIC}"] * ("env_name" not in argument), argument, match=message)


def test_saved_env_kwargs_cannot_select_a_program_in_format_version_1():
    with pytest.raises(drqn.BadInput, match="vizdoom_path is not supported"):
        create_test_envs(env_name=BASIC, legacy_observations=True, env_kwargs={"vizdoom_path": "missing-program"})


def test_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setattr("drqn.envs.vizdoom_names.is_installed", lambda: False)
    monkeypatch.delitem(gymnasium.registry, BASIC)
    assert_usage_error(f"--env_name={BASIC}", match=r'pip install "\.\[vizdoom\]"')


def test_defaults_scale_rewards_and_frame_skip_separates_runs():
    config = resolve.resolve_new_run_config({"env_name": BASIC, "frame_skip": 6})
    assert (config.normalize_rewards, config.reward_clip) == (True, 0)
    assert config.effective_value_limit > config.normalized_return
    assert normalize_settings(config.get_model_settings())["frame_skip"] == 6


@pytest.mark.parametrize("agent", ["q", "a2c", "ppo"])
@pytest.mark.parametrize("network_type", ["dqn", "drqn"])
def test_defaults_are_valid_for_every_agent(agent, network_type):
    config = resolve.resolve_new_run_config({"env_name": BASIC, "agent": agent, "network_type": network_type})
    assert (config.screen_height, config.screen_width) == (30, 40)


def test_baseline_has_the_environment_of_training():
    baseline = resolve.resolve_play_config({"env_name": BASIC, "train": False, "policy": "random"}, None)
    assert create_env_options(baseline) == create_env_options(resolve.resolve_new_run_config({"env_name": BASIC}))


@pytest.mark.parametrize("settings", [{}, {"frame_skip": 3}, {"preset": "fast"}])
def test_play_without_a_model_has_the_frame_skip_and_size_of_a_new_run(settings):
    training = resolve.resolve_new_run_config({"env_name": BASIC} | settings)
    play = resolve.resolve_play_config({"env_name": BASIC, "train": False, "policy": "random"} | settings, None)
    for name in ("frame_skip", "screen_height", "screen_width"):
        assert getattr(play, name) == getattr(training, name)


def test_frame_skip_is_rejected_for_a_run_of_format_version_1():
    saved = resolve.resolve_new_run_config({"env_name": BASIC}).get_model_settings() | {"legacy_observations": True}
    with pytest.raises(drqn.BadInput, match="--frame_skip needs"):
        resolve.resolve_resume_config({"restore": "True", "frame_skip": 2}, saved)
    assert "frame_skip" not in normalize_settings(saved)


def test_run_logs_timeouts_and_plays():
    def halve_rewards(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward / 2)

    env = {"env_name": "VizdoomMyWayHome-v1", "env_kwargs": {"episode_timeout": 40}, "env_wrappers": [halve_rewards]}
    result = drqn.train(**env, network_type="drqn", num_envs=2, steps=100, train_start=60, mem_size=200, eval_freq=0)
    rows = list(csv.DictReader(Path(result.run, "games.csv").read_text().splitlines()))
    assert result.updates and rows
    assert all(row["truncated"] == "1" and float(row["score"]) == pytest.approx(-0.002) for row in rows)
    assert drqn.play(result.model, env_wrappers=[], episodes=1).scores == pytest.approx([-0.004])
    assert not list(Path().rglob("_vizdoom*"))
