"""Combined discrete actions, and action masks."""

import dataclasses

import numpy as np
import pytest
from agent_helpers import VECTOR_SPEC, AgentHarness, set_constant_outputs
from env_helpers import step_envs
from gymnasium import spaces
from gymnasium_envs import MaskedEnv, SampledEnv, open_envs
from numpy.testing import assert_allclose
from run_helpers import read_column, run_training

import drqn
from drqn.envs.action_adapter import ActionAdapter, describe_action_space
from drqn.errors import BadInput, EnvCrashed

pytestmark = pytest.mark.usefixtures("eager_execution")
MASKED_SPEC = dataclasses.replace(VECTOR_SPEC, action_mask_source="info")


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), 6),
        (spaces.MultiDiscrete([[2, 1], [3, 2]], np.uint8), 12),
        (spaces.MultiBinary(3), 8),
        (spaces.MultiBinary([2, 2]), 16),
        (spaces.Box(-1, 1, (2,), np.int32), 9),
    ],
)
def test_actions_enumerate_the_space(space, count):
    adapter = ActionAdapter(describe_action_space(space))
    actions = adapter.to_env_actions(np.arange(count))
    assert all(action in space for action in actions)
    assert len(np.unique(actions, axis=0)) == len(set(adapter.list_names())) == count


def test_too_many_combinations_are_rejected():
    with pytest.raises(BadInput, match="more than 10,000 combinations"):
        describe_action_space(spaces.MultiBinary(100))


@pytest.mark.parametrize("mask", [([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], [0, 0, 0, 1, 0, 1]])
def test_mask_of_each_element_applies_to_the_combinations(mask):
    adapter = ActionAdapter(describe_action_space(spaces.MultiDiscrete([2, 3])))
    assert adapter.to_env_actions(np.flatnonzero(adapter.convert_mask(mask))).tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("reset_info", "step_info", "message"),
    [
        ({"action_mask": [1, 0]}, {"action_mask": [0, 0]}, "all 0, but the episode has not ended"),
        ({"action_mask": [1, 0]}, {}, "missing"),
        ({"action_mask": [1, 0]}, {"action_mask": [1, 0, 1]}, "must have 2 entries"),
        ({}, {"action_mask": [1, 0]}, "the first reset did not"),
    ],
)
def test_invalid_mask_is_an_error(reset_info, step_info, message):
    class InvalidMaskEnv(SampledEnv):
        def reset(self, **options):
            return super().reset(**options)[0], reset_info

        def step(self, action):
            return *super().step(action)[:4], step_info

    with open_envs(InvalidMaskEnv) as envs:
        envs.reset()
        with pytest.raises(EnvCrashed, match=message):
            step_envs(envs)


def test_format_version_1_ignores_masks():
    with open_envs(MaskedEnv, legacy_observations=True) as envs:
        assert not envs.spec.has_action_mask


@pytest.mark.parametrize(
    "settings",
    [
        {"n_step": 3},
        {"n_step": 3, "double_q": True},
        {"n_step": 3, "td_lambda": 0.5},
        {"n_step": 2, "network_type": "drqn", "min_history": 1, "states_to_update": 2},
        {"action_gap": 0.5},
    ],
)
def test_values_of_masked_actions_do_not_affect_the_q_target(settings):
    harness = AgentHarness(spec=MASKED_SPEC, **settings)
    batch = harness.create_batch()
    batch["action"][:] = 0

    def compute_loss(masked_value, allowed_times=slice(0)):
        batch["action_mask"][:] = True, False
        batch["action_mask"][allowed_times] = True
        for network in (harness.network, harness.learner.target_network):
            set_constant_outputs(network, [1, masked_value])
        return harness.compute_loss(batch)

    assert compute_loss(50) == compute_loss(-50)
    assert compute_loss(50, allowed_times=-1) > compute_loss(50)  # The last timestep's mask is the one that applies.
    assert compute_loss(50, allowed_times=0) == compute_loss(50)  # It is burn-in.


@pytest.mark.parametrize(
    ("source", "settings", "metric"),
    [
        ("info", {"epsilon_hold": 4, "epsilon_decay_episodes": 60, "action_gap": 0.5}, "average_loss"),
        ("observation", {"network_type": "drqn", "epsilon_decay_episodes": 60}, "average_loss"),
        ("info", {"agent": "ppo", "rollout_steps": 8, "epochs": 1}, "entropy"),
        ("observation", {"agent": "trpo", "rollout_steps": 12, "epochs": 1, "cg_iterations": 2}, "entropy"),
    ],
)
def test_masked_action_is_never_sent_in_training_evaluation_or_play(source, settings, metric):
    env_settings = {"env_name": MaskedEnv, "env_kwargs": {"source": source}}
    result = run_training(steps=60, eval_freq=60, eval_episodes=2, test_step=60, **env_settings, **settings)
    (value,) = read_column(result.run, "summaries.csv", metric)
    assert 0 < value < (np.log(4) * 0.7 if metric == "entropy" else np.inf)  # Two of four actions are allowed.
    assert len(drqn.play(result.model, episodes=4, play_epsilon=0.5, **env_settings).scores) == 4


@pytest.mark.parametrize("policy", ["random", "constant"])
def test_baselines_obey_masks_and_recordings_store_them(policy):
    drqn.play(policy=policy, env_name=MaskedEnv, episodes=5, output="recording.npz")
    with np.load("recording.npz") as recording:
        assert_allclose(recording["action_mask"].sum(axis=1), np.where(recording["game_over"], 4, 2))
    assert run_training(env_name=MaskedEnv, demonstrations="recording.npz", steps=20, pretrain_updates=2).updates
