"""The memory preset, the T-maze, and each core in complete runs."""

import gymnasium
import numpy as np
import pytest
from agent_helpers import AgentHarness
from numpy.testing import assert_allclose
from run_helpers import run_training
from stub_envs import EndlessEnv
from usage_error_helpers import assert_usage_error

import drqn
from drqn.commands.resolve import resolve_new_run_config
from drqn.config.applicability import DQN, DRQN, REQUIREMENTS
from drqn.envs.tmaze import DELAY_REWARD, EAST, NORTH, SOUTH, WEST, TMaze
from drqn.networks.scan import MAX_STATIC_LENGTH
from drqn.specs import EnvSpec

TMAZE = {"preset": "memory", "env_name": "drqn/TMaze-v0", "env_kwargs": {"length": 30}, "seed": 1, "device": "cpu"}
SMALL_RUN = {"steps": 16_000, "num_envs": 16, "train_start": 1000, "train_freq": 64, "eval_freq": 0, "n_step": 2}
SMALL_RUN |= {"dense_layers": [16], "head_layers": [16]}
SMALL_CORE = {"lstm_size": 16, "states_to_update": 256, "min_history": 0}


def test_tmaze_is_solved_by_the_core_state_before_and_after_a_resume():
    run = drqn.train(**TMAZE, **SMALL_RUN, **SMALL_CORE)
    assert drqn.play(run.model, episodes=20, seed=2).mean == 1
    assert abs(drqn.play(run.model, episodes=100, seed=2, state_reset_freq=20).mean) < 0.3
    resumed = drqn.train(restore=run.run, steps=run.steps + 1600)
    assert resumed.updates == run.updates + 25
    assert drqn.play(resumed.model, episodes=20, seed=2).mean == 1


def test_control_differs_only_in_the_core_and_has_as_many_timesteps_per_batch():
    recurrent, control = (resolve_new_run_config(TMAZE | {"network_type": name}) for name in ("drqn", "dqn"))
    shared_names = [name for name, row in REQUIREMENTS.items() if DQN not in row and DRQN not in row]
    differing_names = {name for name in shared_names if getattr(recurrent, name) != getattr(control, name)}
    assert differing_names == {"network_type", "batch_size"}
    assert (control.stack_size, control.batch_size) == (1, recurrent.batch_size * recurrent.states_to_update)


@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "ppo", "core": "gru", "env_name": "CartPole-v1"},
        {"agent": "a2c", "core": "lru"},
        {"core": "lstm", "whole_episodes": True, "max_steps": 7},
    ],
    ids=lambda settings: settings["core"],
)
def test_long_sequences_train_the_core(settings, use_env):
    if "env_name" not in settings:
        use_env(EndlessEnv)
    length = MAX_STATIC_LENGTH + 1
    settings = settings | {"network_type": "drqn", "states_to_update": length, "eval_freq": 0}
    if "agent" in settings:
        settings |= {"rollout_steps": length, "num_envs": 2}
    untrained, trained = (drqn.load(run_training(**settings, steps=steps).model).network.core for steps in (2, 80))
    for before, after in zip(untrained.get_weights(), trained.get_weights(), strict=True):
        assert np.isfinite(after).all()
        assert (before != after).any()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--stored_state=True", "needs --stored_state=False"),
        ("--priority_exponent=0.5", "needs --priority_exponent=0"),
        ("--states_to_update=100", "lower --min_history"),
        ("--demonstrations=episodes.npz", "--batch_size above 1"),
        ("--standardize_grid=True", "needs a grid of categories"),
        ("--mem_size=1000", "cannot hold one sample"),
        ('--env_kwargs={"length": 0}', "length must be an integer of at least 1"),
        ('--env_kwargs={"walk": "no"}', "walk must be true or false"),
    ],
)
def test_invalid_setting_is_rejected(flag, message):
    assert_usage_error("--preset=memory", "--env_name=drqn/TMaze-v0", flag, match=message)


@pytest.mark.usefixtures("eager_execution")
def test_standardized_grid_is_centered_and_a_rare_category_outweighs_a_common_one():
    spec = EnvSpec((3, 3), ("A", "B"), grid_value_counts=(3,))
    harness = AgentHarness(spec=spec, encoder="dense", history_len=1, standardize_grid=True)
    timesteps = harness.create_timesteps(50, 2)
    grids = timesteps["frame"] = np.zeros_like(timesteps["frame"])
    grids[0, :, 0, 0], grids[::2, :, 1, 1] = 2, 1
    harness.replay.write(0, timesteps)
    harness.learner.measure_input_statistics(harness.replay)
    for network in (harness.network, harness.learner.target_network):
        planes = network.preprocessor.normalize_frames(grids).numpy()
        assert_allclose(planes.mean(axis=(0, 1)), 0, atol=1e-6)
        assert not planes[:, :, 2].any()
        assert planes[0, 0, 0, 0, 2] > 5 * planes[0, 0, 1, 1, 1] > 0


@pytest.mark.parametrize("turn", [NORTH, SOUTH])
def test_only_the_first_observation_of_the_tmaze_shows_the_rewarded_turn(turn):
    env, later_observations, rewards_by_cue = gymnasium.make("drqn/TMaze-v0", length=3), set(), {}
    for seed in range(10):
        cue, _ = env.reset(seed=seed)
        observations, rewards, terminated, _, _ = zip(*(env.step(turn) for _ in range(4)), strict=True)
        assert terminated == (False, False, False, True)
        later_observations.add(observations)
        rewards_by_cue[cue] = rewards
    assert len(later_observations) == 1
    assert rewards_by_cue == {turn: (0, 0, 0, 1), 1 - turn: (0, 0, 0, -1)}


def test_walking_tmaze_penalizes_delays_and_has_a_time_limit():
    env = TMaze(length=2, walk=True)
    cue, _ = env.reset(seed=0)
    rewards = [env.step(action)[1] for action in (NORTH, EAST, WEST, EAST, EAST, cue)]
    assert rewards == [DELAY_REWARD, 0, DELAY_REWARD, 0, 0, 1]
    env.reset()
    assert [env.step(WEST)[3] for _ in range(6)] == [False] * 5 + [True]
