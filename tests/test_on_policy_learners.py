"""The A2C, PPO and TRPO updates, built from settings, on rollouts with hand-computed results."""

import math
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import CONTINUOUS_SPEC, DRQN, VECTOR_SPEC, AgentHarness, flatten_weights, set_constant_outputs
from numpy.testing import assert_allclose, assert_array_equal
from stub_envs import ScriptedEnv

from drqn.agents.trpo import compute_natural_step, run_line_search
from drqn.networks.distributions import Categorical, Gaussian
from drqn.replay.history import History
from drqn.replay.rollout import get_latest_rollout

pytestmark = pytest.mark.usefixtures("eager_execution")

# With these, an update subtracts the gradient from the weights.
DEFAULTS = {"spec": VECTOR_SPEC, "history_len": 1, "lr_method": "sgd", "learning_rate": 1, "gradient_clip": 0}
DEFAULTS |= {"normalize_advantages": False, "reward_clip": 0, "epochs": 1}


def build_harness(**settings):
    return AgentHarness(**DEFAULTS | settings)


def create_rollout(harness, rewards, values=0):
    """Of one env that always takes action 0, with a uniform behavior policy whose state values are `values`."""
    rollout = harness.create_timesteps(len(rewards) + 1, 1)
    rollout["vector"] = rollout["vector"][:, :, None]
    rollout["action"][:] = 0
    rollout["reward"][1:, 0] = rewards
    rollout["behaviour"][:, 0, -1] = values
    return rollout


def create_sequences(harness, rollout):
    return harness.learner.create_sequences(harness.learner.to_device(rollout), tf.constant(0.5))


def run_update(harness, rewards):
    hyperparameters = harness.agent.schedules.get_hyperparameters(0)
    harness.learner.learn(create_rollout(harness, rewards), hyperparameters, np.random.default_rng(0))
    return harness.learner.pop_metrics()


def create_trpo_batch(harness):
    """The advantage is 1 where the action's sign equals that of the first input, and -1 elsewhere."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1, 64, 1, 3)).astype(np.float32)
    actions, signs = harness.spec.sample_actions(64, rng)[None], np.sign(vectors[..., 0, 0])
    return {
        "vector": vectors,
        "action": actions,
        "advantage": signs * np.where(actions.reshape(1, 64) > 0, 1, -1).astype(np.float32),
        "return": signs,
        "valid_mask": signs != 0,
        "first": signs == 0,
        "behaviour": harness.network({"vector": vectors}).values.numpy(),
    }


@pytest.mark.parametrize(("gae_lambda", "expected"), [(0, [1, 0, 3]), (0.5, [1.1875, 0.75, 3])])
def test_gae_lambda_determines_advantages_and_returns(gae_lambda, expected):
    harness = build_harness(agent="ppo", gae_lambda=gae_lambda)
    sequences = create_sequences(harness, create_rollout(harness, [1, 0, 3], values=[1, 2, 4, 8]))
    assert_allclose(sequences["advantage"][0], expected)
    assert_allclose(sequences["return"][0], np.add(expected, [1, 2, 4]))


@pytest.mark.parametrize(("normalize_advantages", "expected"), [(False, [1, 5]), (True, [-1, 1])])
def test_normalize_advantages_leaves_the_returns_unchanged(normalize_advantages, expected):
    harness = build_harness(agent="ppo", gae_lambda=0, normalize_advantages=normalize_advantages)
    sequences = create_sequences(harness, create_rollout(harness, [1, 5]))
    assert_allclose(sequences["advantage"][0], expected)
    assert_allclose(sequences["return"][0], [1, 5])


def test_value_loss_uses_gamma_reward_scale_and_reward_clip():
    harness = build_harness(agent="a2c", gae_lambda=1, gamma=0.25, reward_scale=0.1, reward_clip=2)
    set_constant_outputs(harness.network, 0)
    assert run_update(harness, [5, 30])["value_loss"] == pytest.approx(((0.5 + 0.25 * 2) ** 2 + 2**2) / 2)


@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_entropy_weight_and_value_weight_scale_their_gradients(agent):
    harness, probs = build_harness(agent=agent, entropy_weight=0.5, value_weight=0.125), np.array([0.75, 0.25])
    outputs = np.append(np.log(probs), 2)
    set_constant_outputs(harness.network, outputs)
    run_update(harness, [0])  # The advantage and the return are 0.
    entropy_gradient = -probs * (np.log(probs) - probs @ np.log(probs))
    expected_change = np.append(0.5 * entropy_gradient, -0.125 * 2 * 2)
    assert_allclose(harness.network.get_named_weights()["head/bias"].numpy() - outputs, expected_change, atol=1e-6)


@pytest.mark.parametrize(("agent", "clip_range", "expected"), [("ppo", 0.3, 1.3), ("ppo", 0.8, 1.5), ("a2c", 0.3, 1.5)])
def test_clip_range_limits_the_probability_ratio_in_ppo(agent, clip_range, expected):
    harness = build_harness(agent=agent, clip_range=clip_range)
    set_constant_outputs(harness.network, [math.log(3), 0, 0])  # The ratio is 0.75 / 0.5.
    assert run_update(harness, [1])["policy_loss"] == pytest.approx(-expected)


@pytest.mark.parametrize(("agent", "expected"), [("ppo", 3 * 2), ("trpo", 3 * 2), ("a2c", 1)])
def test_epochs_and_batch_size_determine_the_gradient_step_count(agent, expected):
    harness = build_harness(agent=agent, epochs=3, batch_size=4, learning_rate=1e-3, cg_iterations=1)
    run_update(harness, [1] * 9)
    assert harness.learner.get_state()["optimizer"]["main/count"] == expected


@pytest.mark.parametrize("separate_critic", [False, True])
def test_separate_critic_isolates_the_policy_from_the_value_loss(separate_critic):
    harness = build_harness(agent="ppo", separate_critic=separate_critic, entropy_weight=0)
    observation = {"vector": np.ones((1, 1, 1, 3), np.float32)}
    previous_outputs = harness.network(observation).values[0, 0].numpy()
    run_update(harness, [0] * 4)  # The advantages are 0.
    has_changed = harness.network(observation).values[0, 0].numpy() != previous_outputs
    assert has_changed.tolist() == [not separate_critic, not separate_critic, True]
    assert harness.network.get_named_weights()["head/bias"].shape == (2 if separate_critic else 3,)


def test_recurrent_rollout_is_split_into_sequences_of_states_to_update():
    harness = build_harness(agent="ppo", **DRQN, states_to_update=3, gae_lambda=0)
    sequences = create_sequences(harness, create_rollout(harness, [1, 2, 3, 4, 5, 6]))
    assert_array_equal(np.transpose(sequences["return"]), [[1, 2, 3], [4, 5, 6]])


def test_training_passes_consecutive_rollouts_of_rollout_steps_with_no_epsilon():
    harness = AgentHarness(agent="ppo", rollout_steps=5)
    set_constant_outputs(harness.network, [0, 0, 100, 0])
    with mock.patch.object(harness.learner, "learn") as learn:
        harness.train(steps=22, env_type=lambda *arguments: ScriptedEnv(*arguments, rewards=range(1, 20)))
    rollouts = [call.args[0] for call in learn.call_args_list]
    assert [rollout["reward"][:, 0].tolist() for rollout in rollouts] == [[0, 1, 2, 3, 4, 5], [5, 6, 7, 8, 9, 10]]
    assert_array_equal([rollout["action"] for rollout in rollouts], 2)


def test_rollout_has_the_stacked_observations_of_the_actor():
    harness = build_harness(agent="ppo", rollout_steps=5, history_len=3)
    history, stacks, boundaries, rng = History(3, 2, (3,), np.float32), [], [], np.random.default_rng(0)
    for index in range(22):
        vector, first = rng.random((2, 3), np.float32), (rng.random(2) < 0.3) | (not index)
        history.add(vector, first)
        stacks.append(history.frames)
        timestep = dict.fromkeys(("action", "reward", "discount", "behaviour"), index)
        harness.replay.add(timestep | {"vector": vector, "first": first})
        if harness.agent.schedules.count_updates(2 * index, 2 * index + 2):
            rollout = get_latest_rollout(harness.replay, VECTOR_SPEC, rollout_length=5, stack_size=3)
            assert_array_equal(rollout["vector"], stacks[-6:])
            boundaries.append(rollout["action"][[0, -1], 0].tolist())
    assert boundaries == [[0, 5], [5, 10], [10, 15], [15, 20]]


def test_natural_step_reaches_the_kl_limit():
    # The direction is (2 / 2, 8 / 8). Its divergence is (2 + 8) / 2 = 5, and that of a tenth of it is 0.05.
    step = compute_natural_step(np.array([2.0, 8]), lambda vector: vector * [2, 8], max_kl=0.05, iterations=10)
    assert_allclose(step, [0.1, 0.1])
    assert not compute_natural_step(np.zeros(2), lambda vector: vector, max_kl=0.05, iterations=10).any()


def test_line_search_requires_an_improvement_within_the_kl_limit():
    assert run_line_search(lambda fraction: (fraction, fraction), objective=0, max_kl=0.5) == pytest.approx(0.49)
    assert run_line_search(lambda fraction: (0.8 - fraction, 0), objective=0, max_kl=0.5) == pytest.approx(0.7)
    assert run_line_search(lambda fraction: (-fraction, 0), objective=0, max_kl=0.5) == 0
    assert run_line_search(lambda fraction: (math.nan, math.nan), objective=0, max_kl=0.5) == 0


@pytest.mark.parametrize("spec", [VECTOR_SPEC, CONTINUOUS_SPEC], ids=["discrete", "continuous"])
def test_trpo_step_improves_the_objective_within_max_kl(spec):
    harness = build_harness(agent="trpo", spec=spec, dense_layers="8", max_kl=0.2, cg_damping=1e-3, cg_iterations=5)
    distribution_type, divergences = Gaussian if spec.is_continuous else Categorical, []
    for _ in range(5):
        batch = create_trpo_batch(harness)
        harness.learner.update_policy(harness.learner.to_device(batch))
        old_outputs, new_outputs = batch["behaviour"], harness.network({"vector": batch["vector"]}).values
        old_policy, new_policy = distribution_type(old_outputs[..., :-1]), distribution_type(new_outputs[..., :-1])
        ratios = np.exp(new_policy.compute_log_prob(batch["action"]) - old_policy.compute_log_prob(batch["action"]))
        assert np.mean(ratios * batch["advantage"]) > np.mean(batch["advantage"])
        divergences.append(np.mean(old_policy.compute_kl(new_policy)))
        assert_array_equal(new_outputs[..., -1], old_outputs[..., -1])
    assert 0.1 < max(divergences) <= 0.2


def test_one_of_cg_iterations_or_large_cg_damping_gives_the_plain_gradient_direction():
    def compute_step_direction(cg_iterations, cg_damping):
        harness = build_harness(agent="trpo", cg_iterations=cg_iterations, cg_damping=cg_damping)
        initial_weights = flatten_weights(harness.network)
        harness.learner.update_policy(harness.learner.to_device(create_trpo_batch(harness)))
        step = flatten_weights(harness.network) - initial_weights
        return step / np.linalg.norm(step)

    gradient_direction = compute_step_direction(1, 1e-3)
    assert compute_step_direction(5, 1000) @ gradient_direction > 0.9999
    assert compute_step_direction(5, 1e-3) @ gradient_direction < 0.9
