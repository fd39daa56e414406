"""The previous reward as an input of the core."""

import gymnasium
import numpy as np
import pytest
from agent_helpers import DRQN, VECTOR_SPEC, AgentHarness
from numpy.testing import assert_allclose
from usage_error_helpers import assert_usage_error

import drqn
from drqn.agents.reward_normalizer import RewardNormalizer

SMALL_NETWORK = {"lstm_size": 16, "dense_layers": [], "head_layers": [16], "layer_norm": False, "action_input": False}


class RewardCueEnv(gymnasium.Env):
    """The observation is constant. The sign of the first reward names the action that the second step rewards."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = None
        return 0, {}

    def step(self, action):
        if self.goal is None:
            self.goal = self.np_random.integers(2)
            return 0, 0.001 if self.goal else -0.001, False, False, {}
        return 0, float(action == self.goal), True, False, {}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reward_input")
    return drqn.train(
        **{"preset": "memory", "env_name": RewardCueEnv, "reward_input": True, "seed": 1, "device": "cpu"},
        **{"steps": 4000, "num_envs": 16, "train_start": 100, "train_freq": 16, "mem_size": 2000, "eval_freq": 4000},
        **{"states_to_update": 64, "min_history": 0, "n_step": 1, "model_dir": directory, "log_dir": directory},
        **SMALL_NETWORK,
    ).model


@pytest.fixture(scope="module")
def model(model_path):
    return drqn.load(model_path)


def test_play_passes_the_reward(model_path):
    assert min(drqn.play(model_path, env_name=RewardCueEnv, episodes=20, seed=2).scores) > 0.99


def test_predict_and_best_actions_take_the_reward(model):
    _, state = model.predict([0, 0])
    assert model.predict([0, 0], state, reward=[-0.001, 0.001])[0].tolist() == [0, 1]
    assert model.best_actions(vectors=np.ones((2, 2, 1)), rewards=[[0.001], [-0.001]]).tolist() == [1, 0]


@pytest.mark.parametrize("reward", [None, [1, 2], np.nan, "1"])
def test_missing_or_invalid_reward_is_rejected(model, reward):
    with pytest.raises(drqn.BadInput, match="reward"):
        model.predict(0, model.predict(0)[1], reward=reward)
    with pytest.raises(drqn.BadInput, match="rewards must be"):
        model.q_values(vectors=np.ones((1, 2, 1)), rewards=reward)


def test_export_takes_the_reward(model_path):
    """The command compares the export with `predict`, on random rewards."""
    assert drqn.export(model_path, output="policy").inputs["reward"] == "float32 [batch]"


@pytest.mark.usefixtures("eager_execution")
def test_update_gets_the_actors_unscaled_reward():
    harness = AgentHarness(spec=VECTOR_SPEC, **DRQN, reward_input=True, min_history=0, batch_size=2)
    batch, actor, actor_values = harness.create_batch(), harness.agent.actor, []
    batch["first"][0] = True
    for time in range(harness.config.states_to_update):
        actor.previous_reward = batch["reward"][time]
        actor.observe({"vector": batch["vector"][time]}, batch["first"][time])
        batch["previous_reward"][time] = actor.get_extras()["previous_reward"]
        actor_values.append(actor.compute_values())
    scaled_batch = RewardNormalizer(0.9, 10, scale=100).scale_rewards(batch)
    assert_allclose(harness.compute_gradients(scaled_batch).q_values, actor_values, atol=1e-6)


def test_life_cost_is_rejected():
    assert_usage_error("--network_type=drqn", "--reward_input=True", "--life_cost=1", match="--life_cost=0")
