"""The defaults of Gymnasium environments, and the normalization of their rewards."""

import dataclasses
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from run_helpers import FIXTURES

import drqn
from drqn.agents.reward_normalizer import RewardNormalizer
from drqn.commands import resolve
from drqn.commands.env_options import create_env_options
from drqn.config import Config
from drqn.config.agents import AGENT_SPECS
from drqn.config.applicability import UnusedSetting
from drqn.config.loading import parse_values
from drqn.runtime.console import format_score
from drqn.specs import EnvSpec
from drqn.storage.checkpoint import read_checkpoint

ACTIONS = ("0", "1")
SPECS = {
    "vector": EnvSpec((0, 0), ACTIONS, vector_size=4),
    "grid": EnvSpec((5, 7), ACTIONS, channel_count=2, grid_value_counts=(2, 9)),
    "image": EnvSpec((84, 84), ACTIONS, channel_count=3),
}
AGENT_SETTINGS = [{"agent": agent} for agent in AGENT_SPECS]
AGENT_SETTINGS += [
    {"agent": agent, "network_type": "drqn"} for agent, spec in AGENT_SPECS.items() if spec.supports_core
]


class Lottery(gymnasium.Env):
    """Action 0 returns 20 units. Action 1 has a median of 0 and a mean of 100."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    unit = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.integers(2)]), {}

    def step(self, action):
        reward = 1000.0 * (self.np_random.random() < 0.1) if action else 20.0
        return np.float32([0]), self.unit * reward, True, False, {}


def resolve_config(kind="vector", **settings):
    request, spec = parse_values({"env_name": "CartPole-v1"} | settings), SPECS[kind]
    if settings.get("agent") == "ddpg":
        spec = dataclasses.replace(spec, action_bounds=((-1, 1),) * 2)
    return resolve.complete_config(request, resolve.resolve_new_run_config(request), spec)


def observe_episode(normalizer, *rewards):
    for index, reward in enumerate((0, *rewards)):
        normalizer.observe(np.float32([reward, 0]), np.array([index == 0, False]))


@pytest.mark.parametrize("preset", [None, "control"])
@pytest.mark.parametrize("settings", AGENT_SETTINGS, ids=str)
def test_defaults_are_valid_and_maximize_the_expected_return(settings, preset):
    configs = [resolve_config(kind, preset=preset, **settings) for kind in SPECS]
    assert [config.defaults_kind for config in configs] == list(SPECS)
    for config in configs:
        assert (config.normalize_rewards, config.reward_clip) == (True, 0)
        assert config.is_on_policy or config.huber_delta == 0
        # The environments were created before the kind was known.
        assert create_env_options(config) == create_env_options(configs[0])


def test_emulators_and_other_presets_keep_their_defaults():
    assert resolve.resolve_new_run_config({"env_name": "Pong", "seed": 1}) == Config(
        env_name="Pong", seed=1, sticky_actions=0
    )
    config = resolve_config("image", preset="nature")
    assert (config.normalize_rewards, config.reward_clip, config.layer_norm) == (False, 1, False)


def test_explicit_settings_override_the_defaults_of_the_actual_kind():
    assert resolve_config("image", frame_differences=True, batch_size=7).batch_size == 7
    with pytest.raises(UnusedSetting, match="--history_len above 1"):
        resolve_config("grid", frame_differences=True)


def test_convolutions_are_validated_against_the_grid():
    assert resolve_config("grid", preset="control").conv_layers == ("16x3x1",)
    with pytest.raises(drqn.BadInput, match=r"at least 6x6 inputs.*grid of 5x7"):
        resolve_config("grid", conv_layers="8x6x1")


@pytest.mark.parametrize("settings", [{"reward_scale": 0.5}, {"reward_clip": 2}, {"value_bins": 11, "value_limit": 9}])
def test_setting_in_reward_units_disables_normalization(settings):
    assert not resolve_config(preset="control", **settings).normalize_rewards


def test_version_1_settings_keep_their_meaning():
    run = FIXTURES / "format-1" / "features" / "ppo-continuous"
    saved = json.loads((run / "settings.json").read_text())
    config = resolve.resolve_new_run_config({"config": str(run / "settings.json")})
    assert (config.normalize_rewards, config.legacy_observations) == (False, True)
    repeated = json.loads(json.dumps(config.get_model_settings()))
    assert {name: repeated[name] for name in ("reward_scale", "reward_clip", "num_envs")}.items() <= saved.items()


def test_run_with_a_fixed_reward_scale_resumes_under_the_control_preset():
    saved = resolve_config(preset="control", reward_scale=0.1, huber_delta=1).get_checkpoint_settings()
    config = resolve.resolve_resume_config({"preset": "control", "run_name": "a"}, saved)
    assert (config.normalize_rewards, config.reward_scale, config.huber_delta) == (False, 0.1, 1)


def test_scale_follows_the_largest_discounted_sum_of_an_episode():
    normalizer = RewardNormalizer(discount=0.5, normalized_return=10)
    observe_episode(normalizer, 0, 0)
    assert normalizer.scale is None
    observe_episode(normalizer, 2, 4)
    assert normalizer.scale == 10 / 5
    observe_episode(normalizer, 4)
    assert normalizer.scale == 10 / 5
    observe_episode(normalizer, -1000, 0)
    assert normalizer.scale_rewards({"reward": np.float32([-1000, 4])})["reward"] == pytest.approx([-10, 0.04])


@pytest.mark.parametrize("unit", [1e-5, 1e3])
def test_q_values_are_expected_returns_at_any_reward_magnitude(monkeypatch, unit):
    monkeypatch.setattr(Lottery, "unit", unit)
    result = drqn.train(env_name=Lottery, steps=6000, num_envs=64, dense_layers=[64], seed=1)
    assert drqn.load(result.model).q_values(vectors=[[[0]]])[0] / unit == pytest.approx([20, 100], abs=30)


def test_environments_are_created_again_for_a_grids_num_envs(agents, eager_execution):
    def create_env():
        space = gymnasium.spaces.Box(0, 1, (5, 5), bool)
        return gymnasium.wrappers.TransformObservation(Lottery(), lambda _: np.eye(5, dtype=bool), space)

    config = drqn.load(drqn.train(env_name=create_env, steps=1).model).config
    assert (config.num_envs, config.encoder, len(agents[0].timestep.first)) == (64, "dense", 64)


def test_one_hot_elements_are_not_centered(agents, eager_execution):
    def create_env():
        space = gymnasium.spaces.Tuple((gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)))
        return gymnasium.wrappers.TransformObservation(Lottery(), lambda _: (np.float32([5]), 1), space)

    drqn.train(env_name=create_env, steps=64, train_start=48, dense_layers=[4])
    assert agents[0].network.preprocessor.vector_bounds.numpy().tolist() == [[5, -1, -1], [5, 1, 1]]


def test_scale_is_resumed_and_inherited_by_a_warm_start(monkeypatch):
    settings = {"env_name": Lottery, "dense_layers": [4], "seed": 1, "normalized_return": 10}
    run = drqn.train(**settings, steps=800).run
    monkeypatch.setattr(Lottery, "unit", 0.5)  # A new measurement would give twice the scale.
    drqn.train(**settings, restore=run, steps=900)
    warm_start = drqn.train(**settings, net_path=run, steps=800)
    assert read_checkpoint(Path(run)).agent["measured_reward_scale"] == 0.01
    assert drqn.load(warm_start.model).config.measured_reward_scale == 0.01


@pytest.mark.parametrize(("score", "text"), [(0.9634, "0.963"), (-0.0012, "-0.00120"), (0, "0.0"), (476.25, "476.2")])
def test_scores_below_1_have_three_significant_digits(score, text):
    assert format_score(score) == text
