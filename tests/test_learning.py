"""Every agent and network learns through the whole training loop. On `CueEnv`, a random policy scores 0.5."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from run_helpers import call_with_applicable, run_training
from stub_envs import CueEnv

import drqn

COMMON = {"seed": 1, "device": "cpu", "gamma": 0.9, "test_step": 10**6}
Q_SETTINGS = COMMON | {
    "num_envs": 16,
    "mem_size": 4000,
    "batch_size": 32,
    "train_start": 200,
    "train_freq": 16,
    "update_freq": 320,
    "epsilon_decay_episodes": 2000,
    "epsilon_end": 0.1,
    "learning_rate": 0.005,
}
PIXELS = COMMON | {"screen_height": 8, "screen_width": 8, "conv_layers": "8x4x4", "dense_layers": "16", "num_envs": 32}
POLICY_SETTINGS = {
    "a2c": {"rollout_steps": 4, "learning_rate": 0.01, "optimizer_epsilon": 1e-5},
    "ppo": {"rollout_steps": 8, "learning_rate": 0.005, "epochs": 3, "batch_size": 64, "clip_range": 0.3},
    "trpo": {"rollout_steps": 8, "learning_rate": 0.005, "epochs": 2, "max_kl": 0.05, "cg_iterations": 5},
    "ddpg": {
        "head_layers": "32",
        "train_start": 64,
        "train_freq": 8,
        "epsilon_decay_episodes": 500,
        "learning_rate": 0.01,
    },
}


class ContinuousBanditEnv(gymnasium.Env):
    """One step, whose observation is -1 or 1. The reward is minus the action's distance from 3 or 7 respectively."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(2, 8, (1, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.choice(np.float32([-1, 1]), 1)
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation, -abs(action.item() - 5 - 2 * self.observation.item()), True, False, {}


def train_and_score_q_agent(**settings):
    model = call_with_applicable(run_training, Q_SETTINGS, **settings).model
    return drqn.play(model, episodes=100, play_epsilon=0, num_envs=8, seed=2).mean


def train_and_score_policy_agent(agent, **settings):
    model = drqn.train(agent=agent, **PIXELS | POLICY_SETTINGS[agent] | settings).model
    return drqn.play(model, episodes=50, play_sampling=False, num_envs=8, seed=2).mean


def test_dqn_learns_from_pixels_with_the_original_optimizer_and_initializer(use_env):
    use_env(CueEnv)
    assert train_and_score_q_agent(steps=4000, lr_method="rmsprop", learning_rate=0.001, initializer="normal") == 1


def test_drqn_recalls_a_cue_after_six_frames(use_env):
    use_env(CueEnv, delay=6)
    assert train_and_score_q_agent(steps=10_000, network_type="drqn", min_history=1, states_to_update=8) == 1


def test_dqn_cannot_recall_a_cue_from_before_its_frame_stack(use_env):
    use_env(CueEnv, delay=6)
    assert 0.3 <= train_and_score_q_agent(steps=10_000) <= 0.7


@pytest.mark.parametrize(
    "settings",
    [
        {"double_q": True, "dueling": True, "n_step": 3, "center_input": True, "frame_differences": True}
        | {"value_bins": 21, "action_gap": 0.5, "epsilon_hold": 4, "layer_norm": True}
        | {"priority_exponent": 0.6, "target_tau": 0.1, "update_freq": 16},
        {"network_type": "drqn", "next_frame_loss": 0.01, "head_layers": "16"}
        | dict.fromkeys(("stored_state", "action_input", "lstm_bypass", "skip_blank_frames", "noisy"), True)
        | {"epsilon_start": 0, "epsilon_end": 0, "n_step": 2, "td_lambda": 0.7, "target_network": False},
    ],
    ids=["dqn", "drqn"],
)
def test_q_agents_learn_with_combined_extensions(use_env, settings):
    use_env(CueEnv, delay=1)
    assert train_and_score_q_agent(steps=4000, **settings) == 1


@pytest.mark.parametrize("agent", ["a2c", "ppo", "trpo"])
def test_policy_agents_learn_from_pixels(use_env, agent):
    use_env(CueEnv, delay=1)
    assert train_and_score_policy_agent(agent, steps=8000) == 1


def test_feedforward_policy_cannot_recall_a_cue_without_a_frame_stack(use_env):
    use_env(CueEnv, delay=1)
    assert 0.3 <= train_and_score_policy_agent("a2c", steps=8000, history_len=1) <= 0.7


@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_recurrent_policies_recall_a_cue(use_env, agent):
    use_env(CueEnv, delay=2)
    core_settings = {"network_type": "drqn", "lstm_size": 16, "states_to_update": 4, "rollout_steps": 8}
    assert train_and_score_policy_agent(agent, steps=25_000, **core_settings) == 1


@pytest.mark.parametrize(("agent", "steps"), [("ppo", 10_000), ("ddpg", 5000)])
def test_policy_agents_learn_continuous_actions_within_their_bounds(agent, steps):
    settings = COMMON | POLICY_SETTINGS[agent] | {"preset": "control", "dense_layers": "16", "eval_freq": 0}
    result = drqn.train(env_name=ContinuousBanditEnv, agent=agent, steps=steps, reward_scale=1, **settings)
    assert_allclose(drqn.load(result.model).best_actions(vectors=[[[-1]], [[1]]]), [[3], [7]], atol=0.6)


def test_random_continuous_policy_has_its_expected_score():
    result = drqn.play(policy="random", env_name=ContinuousBanditEnv, episodes=300, seed=1)
    assert result.mean == pytest.approx(-13 / 6, abs=0.25)
