"""Rewards are corrected when a score counter overflows, and real penalties are preserved."""

import ale_py
import numpy as np
import pytest
from env_helpers import create_test_envs, run_actions, run_episode

from drqn.envs import atari_names


class ScriptedRewardPool:
    """ALE's vector interface with the first env's rewards replaced, because it cannot write to RAM."""

    def __init__(self, pool, rewards):
        self._pool, self._rewards = pool, iter(rewards)

    def __getattr__(self, name):
        return getattr(self._pool, name)

    def recv(self):
        frames, rewards, *others = self._pool.recv()
        rewards[0] = next(self._rewards)
        return frames, rewards, *others


def get_corrected_rewards(raw_rewards, **settings):
    with create_test_envs(2, env_name="Pong", **settings) as envs:
        envs._initial_reset.result()
        envs._emulators._pool = ScriptedRewardPool(envs._emulators._pool, raw_rewards)
        timesteps = run_actions(envs, [0] * len(raw_rewards))
    np.testing.assert_array_equal(timesteps.reward, timesteps.score.astype(np.float32))
    assert not timesteps.score[:, 1].any()
    return timesteps.score[1:, 0].tolist()


@pytest.mark.parametrize(
    ("game", "ram", "modulus"),
    [("Asterix", {0x5E: 0x99, 0x5F: 0x99, 0x60: 0x50}, 10**6), ("WizardOfWor", {6: 0x99, 8: 0x99}, 200_000)],
)
def test_overflow_in_the_emulator_is_corrected_to_the_score_increase(game, ram, modulus):
    emulator = ale_py.ALEInterface()
    emulator.setInt("random_seed", 1)
    emulator.loadROM(atari_names.find_rom_path(game))
    for _ in range(200):
        emulator.act(0)
    for address, value in ram.items():
        emulator.setRAM(address, value)
    raw_rewards = []
    for action in np.random.default_rng(0).choice(emulator.getMinimalActionSet(), 1000):
        if reward := sum(emulator.act(action) for _ in range(4)):
            raw_rewards.append(reward)
        if reward < 0:
            break
    assert raw_rewards[-1] < 0
    corrected = get_corrected_rewards(raw_rewards)
    assert 0 < corrected[-1] <= 200
    assert sum(corrected) == sum(raw_rewards) + modulus


@pytest.mark.parametrize(
    ("raw_rewards", "expected"),
    [
        ([999_950, -999_950, 999_900, -999_500], [999_950, 50, 999_900, 500]),
        ([9_999, -9_999], [9_999, 1]),  # Frogger
        ([99_990, -99_960], [99_990, 40]),  # Carnival
        ([99_999_900, -99_999_800], [99_999_900, 200]),  # Atlantis
        ([-7, -9_507], [-7, -9_507]),  # Skiing, with 19 missed gates
        ([20_000, -2_000, -100, -1], [20_000, -2_000, -100, -1]),
    ],
)
def test_only_counter_wraps_are_corrected(raw_rewards, expected):
    assert get_corrected_rewards(raw_rewards) == expected


def test_score_of_the_previous_episode_does_not_make_a_penalty_a_wrap():
    assert get_corrected_rewards([9_900, 0, -9_500], max_steps=1) == [9_900, 0, -9_500]


def test_skiing_keeps_its_penalty_for_missed_gates():
    with create_test_envs(env_name="Skiing", random_start=0) as envs:
        episode = run_episode(envs)
    assert episode.score[-1, 0] < -4_000
    assert episode.score.max() <= 0
