"""The policy agents' runs: evaluation, resume, input statistics and settings."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from run_helpers import format_flags, read_column, read_flat_weights, read_table
from usage_error_helpers import assert_usage_error

import drqn
from drqn.agents.base import BaseAgent
from drqn.commands import resolve
from drqn.config.agents import AGENTS
from drqn.specs import EnvSpec

CONTROL = {"preset": "control", "dense_layers": "16", "seed": 1, "device": "cpu", "eval_freq": 0}
FAST_PPO = {"preset": "fast", "agent": "ppo", "num_envs": 2, "rollout_steps": 8, "seed": 1, "device": "cpu"}


def read_agent_state(agent):
    return agent.get_state(), agent.replay.read(agent.replay.start, agent.replay.end)


@pytest.mark.parametrize(
    ("agent", "env_name", "settings", "expected_updates"),
    [
        ("a2c", "CartPole-v1", {"rollout_steps": 4}, (150 - 2) // 8),
        ("ddpg", "Pendulum-v1", {"head_layers": "32", "train_start": 64, "train_freq": 8}, (150 - 64) // 8),
    ],
    ids=["a2c", "ddpg"],
)
def test_policy_agent_evaluates_resumes_records_and_reports(
    agent, env_name, settings, expected_updates, agents, monkeypatch
):
    intervals = {"test_step": 50, "eval_freq": 100, "eval_episodes": 1, "steps": 106, "max_steps": 6}
    result = drqn.train(agent=agent, env_name=env_name, num_envs=2, **CONTROL | settings | intervals)
    assert read_column(result.run, "evaluations.csv", "steps") == [100]
    last_summary = read_table(result.run, "summaries.csv")[-1]
    assert np.isfinite([float(last_summary[name]) for name in agents[0].learner.metric_names]).all()

    restored_states, original_train = [], BaseAgent.train

    def record_state_and_train(restored_agent, *arguments):
        restored_states.append(read_agent_state(restored_agent))
        original_train(restored_agent, *arguments)

    monkeypatch.setattr(BaseAgent, "train", record_state_and_train)
    resumed = drqn.train(restore=result.run, steps=150, eval_freq=0)
    np.testing.assert_equal(restored_states, [read_agent_state(agents[0])])
    assert resumed.updates == expected_updates
    assert drqn.play(resumed.model, episodes=1, video="play.gif", panel=True).steps == 6
    assert Path("play.gif").stat().st_size
    assert f"{env_name}-{agent}-" in drqn.report(result.run).read_text("utf-8")
    with pytest.raises(drqn.BadInput, match="best_actions"):
        drqn.load(resumed.model).q_values(vectors=np.zeros((1, 1, 3)))


def test_ppo_weights_on_atari_are_independent_of_checkpoint_freq():
    frequent, rare = (
        drqn.train(env_name="Pong", steps=60, checkpoint_freq=interval, **FAST_PPO) for interval in (22, 10**6)
    )
    assert frequent.updates == 3
    assert_array_equal(read_flat_weights(frequent.model), read_flat_weights(rare.model))
    assert json.loads(Path(frequent.run, "settings.json").read_text())["lr_method"] == "adam"


@pytest.mark.parametrize(("env_name", "statistic"), [("Pong", "mean_frame"), ("CartPole-v1", "vector_bounds")])
def test_first_update_starts_from_the_behavior_policy(env_name, statistic, agents, eager_execution):
    drqn.train(env_name=env_name, steps=18, epochs=1, **FAST_PPO)
    assert agents[0].learner.pop_metrics()["kl"] == pytest.approx(0, abs=1e-6)
    assert agents[0].network.get_named_weights()[f"preprocessor/{statistic}"].numpy().any()


def test_vector_bounds_cover_all_rollouts_and_are_saved_with_the_model():
    def create_env():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda observation: 200 * observation + 500, None)

    result = drqn.train(
        env_name=create_env, agent="a2c", rollout_steps=2, steps=960, test_step=48, gamma=0.9, **CONTROL
    )
    assert read_column(result.run, "summaries.csv", "kl")[0] < 0.05
    weights = drqn.load(result.model).network.get_named_weights()
    for key in ("preprocessor/vector_bounds", "critic1/preprocessor/vector_bounds"):
        low, high = weights[key].numpy()[:, 2]
        assert low < 460 < 540 < high  # The angles at which an episode ends, which a two-step rollout cannot reach.
    with pytest.raises(drqn.BadInput, match=r"cannot change.*action_noise"):
        drqn.train(env_name=create_env, restore=result.run, action_noise=0.1, steps=2000)


def test_rollout_memory_estimate_uses_the_observation_spec(monkeypatch):
    monkeypatch.setattr("drqn.runtime.machine.get_usable_memory", lambda: 2 * 10**9)
    settings = {"agent": "trpo", "preset": "control", "rollout_steps": 2048, "env_name": "CartPole-v1"}
    config = resolve.resolve_new_run_config(settings)
    resolve.validate_env_spec(config, EnvSpec((0, 0), ("0", "1"), vector_size=4))
    with pytest.raises(drqn.BadInput, match="Make --rollout_steps"):
        resolve.validate_env_spec(config, EnvSpec((84, 84), ("0", "1")))


def test_presets_and_files_override_agent_defaults():
    Path("custom.toml").write_text(
        "gamma = 0.5\n[drqn]\ngamma = 0.6\nlstm_size = 7\n[ppo]\ngamma = 0.7\n[ppo.drqn]\nepochs = 9"
    )
    overrides = {"agent": "ppo", "network_type": "drqn", "preset": "control", "config": "custom.toml"}
    config = resolve.resolve_new_run_config(overrides)
    assert (config.gradient_clip, config.clip_range, config.lstm_size) == (0.5, 0.2, 7)
    assert (config.gamma, config.epochs) == (0.7, 9)


@pytest.mark.parametrize("preset", [None, "control"])
@pytest.mark.parametrize("agent", AGENTS)
def test_defaults_and_presets_resolve_for_every_agent(agent, preset):
    for network_type in ("dqn",) if agent in ("trpo", "ddpg") else ("dqn", "drqn"):
        config = resolve.resolve_new_run_config({"agent": agent, "network_type": network_type, "preset": preset})
        assert config.agent == agent


@pytest.mark.parametrize(
    ("settings", "match"),
    [
        ({"agent": "ppo", "double_q": True}, "--double_q needs --agent=q: ppo does not use it"),
        ({"agent": "a2c", "batch_size": 16}, "a2c does not use it"),
        ({"agent": "trpo", "mem_size": 5000}, "trpo does not use it"),
        ({"agent": "ddpg", "clip_range": 0.3}, "needs --agent=ppo"),
        ({"agent": "a2c", "epochs": 4}, "a2c does not use it"),
        ({"agent": "ppo", "demonstrations": "demonstrations.npz"}, "--demonstrations needs --agent=q"),
        ({"agent": "ddpg", "target_noise_clip": 0.1}, "needs --target_noise"),
        ({"max_kl": 0.1}, "needs --agent=trpo"),
        ({"agent": "ppo", "preset": "nature"}, "no values for --agent=ppo"),
        ({"agent": "trpo", "network_type": "drqn"}, "has no recurrent core"),
        ({"agent": "ppo", "network_type": "drqn", "rollout_steps": 100}, "multiple"),
        ({"agent": "ppo", "num_envs": 1, "rollout_steps": 1}, "at least 2 transitions"),
        ({"agent": "ppo", "env_name": "CartPole-v1", "action_noise": 0.1}, "needs continuous actions"),
        ({"agent": "ddpg", "env_name": "CartPole-v1"}, "has Discrete actions"),
        ({"agent": "ddpg", "head_layers": "none"}, "needs --head_layers"),
        ({"env_name": "Pendulum-v1"}, "--agent=ddpg or ppo"),
        ({"train": False, "policy": "constant", "env_name": "Pendulum-v1"}, "continuous"),
    ],
)
def test_unsupported_agent_settings_are_usage_errors(settings, match):
    assert_usage_error(*format_flags(**settings), match=match)
