"""The stored core states of demonstrations."""

import numpy as np
from numpy.testing import assert_allclose
from run_helpers import TINY_SETTINGS, run_training
from stub_envs import CueEnv

import drqn
from drqn.training.demonstration_states import DemonstrationStateRefresher


def test_demonstration_states_equal_those_of_an_unroll_from_the_episode_start(use_env, agents, monkeypatch):
    use_env(CueEnv, delay=50)
    screen = {name: TINY_SETTINGS[name] for name in ("screen_height", "screen_width")}
    drqn.play(policy="random", output="episodes.npz", episodes=6, seed=1, **screen)
    refreshes, refresh_states = [], DemonstrationStateRefresher.refresh_states

    def record_refresh(refresher):
        refresh_states(refresher)
        refreshes.append(refresher._demonstrations.read(0, refresher._demonstrations.end))

    monkeypatch.setattr(DemonstrationStateRefresher, "refresh_states", record_refresh)
    settings = {"network_type": "drqn", "stored_state": True, "min_history": 0, "action_input": True}
    run_training(demonstrations="episodes.npz", pretrain_updates=3, steps=2, learning_rate=1e-9, **settings)
    assert len(refreshes) == 3  # Before the first update, after it, and after the second.

    timesteps = refreshes[0]
    for start in np.flatnonzero(timesteps["first"][:-1] & ~timesteps["first"][1:]):
        prefix = {name: column[start : start + 8] for name, column in timesteps.items()}
        observation = {"frame": prefix["frame"][:, :, None]}
        inputs = {name: prefix[name] for name in ("first", "previous_action")}
        expected = agents[0].network(observation, **inputs).core_state
        assert np.abs(expected).max() > 0.01
        assert_allclose(timesteps["state"][start + 8], expected, atol=1e-3)
