"""Playing a model: scores, the window, videos and `drqn.load`."""

import os
import shlex
import signal
from pathlib import Path
from unittest import mock

import imageio_ffmpeg
import numpy as np
import pytest
from run_helpers import TINY_SETTINGS, format_flags, run_command, run_json_command, run_training
from stub_envs import EndlessEnv, ScriptedEnv

import drqn
from drqn.agents.unrollers import SequenceUnroller, TransitionUnroller
from drqn.envs.atari import GymWrapper
from drqn.networks.weights import read_weights
from drqn.scores import normalize_score
from drqn.storage.model_file import write_model


@pytest.fixture
def stub_model(use_env):
    """The path of a model with the actions NOOP and FIRE, whose greedy action is always NOOP."""
    use_env(EndlessEnv)
    path = run_training(steps=2).model
    model = drqn.load(path)
    model.network.head.linear.bias.assign([9.0, 0.0])
    weights = read_weights(model.network.get_named_weights())
    write_model(Path(path), weights, model.config.get_model_settings(), model.network.spec)
    return path


@pytest.mark.parametrize("network_type", ["dqn", "drqn"])
@pytest.mark.parametrize(
    "env_settings",
    [{"env_name": "Breakout-v0"}, {"gym": "retro", "env_name": "Airstriker-Genesis"}],
    ids=["atari", "retro"],
)
def test_both_network_types_train_and_play_on_atari_and_retro(network_type, env_settings):
    result = run_training(network_type=network_type, **env_settings)
    assert (result.steps, result.updates) == (120, 10)
    play_result = drqn.play(result.run, episodes=2, max_steps=15)
    assert (len(play_result.scores), play_result.truncated, play_result.steps) == (2, 2, 30)


def test_training_prints_no_library_output_and_a_valid_play_command():
    process = run_command(*format_flags(**TINY_SETTINGS | {"model_dir": "my rüns", "max_steps": 20}))
    assert process.stderr == ""
    assert "sticky actions 0.25" in process.stdout
    play_line = next(line for line in process.stdout.splitlines() if line.startswith("Play it:"))
    result = run_json_command(*shlex.split(play_line)[4:], "--episodes=3")
    assert result.keys() >= {"scores", "mean", "truncated", "human_normalized"}
    assert result["mean"] == pytest.approx(np.mean(result["scores"]))


def test_episodes_are_distinct_and_use_the_models_saved_settings(use_env):
    class ActionRecordingEnv(GymWrapper):
        def send(self, actions):
            actions_by_env.setdefault(self, [[]])[-1].append(int(actions[0]))
            if self._ended[0]:
                actions_by_env[self].append([])
            super().send(actions)

    actions_by_env, model = {}, run_training(env_name="Pong", sticky_actions=0.1, steps=2).model
    envs = use_env(ActionRecordingEnv)
    drqn.play(model, episodes=30, max_steps=400, num_envs=4, seed=0)
    assert len({tuple(actions[:400]) for episodes in actions_by_env.values() for actions in episodes}) == 30
    assert (envs[0]._options.env_name, envs[0]._options.sticky_actions) == ("Pong", 0.1)


def test_nonterminating_episode_is_truncated_at_max_steps(stub_model):
    play_result = drqn.play(stub_model, episodes=3, max_steps=50)
    assert (play_result.scores, play_result.truncated) == ([0, 0, 0], 3)


@pytest.mark.parametrize("num_envs", [2, 4])
def test_mean_score_is_not_biased_toward_short_episodes(stub_model, use_env, num_envs):
    reward_sequences = iter([[10], [10] * 100] * 2)
    use_env(lambda *arguments: ScriptedEnv(*arguments, rewards=next(reward_sequences)))
    assert drqn.play(stub_model, episodes=4, num_envs=num_envs).mean == 505


def test_sigint_stops_all_workers_and_keeps_completed_episodes(stub_model, use_env):
    class InterruptingEnv(EndlessEnv):
        def simulate_step(self, frames, actions):
            if self.episode_step == 2000:  # Long after the other worker's only episode has ended.
                os.kill(os.getpid(), signal.SIGINT)
            return super().simulate_step(frames, actions)

    env_types = iter([ScriptedEnv, InterruptingEnv])
    use_env(lambda *arguments: next(env_types)(*arguments))
    with pytest.raises(drqn.Interrupted) as exception_info:
        drqn.play(stub_model, policy="random", episodes=2, max_steps=200_000)
    assert exception_info.value.result.scores == [45]


def test_auto_fire_applies_in_play_but_not_in_training(stub_model, use_env):
    envs = use_env(ScriptedEnv, rewards=[0] * 6, life_loss_steps=(2, 4))
    drqn.play(stub_model, episodes=1, play_epsilon=0)
    assert np.concatenate(envs[0].action_history[1:]).tolist() == [0, 0, 1, 0, 1, 0]
    drqn.train(net_path=stub_model, epsilon_start=0, epsilon_end=0, steps=14)
    assert not np.any(envs[1].action_history)


def test_model_is_rejected_for_an_env_with_different_actions():
    with pytest.raises(drqn.BadInput, match=r"Env spec mismatch.*--env_name=Pong"):
        drqn.play(run_training(steps=2).model, env_name="Pong")


def test_human_normalized_scores():
    assert normalize_score("pong", -20.7) == 0
    assert normalize_score("pong", 14.6) == 1
    assert normalize_score("airstriker-genesis", 1) is None


def test_render_without_a_display_suggests_video(stub_model, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(drqn.BadInput, match="--video"):
        drqn.play(stub_model, render=True)


def test_window_is_the_default_in_play_and_opt_in_for_training(stub_model, monkeypatch):
    import pygame

    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pixel_colors = []

    def record_pixel():
        pixel_colors.append(pygame.display.get_surface().get_at((5, 5))[:2])
        if len(pixel_colors) % 3 == 0:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", record_pixel)
    run_training(steps=20)
    assert not pixel_colors
    assert drqn.play(stub_model).mean is None
    assert np.allclose(pixel_colors, [(200, 40)] * 3, atol=3)
    assert run_training(steps=20, render=True).steps == 20  # Closing the window does not stop training.
    assert len(pixel_colors) == 6


@pytest.mark.parametrize(("name", "codec"), [("vidéo: 1.mp4", "h264"), ("new/play.GIF", "gif")])
def test_video_has_rgb_frames_and_real_time_duration(stub_model, name, codec):
    drqn.play(stub_model, episodes=1, max_steps=30, video=name)
    reader = imageio_ffmpeg.read_frames(str(Path(name).resolve()))
    metadata, first_frame = next(reader), next(reader)
    reader.close()
    assert metadata["codec"].startswith(codec)
    assert metadata["duration"] == pytest.approx(2, abs=0.15)
    assert list(first_frame[:2]) == pytest.approx([200, 40], abs=6)


@pytest.mark.parametrize("env_name", ["Pong", "CartPole-v1"])
def test_panel_widens_the_video(env_name):
    def measure_first_frame(**settings):
        drqn.play(model, episodes=1, max_steps=3, video="episode.mp4", **settings)
        reader = imageio_ffmpeg.read_frames("episode.mp4")
        size, pixels = next(reader)["size"], np.frombuffer(next(reader), np.uint8)
        reader.close()
        return size, pixels.std()

    model = run_training(env_name=env_name, steps=2).model
    (plain_size, _), (panel_size, contrast) = measure_first_frame(), measure_first_frame(panel=True)
    assert panel_size[0] / panel_size[1] > 1.2 * plain_size[0] / plain_size[1]
    assert contrast > 10


@pytest.mark.parametrize("network_type", ["dqn", "drqn"])
def test_loaded_model_and_learner_compute_equal_q_values(agents, network_type):
    result = run_training(network_type=network_type, steps=20, train_start=0, initializer="he")
    (agent,) = agents
    spec = agent.learner.sequence_spec
    unroller = SequenceUnroller(spec) if network_type == "drqn" else TransitionUnroller(spec.burn_in + 1, 1)
    batch = agent.replay.get_sequences(np.array([spec.burn_in]), np.array([0]), spec)
    expected = unroller.unroll(agent.network, agent.learner.to_device(batch), None, 1).trained.values[0]
    frames = agent.replay.read(0, 10)["frame"][None, : spec.burn_in + 1, 0]
    np.testing.assert_allclose(drqn.load(result.model).q_values(frames), expected, atol=1e-6)


def test_q_values_accepts_any_sequence_length(stub_model):
    model = drqn.load(stub_model)
    frames = np.random.default_rng(0).integers(256, size=(3, 6, 8, 8), dtype=np.uint8)
    np.testing.assert_array_equal(model.q_values(frames), model.q_values(frames[:, 2:]))
    np.testing.assert_array_equal(model.q_values(frames[:, :1]), model.q_values(frames[:, [0, 0, 0, 0]]))
    with pytest.raises(drqn.BadInput, match="uint8"):
        model.q_values(frames / 255)


def test_only_training_configures_the_allocator(stub_model, monkeypatch):
    retain_freed_memory = mock.Mock()
    monkeypatch.setattr("drqn.commands.training_device.retain_freed_memory", retain_freed_memory)
    drqn.load(stub_model)
    retain_freed_memory.assert_not_called()
    run_training(steps=2)
    retain_freed_memory.assert_called_once()
