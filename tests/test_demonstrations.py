"""Recording episodes, and learning from them."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from run_helpers import TINY_SETTINGS, run_training
from stub_envs import CueEnv, ScriptedEnv

import drqn
from drqn.agents.episode_runner import EpisodeRunner
from drqn.cli.main import main
from drqn.rendering.keyboard import Keyboard

SCREEN = {name: TINY_SETTINGS[name] for name in ("screen_height", "screen_width")}


def record_episodes(**settings):
    return drqn.play(**SCREEN | {"policy": "random", "output": "episodes.npz", "episodes": 4, "seed": 1} | settings)


def test_recording_pairs_frames_with_actions_and_training_applies_its_life_settings(use_env, agents, eager_execution):
    use_env(ScriptedEnv, life_loss_steps=(1,))
    record_episodes(num_envs=2, preset="drqn-paper", frame_skip=4)  # Its life_cost must not reach the file.
    recording = np.load("episodes.npz")
    assert recording["first"].tolist() == [True, False, False, False] * 4
    valid_mask = ~recording["first"][1:]
    assert_array_equal(recording["action"][:-1][valid_mask], recording["frame"][1:, 0, 1][valid_mask])

    result = run_training(demonstrations="episodes.npz", pretrain_updates=3, life_cost=2, life_ends_return=False)
    assert (result.updates, result.epsilon) == (13, 0.02)
    batch = agents[0].updater.sampler.sample(400).batch
    is_demonstration = batch["is_demonstration"]
    assert is_demonstration.sum() == 100
    rewards, discounts = batch["reward"][-1, is_demonstration], batch["discount"][-1, is_demonstration]
    assert set(zip(rewards, discounts, strict=True)) == {(3, 1), (10, 1), (30, 0)}


@pytest.mark.parametrize(
    "settings", [{}, {"network_type": "drqn", "stored_state": True, "priority_exponent": 0.5, "min_history": 1}]
)
def test_pretraining_imitates_demonstrations_without_reward_and_is_not_repeated_on_resume(
    use_env, monkeypatch, settings
):
    use_env(CueEnv, delay=1)
    original_send = EpisodeRunner.send

    def send_unrewarded_action(runner, action):
        action.fill(1 - runner.env.side[0])
        original_send(runner, action)

    with monkeypatch.context() as patch:
        patch.setattr(EpisodeRunner, "send", send_unrewarded_action)
        assert record_episodes(episodes=40).mean == 0
    settings = settings | {"learning_rate": 0.005, "center_input": True, "batch_size": 32, "margin": 0.5}
    run_directory = run_training(demonstrations="episodes.npz", pretrain_updates=150, steps=2, **settings).run
    assert drqn.play(run_directory, episodes=40, play_epsilon=0).mean == 0

    repeated = drqn.train(config=f"{run_directory}/settings.json", pretrain_updates=2)
    assert repeated.updates == 2
    record_episodes(output="other.npz")
    with pytest.raises(drqn.BadInput, match="other demonstrations"):
        drqn.train(restore=run_directory, steps=80, demonstrations="other.npz")
    Path("episodes.npz").unlink()  # The run directory has a copy.
    assert drqn.train(restore=shutil.move(run_directory, "moved"), steps=80).updates == 155


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_name": "Pong"}, "game breakout, but this run has pong"),
        ({"screen_width": 12}, r"frame shape \[8, 8\]"),
        ({"frame_skip": 2}, "frame skip 4"),
        ({"obs_type": "rgb"}, "obs type grayscale, but this run has rgb"),
        ({"history_len": 30}, "fewer than one sample"),
        ({"demonstrations": "missing.npz"}, "cannot be read"),
        ({"demonstrations": "truncated.npz"}, "damaged"),
    ],
)
def test_incompatible_demonstrations_are_rejected(use_env, settings, message):
    use_env(ScriptedEnv)
    record_episodes()
    Path("truncated.npz").write_bytes(Path("episodes.npz").read_bytes()[:-40])
    with pytest.raises(drqn.BadInput, match=message):
        run_training(**{"demonstrations": "episodes.npz"} | settings)
    assert not Path("saved_session").exists()


def test_signal_saves_the_recording_and_the_completed_episodes(use_env):
    class SignalingEnv(ScriptedEnv):
        def simulate_step(self, frames, actions):
            if len(self.action_history) == 7:
                signal.raise_signal(signal.SIGTERM)
            return super().simulate_step(frames, actions)

    use_env(SignalingEnv)
    with pytest.raises(drqn.Interrupted) as error_info:
        record_episodes(num_envs=1)
    assert (error_info.value.result.scores, len(np.load("episodes.npz")["first"])) == ([45], 6)


def test_recording_does_not_overwrite_a_file(use_env):
    use_env(ScriptedEnv)
    record_episodes()
    with pytest.raises(drqn.BadInput, match="never overwrites a file"):
        record_episodes()


@pytest.mark.parametrize(
    ("action_names", "pressed_keys", "expected"),
    [
        (("NOOP", "FIRE", "UP", "UPRIGHT", "UPRIGHTFIRE"), {"up", "right", "space"}, 4),
        (("NOOP", "FIRE", "UP", "UPRIGHT", "UPRIGHTFIRE"), {"up", "left"}, 2),
        (("NOOP", "FIRE"), set(), 0),
        (("LEFT", "DOWN+B", "B"), {"down", "x"}, 1),
        (("LEFT", "DOWN", "B"), set(), 1),
        (("0", "1", "2"), {"2"}, 2),
    ],
)
def test_keyboard_maps_pressed_keys_to_actions(action_names, pressed_keys, expected):
    assert Keyboard(action_names).select_action(pressed_keys) == expected


def test_record_command_reads_the_keyboard_and_saves_an_incomplete_episode(use_env, monkeypatch):
    import pygame

    use_env(ScriptedEnv, rewards=[0] * 50)
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    event_types = iter([None, pygame.KEYDOWN, None, pygame.KEYUP, None, pygame.QUIT])

    def post_next_event():
        if event_type := next(event_types):
            pygame.event.post(pygame.event.Event(event_type, key=pygame.K_SPACE))

    monkeypatch.setattr(pygame.display, "flip", post_next_event)
    assert main(["record", "--output=keyboard.npz"]) == 0
    assert np.load("keyboard.npz")["action"].tolist() == [1, 1, 0]
