"""The Q-learning and DDPG updates, built from settings, on batches with hand-computed results."""

import numpy as np
import pytest
import tensorflow as tf
from agent_helpers import DDPG, DRQN, AgentHarness, fill_weights, set_constant_outputs
from numpy.testing import assert_allclose, assert_array_equal

from drqn.networks.histogram import Histogram

pytestmark = pytest.mark.usefixtures("eager_execution")

START = 3  # The index of the only trained timestep in a batch of any of these agents.
AGENTS = {"dqn": {}, "drqn": DRQN | {"min_history": START, "states_to_update": 1}, "ddpg": DDPG}
for_all_agents = pytest.mark.parametrize("agent_settings", AGENTS.values(), ids=list(AGENTS))
for_q_agents = pytest.mark.parametrize("agent_settings", [AGENTS["dqn"], AGENTS["drqn"]], ids=["dqn", "drqn"])
for_feedforward_agents = pytest.mark.parametrize("agent_settings", [{}, DDPG], ids=["dqn", "ddpg"])


def build_constant_agent(online_values=0, target_values=0, **settings):
    harness = AgentHarness(**settings)
    head_key = "critic1/head" if harness.config.has_policy else "head"
    set_constant_outputs(harness.network, online_values, head_key)
    if harness.config.target_network:
        set_constant_outputs(harness.learner.target_network, target_values, head_key)
    return harness


def create_batch(harness, rewards):
    """The trained timestep has action 0, and `rewards` follow it."""
    batch = harness.create_batch()
    batch["action"][START] = 0
    batch["reward"][START + 1 :] = np.reshape(rewards, (-1, 1))[: harness.config.max_n_step]
    return batch


def compute_td_errors(harness, rewards, steps=0):
    return harness.compute_gradients(create_batch(harness, rewards), steps).td_errors


def compute_stack_values(harness, batch, start):
    """The online network's values, [batch, outputs], of the stack whose oldest observation is at `start`."""
    names = harness.spec.observation_specs
    return harness.network({name: batch[name][start : start + 4].swapaxes(0, 1)[None] for name in names}).values[0]


@for_q_agents
@pytest.mark.parametrize("td_lambda", [1, 0.5])
@pytest.mark.parametrize(("double_q", "expected"), [(False, 5), (True, 3)])
def test_double_q_selects_the_next_action_with_the_online_network(agent_settings, td_lambda, double_q, expected):
    harness = build_constant_agent(
        [0, 0, 9], [1, 5, 3], gamma=1, double_q=double_q, td_lambda=td_lambda, **agent_settings
    )
    assert_allclose(compute_td_errors(harness, [0]), expected)


@for_all_agents
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"n_step": 1}, 1 + 16 / 2),
        ({"n_step": 3}, 1 + 2 / 2 + 4 / 4 + 16 / 8),
        ({"n_step": 3, "td_lambda": 0.5}, 9 / 2 + 6 / 4 + 5 / 4),  # The returns of 1, 2 and 3 steps.
    ],
    ids=["one_step", "n_step", "td_lambda"],
)
def test_target_is_the_discounted_return(agent_settings, settings, expected):
    harness = build_constant_agent(target_values=16, gamma=0.5, reward_clip=0, **agent_settings | settings)
    assert_allclose(compute_td_errors(harness, [1, 2, 4]), expected)


@for_all_agents
def test_sampled_sequences_have_n_step_timesteps_after_the_trained_one(agent_settings):
    harness = AgentHarness(n_step=3, **agent_settings)
    harness.replay.write(0, harness.create_timesteps(20, 2))
    assert harness.agent.updater.sampler.sample(5).batch["reward"].shape == (START + 1 + 3, 5)


@for_all_agents
def test_gamma_and_n_step_follow_their_schedules(agent_settings):
    schedules = {"gamma_schedule": "0:0.5,10:1", "n_step_schedule": "0:2,10:3"}
    harness = build_constant_agent(target_values=16, reward_clip=0, **agent_settings | schedules)
    assert_allclose(compute_td_errors(harness, [1, 2, 4], steps=0), 1 + 2 / 2 + 16 / 4)
    assert_allclose(compute_td_errors(harness, [1, 2, 4], steps=10), 1 + 2 + 4 + 16)


@for_feedforward_agents
@pytest.mark.parametrize(
    ("td_lambda", "valid_count", "return_weights"),
    [(1, 3, [0, 0, 1]), (0.5, 3, [0.5, 0.25, 0.25]), (1, 1, [1, 0, 0]), (0.5, 1, [1, 0, 0])],
    ids=["n_step", "td_lambda", "n_step_truncated", "td_lambda_truncated"],
)
def test_each_return_bootstraps_from_the_stack_at_its_end(agent_settings, td_lambda, valid_count, return_weights):
    harness = AgentHarness(n_step=3, td_lambda=td_lambda, gamma=1, **agent_settings)
    batch = harness.create_batch()
    batch["valid_mask"][START + valid_count :] = False
    values = np.array([compute_stack_values(harness, batch, start) for start in range(4)])
    result = harness.compute_gradients(batch)
    if harness.config.has_policy:
        q_values, next_values = result.q_values[0, :, 0], values[1:, :, -1]
    else:
        q_values, next_values = values[0, range(8), batch["action"][START]], values[1:].max(axis=2)
    targets = return_weights @ (batch["reward"][START + 1 :].cumsum(axis=0) + next_values)
    assert_allclose(result.td_errors, np.abs(targets - q_values), atol=1e-5)


@for_feedforward_agents
def test_reward_scale_and_reward_clip_transform_the_rewards(agent_settings):
    harness = build_constant_agent(reward_scale=0.1, reward_clip=2, **agent_settings)
    assert_allclose(compute_td_errors(harness, [5]), 0.5)
    assert_allclose(compute_td_errors(harness, [30]), 2)


@for_feedforward_agents
@pytest.mark.parametrize(("huber_delta", "expected"), [(2, 2 * (3 - 1)), (0, 3**2)])
def test_huber_delta_selects_the_loss(agent_settings, huber_delta, expected):
    harness = build_constant_agent(huber_delta=huber_delta, reward_clip=0, **agent_settings)
    assert harness.compute_loss(create_batch(harness, [3])) == expected


@for_all_agents
def test_importance_weights_scale_the_loss(agent_settings):
    harness = AgentHarness(**agent_settings)
    batch = harness.create_batch()
    assert_allclose(harness.compute_loss(batch | {"weight": batch["weight"] / 4}), harness.compute_loss(batch) / 4)


@for_q_agents
@pytest.mark.parametrize(
    "settings", [{"action_gap": 0.5}, {"action_gap": 0.5, "td_lambda": 0.5}, {"action_gap_schedule": "0:0,10:0.5"}]
)
def test_action_gap_lowers_the_target_by_a_fraction_of_the_clipped_gap(agent_settings, settings):
    harness = build_constant_agent([0, -0.4, -3], gamma=0, **agent_settings | settings)
    batch = create_batch(harness, [1])
    batch["action"][START, :3] = range(3)
    assert_allclose(harness.compute_gradients(batch, steps=10).td_errors[:3], [1, 1 - 0.2 + 0.4, 1 - 0.5 + 3], 1e-6)


def test_value_bins_give_the_cross_entropy_loss_of_the_selected_action():
    probs = np.random.default_rng(0).dirichlet(np.ones(11), 3)
    harness = build_constant_agent(np.log(probs).ravel(), value_bins=11, value_limit=8, gamma=0)
    batch = harness.create_batch()
    target_probs = Histogram(11, 8).compute_target_probs(batch["reward"][START + 1])
    expected = -np.sum(target_probs * np.log(probs[batch["action"][START]]), axis=1)
    assert_allclose(harness.compute_loss(batch), expected.mean(), 1e-5)


@pytest.mark.parametrize(("target_network", "expected"), [(True, 0), (False, 7)])
def test_target_network_supplies_the_bootstrap_values(target_network, expected):
    harness = AgentHarness(target_network=target_network, gamma=1)
    set_constant_outputs(harness.network, 0)
    if target_network:
        harness.learner.update_target_network()
    set_constant_outputs(harness.network, [0, 7, 0])
    assert_allclose(compute_td_errors(harness, [0]), expected)


def test_gradients_without_a_target_network_equal_those_with_an_updated_one():
    with_target, without_target = AgentHarness(), AgentHarness(target_network=False)
    batch = with_target.create_batch()
    expected_gradients = with_target.compute_gradients(batch).gradients
    for gradient, expected in zip(without_target.compute_gradients(batch).gradients, expected_gradients, strict=True):
        assert_allclose(gradient, expected, atol=1e-7)


@for_feedforward_agents
@pytest.mark.parametrize("target_tau", [1, 0.25])
def test_target_update_interpolates_by_target_tau(agent_settings, target_tau):
    harness = AgentHarness(target_tau=target_tau, **agent_settings)
    target_bias = harness.learner.target_network.get_named_weights()["head/bias"]
    fill_weights(harness.network, {"head/bias": 8})
    assert_array_equal(target_bias, 0)
    harness.learner.update_target_network()
    assert_array_equal(target_bias, 8 * target_tau)


@for_q_agents
@pytest.mark.parametrize("noisy", [False, True])
def test_noisy_layers_sample_noise_for_the_online_and_the_target_network(agent_settings, noisy):
    harness = AgentHarness(noisy=noisy, **agent_settings)
    batch = harness.create_batch()
    losses = {harness.compute_loss(batch | {"noise_seeds": np.int32(seeds)}) for seeds in ([1, 2], [3, 2], [1, 3])}
    assert len(losses) == (3 if noisy else 1)


@pytest.mark.parametrize(("min_history", "states_to_update"), [(0, 4), (4, 4), (2, 3)])
def test_drqn_loss_covers_states_to_update_timesteps_after_min_history(min_history, states_to_update):
    harness = AgentHarness(**DRQN, min_history=min_history, states_to_update=states_to_update)
    batch = harness.create_batch()
    batch["discount"][min_history + 2, 0] = 0
    batch["valid_mask"][min_history + 1 :, 1] = False
    q_values, losses = harness.network({"frame": batch["frame"][:, :, None]}, first=batch["first"]).values.numpy(), []
    for time in range(min_history, min_history + states_to_update):
        targets = batch["reward"][time + 1] + 0.99 * batch["discount"][time + 1] * q_values[time + 1].max(axis=1)
        errors = np.abs(targets - q_values[time, range(8), batch["action"][time]])[batch["valid_mask"][time]]
        losses.extend(np.where(errors < 1, errors**2 / 2, errors - 0.5))
    assert_allclose(harness.compute_loss(batch), np.mean(losses), 1e-5)


@pytest.mark.parametrize(("min_history", "expected"), [(0, True), (1, False)])
def test_gradients_flow_through_the_trained_timesteps_but_not_the_burn_in(min_history, expected):
    harness = AgentHarness(**DRQN, min_history=min_history, skip_blank_frames=True)
    batch = harness.create_batch()
    batch["frame"][1:] = 0  # Only the first timestep uses the convolutions,
    batch["valid_mask"][:-1] = False  # and only the last transition has a loss.
    first_kernel_gradient = harness.compute_gradients(batch).gradients[0]
    assert np.any(first_kernel_gradient) == expected


def test_sequence_starts_from_the_stored_state_and_takes_the_previous_actions():
    harness = AgentHarness(**DRQN, stored_state=True, action_input=True, min_history=2, num_lstm_layers=2)
    batch = harness.create_batch()
    batch["state"][0] = 0.5
    batch["previous_action"][1:] = batch["action"][:-1]
    inputs = {"first": batch["first"], "previous_action": batch["previous_action"]}
    output = harness.network({"frame": batch["frame"][:, :, None]}, core_state=np.float32(batch["state"][0]), **inputs)
    assert_allclose(harness.compute_gradients(batch).q_values, output.values[2:6], atol=1e-6)


def test_next_frame_loss_weights_the_squared_error_on_nonblank_frames():
    baseline, harness = AgentHarness(**DRQN, next_frame_loss=1e-12), AgentHarness(**DRQN, next_frame_loss=0.5)
    set_constant_outputs(harness.network, 0, "next_frame")
    batch = harness.create_batch()
    batch["frame"][5:] = 255
    batch["frame"][6] = 0
    assert_allclose(harness.compute_loss(batch) - baseline.compute_loss(batch), 0.5 * 64, 1e-5)


def test_margin_and_margin_weight_apply_only_to_demonstrations():
    harness = build_constant_agent([0, 2, 0], has_demonstrations=True, margin=0.5, margin_weight=3)
    batch = create_batch(harness, [0]) | {"is_demonstration": np.arange(8) >= 6}  # The TD errors are 0.
    assert_allclose(harness.compute_loss(batch), 3 * (2 + 0.5) * 2 / 8)


@pytest.mark.parametrize(("demonstration_share", "expected_count"), [(0.5, 20), (0.1, 4)])
def test_demonstration_share_is_their_fraction_of_a_batch(demonstration_share, expected_count):
    harness = AgentHarness(has_demonstrations=True, demonstration_share=demonstration_share)
    harness.replay.write(0, harness.create_timesteps(20, 2))
    assert harness.agent.updater.sampler.sample(40).batch["is_demonstration"].sum() == expected_count


@for_feedforward_agents
def test_priority_exponent_and_importance_exponent_apply_to_the_td_errors_of_updates(agent_settings):
    settings = {"num_envs": 1, "history_len": 1, "batch_size": 12, "reward_clip": 0, "learning_rate": 1e-12}
    harness = build_constant_agent(priority_exponent=0.5, importance_exponent=0.75, **agent_settings | settings)
    timesteps, updater = harness.create_timesteps(4, 1), harness.agent.updater
    timesteps["reward"][1:, 0] = [1, 4, 25]  # Equal to the TD errors.
    harness.replay.write(0, timesteps)
    updater.schedule_updates(2, harness.replay)
    updater.run_updates(0, harness.agent.schedules.get_hyperparameters(0))
    updater.finish_updates()
    updater.close()
    assert (updater.update_count, updater.latest_q_values.shape[1]) == (2, 12)

    sample, priorities = updater.sampler.sample(8000), np.array([1, 2, 5])
    assert_allclose(np.bincount(sample.start_indices), 1000 * priorities, atol=2)
    assert_allclose(sample.batch["weight"], priorities[sample.start_indices] ** -0.75, rtol=1e-4)


def test_twin_critics_bootstrap_from_the_lower_value():
    harness = AgentHarness(**DDPG, twin_critics=True, target_noise=0.2, gamma=0.5, huber_delta=0, batch_size=1)
    set_constant_outputs(harness.learner.target_network, 10, "critic1/head")
    set_constant_outputs(harness.learner.target_network, 4, "critic2/head")
    result = harness.compute_gradients(create_batch(harness, [1]))
    assert result.q_values.shape == (1, 1, 2)
    assert_allclose(result.metrics["average_loss"], np.sum((1 + 4 / 2 - result.q_values) ** 2), rtol=1e-6)


def test_policy_delay_skips_actor_updates():
    harness = AgentHarness(**DDPG, twin_critics=True, policy_delay=2)
    result = harness.compute_gradients(harness.create_batch())
    result = result._replace(gradients=list(map(tf.ones_like, result.gradients)))
    biases, has_changed = [harness.network.get_named_weights()[key] for key in ("head/bias", "critic2/head/bias")], []
    for _ in range(4):
        previous_values = np.ravel(biases)
        harness.apply_gradients(result)
        has_changed.append((np.ravel(biases) != previous_values).tolist())
    assert has_changed == [[False, True], [True, True]] * 2


@pytest.mark.parametrize(
    ("target_noise", "target_noise_clip", "expected_rms"), [(0, 0.5, 0), (0.2, 1, 0.2), (10, 0.1, 0.1)]
)
def test_target_noise_and_its_clip_perturb_the_target_action(target_noise, target_noise_clip, expected_rms):
    noise_settings = {"target_noise": target_noise, "target_noise_clip": target_noise_clip}
    harness = build_constant_agent(**DDPG | noise_settings, gamma=1, batch_size=2000)
    # The target action is 0, and the target critic computes relu(action + 1) - 1. So a TD error equals the noise.
    set_constant_outputs(harness.learner.target_network, 0)
    hidden_weights = {"critic1/hidden/dense1/kernel": np.eye(17)[-1], "critic1/hidden/dense1/bias": 1}
    fill_weights(
        harness.learner.target_network, hidden_weights | {"critic1/head/kernel": 0.25, "critic1/head/bias": -1}
    )
    assert np.sqrt(np.mean(compute_td_errors(harness, [0]) ** 2)) == pytest.approx(expected_rms, rel=0.05)
