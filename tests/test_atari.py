"""GymWrapper against the real emulator."""

import ale_py
import numpy as np
import pytest
from env_helpers import create_test_envs, run_actions, run_episode, stack_timesteps, step_envs

from drqn.commands.env_options import resolve_env_settings
from drqn.config import Config
from drqn.envs import atari_names
from drqn.envs.factory import get_env_id, get_env_kind
from drqn.errors import BadInput
from drqn.runtime.seeding import Purpose, create_rng, draw_seed

NOOP, FIRE = 0, 1
NATIVE_RESOLUTION = {"screen_height": 210, "screen_width": 160}


class PoolSpy:
    """Proxies ALE's pool and records `episode_frame_number`, which the wrapper discards."""

    def __init__(self, envs):
        self._pool, envs._emulators._pool = envs._emulators._pool, self

    def __getattr__(self, name):
        def call_and_record(*arguments):
            result = getattr(self._pool, name)(*arguments)
            if result:
                self.frame_numbers = result[-1]["episode_frame_number"]
            return result

        return call_and_record


def create_reference_emulator(name):
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", 0)
    emulator.loadROM(str(atari_names.find_rom_path(name)))
    emulator.reset_game()
    return emulator


def sample_actions(steps):
    return np.random.default_rng(0).integers(4, size=steps)


@pytest.mark.parametrize(
    ("name", "rom", "sticky_actions"),
    [
        ("Breakout", "breakout", 0),
        ("breakout", "breakout", 0),
        ("Breakout-v0", "breakout", 0.25),
        ("Breakout-v4", "breakout", 0),
        ("BreakoutNoFrameskip-v4", "breakout", 0),
        ("BreakoutDeterministic-v4", "breakout", 0),
        ("ALE/Breakout-v5", "breakout", 0.25),
        ("space_invaders", "space_invaders", 0),
    ],
)
def test_env_name_aliases_resolve_to_one_rom_with_frame_skip_4(name, rom, sticky_actions):
    assert get_env_id(name) == rom
    assert resolve_env_settings(Config(env_name=name)).sticky_actions == sticky_actions
    with create_test_envs(env_name=name, random_start=0) as envs:
        pool = PoolSpy(envs)
        timesteps = run_actions(envs, [NOOP] * 100)
    assert pool.frame_numbers[0] == 400
    assert (timesteps.frame.shape, timesteps.frame.dtype) == ((101, 1, 84, 84), np.uint8)


def test_gymnasium_name_of_every_rom_resolves_to_its_id():
    for rom in ale_py.roms.get_all_rom_ids():
        assert get_env_id(f"ALE/{rom.title().replace('_', '')}-v5") == get_env_id(rom) == rom


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Brekout", r"Did you mean Breakout\?"),
        ("ALE/Brekout-v5", r"Did you mean Breakout\?"),
        ("Breakout-v9", r"Did you mean Breakout\?"),
        ("Xyzzy-v1", r"environment\. If a module registers it, pass MODULE:ID"),
        ("Airstriker-Genesis", "--gym=retro"),
        *[(name, "no single-player support") for name in ("Combat", "Joust", "MazeCraze", "Warlords")],
    ],
)
def test_unknown_or_unsupported_game_raises_bad_input(name, message):
    with pytest.raises(BadInput, match=message):
        resolve_env_settings(Config(env_name=name))


@pytest.mark.parametrize(
    ("gym", "env_name", "expected"),
    [
        ("gym", "ALE/Pong-v5", "atari"),
        ("gym", "roms/custom.bin", "atari"),
        ("gym", "CartPole-v1", "gymnasium"),
        ("gym", "module:Pong-v0", "gymnasium"),
        ("retro", "Pong", "retro"),
    ],
)
def test_get_env_kind_selects_the_backend(gym, env_name, expected):
    assert get_env_kind(gym, env_name) == expected


def test_sticky_actions_default_is_applied_and_can_be_overridden():
    def have_envs_diverged(**settings):
        with create_test_envs(2, random_start=0, **settings) as envs:
            frames = run_actions(envs, sample_actions(40)).frame
        return (frames[:, 0] != frames[:, 1]).any()

    assert have_envs_diverged(env_name="Breakout-v0")
    assert not have_envs_diverged(env_name="Breakout-v0", sticky_actions=0.0)


def test_spec_has_action_names_and_frame_shape():
    with create_test_envs(screen_height=44, screen_width=52) as envs:
        assert envs.spec.action_names == ("NOOP", "FIRE", "RIGHT", "LEFT")
        assert envs.reset().frame.shape[1:] == envs.spec.frame_shape == (44, 52)
        for action in (-1, 4):
            with pytest.raises(ValueError, match="has 4 actions"):
                envs.send(np.array([action]))
    with create_test_envs(full_action_space=True) as envs:
        assert len(envs.spec.action_names) == 18


def test_life_loss_zeroes_discount_without_ending_episode():
    with create_test_envs(env_name="Breakout") as envs:
        pool = PoolSpy(envs)
        episode = run_episode(envs, FIRE)
        assert pool.frame_numbers[0] > 4 * (len(episode.last) - 2)
        next_timesteps = stack_timesteps([step_envs(envs), step_envs(envs)])
        assert pool.frame_numbers[0] <= 44
    assert (episode.discount == 0).sum() == episode.life_lost.sum() == 5
    assert episode.first.sum() == 1
    assert not episode.truncated.any()
    assert next_timesteps.first[:, 0].tolist() == [True, False]
    assert next_timesteps.discount.all()


def test_scores_equal_unclipped_emulator_rewards():
    with create_test_envs(env_name="SpaceInvaders", random_start=0) as envs:
        timesteps = run_actions(envs, [FIRE] * 150)
    emulator = create_reference_emulator("SpaceInvaders")
    expected_rewards = [sum(emulator.act(FIRE) for _ in range(4)) for _ in range(150)]
    assert max(expected_rewards) > 1
    assert timesteps.score[1:, 0].tolist() == timesteps.reward[1:, 0].tolist() == expected_rewards


@pytest.mark.parametrize(("max_pool", "frame_skip", "pooled_count"), [(True, 4, 2), (False, 4, 1), (True, 1, 1)])
def test_max_pool_takes_maximum_of_last_two_frames(max_pool, frame_skip, pooled_count):
    settings = {"max_pool": max_pool, "frame_skip": frame_skip, "random_start": 0, **NATIVE_RESOLUTION}
    steps = 240 // frame_skip
    with create_test_envs(env_name="SpaceInvaders", **settings) as envs:
        # Comparing all frames at the end also verifies that ALE does not reuse its output arrays.
        frames = run_actions(envs, [FIRE] * steps).frame[1:, 0]
    emulator, screens = create_reference_emulator("SpaceInvaders"), []
    for _ in range(240):
        emulator.act(FIRE)
        screens.append(emulator.getScreenGrayscale())
    assert (screens[-1] != screens[-2]).any()  # The projectile sprites flicker.
    expected = np.reshape(screens, (steps, frame_skip, 210, 160))[:, -pooled_count:].max(axis=1)
    np.testing.assert_array_equal(frames, expected)


def test_truncation_returns_current_frame_and_does_not_affect_other_envs():
    def collect_timesteps(max_steps):
        with create_test_envs(2, env_name="Breakout", random_start=0, max_steps=max_steps) as envs:
            first = envs.reset()
            envs._episode_steps[1] = -1000  # Prevents truncation of env 1.
            return stack_timesteps([first, *(step_envs(envs, FIRE) for _ in range(60))])

    limited, unlimited = collect_timesteps(40), collect_timesteps(1000)
    assert np.argwhere(limited.truncated).tolist() == np.argwhere(limited.last).tolist() == [[40, 0]]
    assert limited.discount[40, 0] == 1
    assert (unlimited.frame[40, 0] != unlimited.frame[39, 0]).any()
    np.testing.assert_array_equal(limited.frame[:41, 0], unlimited.frame[:41, 0])
    assert limited.first[41, 0]
    np.testing.assert_array_equal(limited.frame[41:, 0], unlimited.frame[:20, 0])
    assert unlimited.life_lost[41:, 1].any()
    for actual, expected in zip(limited, unlimited, strict=True):
        np.testing.assert_array_equal(actual[:, 1:], expected[:, 1:])


def test_random_start_is_an_inclusive_bound_in_steps():
    with create_test_envs(env_name="Pong", random_start=2, frame_skip=2, max_steps=1) as envs:
        pool = PoolSpy(envs)
        envs.reset()
        noop_counts = set()
        for _ in range(40):
            step_envs(envs)
            assert step_envs(envs).first[0]
            noop_counts.add(pool.frame_numbers[0])
    assert noop_counts == {0, 1, 2, 3, 4}


def test_reset_does_not_press_fire():
    with create_test_envs(env_name="Breakout") as envs:
        assert not run_actions(envs, [NOOP] * 100).life_lost.any()
        assert run_actions(envs, [FIRE] + [NOOP] * 99).life_lost.any()


def test_episodes_are_reproducible_per_seed_and_distinct_across_seeds():
    def collect_frames(seed, steps=0, threads=1):
        with create_test_envs(2, create_rng(seed, Purpose.ENVS, steps), threads=threads) as envs:
            frames = run_actions(envs, sample_actions(40)).frame
        return [frames[:, env_index].tobytes() for env_index in range(2)]

    first = collect_frames(2**40)
    assert collect_frames(2**40, threads=2) == first
    assert len({*first, *collect_frames(2**40 + 1), *collect_frames(2**40, steps=1000)}) == 6


def test_seeds_are_distinct_per_purpose_and_fit_31_bits():
    seeds = [draw_seed(create_rng(seed, purpose)) for seed in (0, 1, 2, 2**31, 10**15) for purpose in Purpose]
    assert len(set(seeds)) == len(seeds)
    assert all(0 <= seed < 2**31 for seed in seeds)


def test_reset_during_pending_step_starts_new_episodes():
    with create_test_envs(random_start=0) as envs:
        first = run_actions(envs, sample_actions(40)).frame
        envs.send(np.array([FIRE]))
        second = run_actions(envs, sample_actions(40)).frame
        envs.send(np.array([FIRE]))  # `close` must also handle a pending step.
    np.testing.assert_array_equal(first[0], second[0])
    assert (first != second).any()


@pytest.mark.parametrize("max_steps", [70, 27_000])
def test_rgb_frame_matches_observation_across_sticky_actions_and_resets(max_steps):
    rng, reset_count = np.random.default_rng(0), 0
    with create_test_envs(2, render_frames=True, max_pool=False, max_steps=max_steps, **NATIVE_RESOLUTION) as envs:
        envs.reset()
        for _ in range(300):
            envs.send(rng.integers(1, 4, size=2))
            timestep = envs.recv()
            grayscale = envs.render_frame() @ [0.2989, 0.587, 0.114]
            assert np.abs(grayscale - timestep.frame[0]).max() <= 1
            reset_count += timestep.first[0]
        assert (envs.render_frame()[..., 0] != envs.render_frame()[..., 2]).any()
    assert reset_count


def test_rgb_frame_has_native_resolution():
    with create_test_envs(render_frames=True, env_name="AirRaid") as envs:
        envs.reset()
        assert envs.render_frame().shape == (250, 160, 3)
