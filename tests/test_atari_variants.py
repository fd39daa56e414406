"""Atari modes, difficulties and observation types, against ale-py's own Gymnasium environment."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from ale_py.env import AtariEnv
from env_helpers import create_test_envs, run_actions, run_episode, step_envs
from usage_error_helpers import assert_usage_error

import drqn
from drqn.commands import resolve
from drqn.config import Config
from drqn.envs.atari_games import find_baseline_rom
from drqn.envs.atari_pools import SerialPool, ThreadedPool, get_pool_type
from drqn.networks.preprocessing import Preprocessor
from drqn.reports.groups import compare_runs
from drqn.reports.runs import read_runs
from drqn.storage.models import open_model

NATIVE_RESOLUTION = {"screen_height": 210, "screen_width": 160}
FIRE = 1
TINY_RUN = {"steps": 120, "train_start": 64, "num_envs": 2, "mem_size": 200, "eval_freq": 0, "batch_size": 4}


def sample_actions(count, action_count=3):
    return np.random.default_rng(0).integers(action_count, size=count)


def get_observations(timesteps):
    return (timesteps.frame if timesteps.frame.size else timesteps.vector)[:, 0]


@pytest.mark.parametrize(
    ("game", "mode", "difficulty", "obs_type"),
    [
        ("space_invaders", 9, None, "grayscale"),
        ("space_invaders", None, 1, "grayscale"),
        ("space_invaders", None, None, "rgb"),
        ("space_invaders", None, None, "ram"),
        ("space_invaders", 0, 0, "grayscale"),
        ("centipede", 86, 0, "rgb"),
        ("space_invaders", 9, 1, "ram"),
    ],
)
def test_observations_and_rewards_equal_those_of_ale_py(game, mode, difficulty, obs_type):
    actions = sample_actions(150)
    settings = {"game_mode": mode, "game_difficulty": difficulty, "obs_type": obs_type, "max_pool": False}
    with create_test_envs(env_name=game, random_start=0, **settings, **NATIVE_RESOLUTION) as envs:
        timesteps = run_actions(envs, actions)
    reference = AtariEnv(game, mode, difficulty, obs_type, repeat_action_probability=0)
    first_observation, _ = reference.reset(seed=0)
    observations, rewards, *_ = zip(*map(reference.step, actions), strict=True)
    assert any(rewards)
    np.testing.assert_array_equal(get_observations(timesteps), [first_observation, *observations])
    np.testing.assert_array_equal(timesteps.score[1:, 0], rewards)


@pytest.mark.parametrize("settings", [{}, {"obs_type": "rgb", "screen_width": 50}, {"full_action_space": True}])
def test_serial_pool_preprocesses_as_the_threaded_pool_does(settings, monkeypatch):
    def run_with_pool(pool_type):
        monkeypatch.setattr("drqn.envs.atari.get_pool_type", lambda options: pool_type)
        with create_test_envs(env_name="SpaceInvaders", random_start=0, max_steps=70, **settings) as envs:
            return run_actions(envs, sample_actions(100, envs.spec.action_count))

    for actual, expected in zip(run_with_pool(SerialPool), run_with_pool(ThreadedPool), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("variant", [{"game_mode": 4}, {"obs_type": "ram"}])
def test_protocol_applies_to_every_variant(variant):
    def run_two_envs(**settings):
        with create_test_envs(2, env_name="Breakout", **variant, **settings) as envs:
            timesteps = run_actions(envs, sample_actions(30, 4))
        return np.moveaxis(timesteps.frame if timesteps.frame.size else timesteps.vector, 1, 0)

    assert np.array_equal(*run_two_envs(random_start=0))
    assert not np.array_equal(*run_two_envs(random_start=0, sticky_actions=0.25))
    assert not np.array_equal(*run_two_envs(random_start=30))
    np.testing.assert_array_equal(run_two_envs(sticky_actions=0.25), run_two_envs(sticky_actions=0.25))
    with create_test_envs(env_name="Breakout", **variant) as envs:
        episode = run_episode(envs, FIRE)
        assert (episode.discount == 0).sum() == episode.life_lost.sum() == 5
        assert step_envs(envs).first.all()
        assert step_envs(envs).discount.all()


def test_rendered_frame_shows_the_selected_mode():
    settings = {"env_name": "Freeway", "game_mode": 3, "sticky_actions": 0.25, "obs_type": "rgb"}
    with create_test_envs(render_frames=True, **settings) as envs:
        frame = run_actions(envs, sample_actions(20)).frame[-1, 0]
        np.testing.assert_array_equal(cv2.resize(envs.render_frame(), (84, 84), interpolation=cv2.INTER_AREA), frame)


def test_explicit_default_variant_uses_the_threaded_pool():
    assert get_pool_type(resolve.resolve_new_run_config({"env_name": "Centipede", "game_mode": 22})) is ThreadedPool


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--game_mode=1"], "Breakout has no --game_mode=1. Its modes are: 0, 4, 8"),
        (["--env_name=Pong", "--game_difficulty=4"], "Its difficulties are: 0, 1, 2, 3"),
        (["--env_name=CartPole-v1", "--game_mode=0"], "needs an Atari game"),
        (["--gym=retro", "--env_name=Airstriker-Genesis", "--obs_type=ram"], "needs an Atari game"),
        (["--obs_type=ram", "--screen_height=42"], "needs image observations"),
        (["--obs_type=ram", "--max_pool=False"], "needs image observations"),
        (["--env_name=Breakout-ram-v4"], "add --obs_type=ram"),
        (["--env_name=ale_py:ALE/Brekout-v5"], "Did you mean Breakout"),
    ],
)
def test_invalid_variant_is_a_usage_error(arguments, message):
    assert_usage_error(*arguments, match=message)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env_name": "ale_py:ALE/Breakout-v5"}, "breakout"),
        ({"env_name": "Breakout", "game_mode": 0, "game_difficulty": 0, "obs_type": "ram"}, "breakout"),
        ({"env_name": "Centipede", "game_mode": 22}, "centipede"),
        ({"env_name": "Centipede", "game_mode": 86}, None),
        ({"env_name": "Breakout", "game_difficulty": 1}, None),
        ({"env_name": "Pong", "gym": "retro"}, None),
    ],
)
def test_baseline_applies_only_to_the_default_variant(settings, expected):
    assert find_baseline_rom(settings) == expected


def test_report_separates_variants_and_normalizes_only_the_default():
    variants = [{}, {"game_mode": 0}, {"game_mode": 4}, {"game_mode": 4, "game_difficulty": 0}, {"game_difficulty": 1}]
    for index, variant in enumerate(variants):
        Path(f"runs/{index}").mkdir(parents=True)
        settings = Config(env_name="Breakout", seed=index, **variant).get_model_settings()
        Path(f"runs/{index}/settings.json").write_text(json.dumps(settings))
        Path(f"runs/{index}/games.csv").write_text("steps,seconds,score,length,truncated\n100,1,30,100,0\n")
    comparisons = compare_runs(read_runs([Path("runs")]))
    is_normalized = {item.title: bool(item.normalize_scores(item.groups[0].runs)) for item in comparisons}
    assert is_normalized == {"Breakout": True, "Breakout, mode 4": False, "Breakout, difficulty 1": False}


def test_play_omits_the_normalized_score_of_another_mode():
    settings = {"policy": "constant", "constant_action": "FIRE", "episodes": 1, "env_name": "Breakout"}
    assert drqn.play(None, game_mode=0, **settings).human_normalized is not None
    assert drqn.play(None, game_mode=4, **settings).human_normalized is None


@pytest.mark.parametrize(("obs_type", "center", "maximum"), [("ram", False, 1), ("ram", True, 2), ("rgb", True, 0)])
def test_network_inputs_are_scaled_and_a_blank_frame_is_zero(obs_type, center, maximum):
    with create_test_envs(obs_type=obs_type) as envs:
        spec = envs.spec
    preprocessor = Preprocessor(spec, center=center)
    for statistic in preprocessor.get_named_weights().values():
        statistic.assign(np.ones(statistic.shape))
    observation = {"vector": np.full((1, 2, 128), 255, np.float32)}
    if spec.has_frames:
        observation = {"frame": np.zeros((1, 2, *spec.stored_frame_shape), np.uint8)}
    (inputs,) = preprocessor(observation).values()
    assert np.abs(inputs).max() == pytest.approx(maximum, abs=0.02)


@pytest.mark.parametrize(("obs_type", "network_type"), [("ram", "drqn"), ("rgb", "dqn")])
def test_variant_is_saved_and_play_overrides_it(obs_type, network_type):
    env_name = "ale_py:ALE/Freeway-v5"
    variant = {"obs_type": obs_type, "game_mode": 1, "game_difficulty": 1}
    result = drqn.train(preset="fast", env_name=env_name, network_type=network_type, **variant, **TINY_RUN)
    assert result.updates
    assert variant.items() <= json.loads(Path(result.run, "settings.json").read_bytes()).items()
    model = open_model(result.model)
    config = resolve.resolve_play_config({"train": False, "game_mode": 5}, model)
    assert (config.game_mode, config.game_difficulty, config.obs_type, config.sticky_actions) == (5, 1, obs_type, 0.25)
    assert resolve.resolve_new_run_config({"env_name": "Pong"}, model).game_mode is None
    assert_usage_error("--train=False", f"--net_path={result.model}", "--obs_type=grayscale", match="cannot change")
    assert_usage_error(f"--restore={result.run}", "--game_mode=2", match="cannot change")
    observation, _ = AtariEnv("freeway", obs_type=obs_type).reset()
    assert drqn.load(result.model).predict(observation)[0] in range(3)
