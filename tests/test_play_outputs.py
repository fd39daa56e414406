"""Scores, videos, recordings and standard streams of play, with baseline policies."""

import errno
import json
import os
import shlex
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from run_helpers import MAIN
from stub_envs import EndlessEnv, ScriptedEnv

import drqn
from drqn.cli import main as cli
from drqn.commands.env_options import create_env_options
from drqn.config import Config
from drqn.specs import EnvSpec
from drqn.storage.demonstration_file import read_demonstrations
from drqn.storage.demonstration_writer import DemonstrationWriter

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="requires a POSIX shell")
BASELINE_FLAGS = ["--train=False", "--policy=constant", "--play_epsilon=0", "--episodes=1"]
ENV_OPTIONS = create_env_options(Config())
SPEC = EnvSpec((84, 84), ("NOOP", "FIRE"))


def play_baseline(**settings):
    return drqn.play(**{"policy": "constant", "play_epsilon": 0, "episodes": 1} | settings)


@pytest.mark.parametrize(("auto_fire", "expected_actions"), [(True, [0, 0, 1, 0]), (False, [0, 0, 0, 0])])
def test_auto_fire_is_applied_and_reported(use_env, capsys, auto_fire, expected_actions):
    envs = use_env(ScriptedEnv, rewards=[0] * 4, life_loss_steps=(2,))
    assert cli.main([*BASELINE_FLAGS, f"--auto_fire={auto_fire}", "--json"]) == 0
    stdout, stderr = capsys.readouterr()
    assert np.concatenate(envs[0].action_history[1:]).tolist() == expected_actions
    assert json.loads(stdout)["auto_fire"] is auto_fire
    assert f"auto_fire {auto_fire}" in stderr
    assert ("FIRE pressed" in stderr.splitlines()[-1]) is auto_fire


def test_auto_fire_is_false_outside_atari():
    assert play_baseline(env_name="CartPole-v1").auto_fire is False


def test_auto_fire_does_not_replace_keyboard_actions_by_default(use_env, monkeypatch):
    class StubWindow:
        is_open, pressed_keys = True, frozenset({"x"})

        def __init__(self, *arguments):
            pass

        show = close = __init__

    monkeypatch.setattr("drqn.commands.displays.Window", StubWindow)
    envs = use_env(ScriptedEnv, life_loss_steps=(1,))
    assert drqn.play(policy="keyboard", episodes=1).auto_fire is False
    assert not np.any(envs[0].action_history)


def test_episode_truncated_by_a_low_step_limit_has_no_normalized_score():
    result = drqn.play(policy="random", env_name="Skiing", max_steps=100, episodes=1)
    assert (result.truncated, result.human_normalized) == (1, None)


@pytest.mark.parametrize(
    ("step_count", "max_steps", "is_normalized"), [(3, 5, True), (300, 180, True), (300, 400, False)]
)
def test_normalized_score_requires_the_standard_step_limit(use_env, step_count, max_steps, is_normalized):
    use_env(ScriptedEnv, rewards=[14.6] + [0] * (step_count - 1))
    result = play_baseline(env_name="Pong", frame_skip=600, max_steps=max_steps)  # 180 steps are 108,000 frames.
    assert result.human_normalized == (1 if is_normalized else None)


@requires_posix
@pytest.mark.parametrize(
    "script",
    [
        None,
        "exit 1",
        "cat >/dev/null; exit 1",
        "cat >/dev/null; echo No space left on device >&2",
        f'ulimit -f 1; exec {shlex.quote(imageio_ffmpeg.get_ffmpeg_exe())} "$@"',
    ],
    ids=["missing", "early_exit", "late_exit", "error_with_status_0", "file_size_limit"],
)
def test_failed_video_keeps_the_existing_file_and_prints_the_scores(use_env, monkeypatch, capsys, script):
    use_env(ScriptedEnv, rewards=[1] * 100)
    executable = Path("ffmpeg").resolve()
    if script:
        executable.write_text(f"#!/bin/sh\n{script}\n")
        executable.chmod(0o700)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(executable))
    Path("v.mp4").write_text("previous")
    assert cli.main([*BASELINE_FLAGS, "--video=v.mp4", "--output=d.npz", "--json"]) == 1
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)["scores"] == [100]
    assert "--video=v.mp4 was not written" in stderr
    assert Path("v.mp4").read_text() == "previous"
    assert set(os.listdir()) - {"ffmpeg"} == {"v.mp4", "d.npz"}  # noqa: PTH208


@pytest.mark.filterwarnings("ignore:.*RGB-array rendering")
@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (np.full((16, 16, 3), (1.0, 0.5, 0.0)), [255, 128, 0]),
        (np.full((16, 16, 4), (300.0, 100.0, -3.0, 255.0)), [255, 100, 0]),
        (np.full((16, 16), 0.5, np.float32), [128] * 3),
        (np.ones((16, 16, 1), bool), [255] * 3),
    ],
)
def test_rendered_frames_are_converted_to_8_bit_rgb(image, expected):
    def create_env():
        env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
        env.unwrapped.render = lambda: image
        return env

    play_baseline(env_name=create_env, video="v.mp4")
    reader = imageio_ffmpeg.read_frames("v.mp4")
    _, frame = next(reader), next(reader)
    reader.close()
    assert list(frame[:3]) == pytest.approx(expected, abs=4)


def test_recording_keeps_a_file_created_during_play(use_env):
    class FileCreatingEnv(ScriptedEnv):
        def simulate_step(self, frames, actions):
            Path("d.npz").write_text("other")
            return super().simulate_step(frames, actions)

    use_env(FileCreatingEnv)
    with pytest.raises(drqn.RunFailed, match=r"4 recorded steps are in d-2\.npz"):
        play_baseline(output="d.npz")
    assert Path("d.npz").read_text() == "other"
    assert np.load("d-2.npz")["reward"].tolist() == [0, 5, 10, 30]


def test_recording_memory_does_not_grow_with_its_length(use_env):
    use_env(EndlessEnv)
    play_baseline(output="warm-up.npz", max_steps=2)
    tracemalloc.start()
    play_baseline(output="d.npz", max_steps=3000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    frames = np.load("d.npz")["frame"]
    assert frames.shape == (3001, 84, 84)
    assert peak_bytes < frames.nbytes / 4


def test_recording_keeps_each_environment_contiguous(use_env):
    use_env(ScriptedEnv, rewards=[0] * 99)
    play_baseline(output="d.npz", episodes=5, num_envs=3)
    arrays = read_demonstrations(Path("d.npz"), ENV_OPTIONS, SPEC)
    assert arrays["frame"][:, 0, 0].tolist() == list(range(100)) * 5
    assert np.flatnonzero(arrays["first"]).tolist() == [0, 100, 200, 300, 400]


def test_recording_stops_at_the_demonstration_size_limit(use_env, monkeypatch):
    monkeypatch.setattr("drqn.storage.files.MAX_UNPACKED_BYTES", 100 * 84 * 84)
    use_env(EndlessEnv)
    with pytest.raises(drqn.RunFailed, match="limit") as caught:
        play_baseline(output="d.npz", max_steps=1000)
    assert caught.value.result.steps == 100
    assert len(read_demonstrations(Path("d.npz"), ENV_OPTIONS, SPEC)["first"]) == 99


def test_recording_saves_the_earlier_timesteps_after_a_write_error(use_env, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DemonstrationWriter, "_flush_buffer", raise_disk_full)
    use_env(ScriptedEnv, rewards=[0] * 99)
    with pytest.raises(drqn.RunFailed, match="No space left"):
        play_baseline(output="d.npz")
    assert np.load("d.npz")["frame"][:, 0, 0].tolist() == list(range(38))


def test_demonstrations_larger_than_memory_are_rejected(use_env, monkeypatch):
    use_env(ScriptedEnv)
    play_baseline(output="d.npz")
    monkeypatch.setattr("drqn.runtime.machine.get_usable_memory", lambda: 1000)
    with pytest.raises(drqn.BadInput, match="GB of memory"):
        read_demonstrations(Path("d.npz"), ENV_OPTIONS, SPEC)


@pytest.mark.parametrize("name", ["a.bk2", "a.mp4"])
def test_recording_rejects_the_extension_of_another_format(name):
    assert cli.main(["record", "--policy=random", "--env_name=CartPole-v1", f"--output={name}"]) == 2
    assert not list(Path().iterdir())


def run_with_redirection(redirection, *arguments, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    script = f"exec {shlex.join([*MAIN, *arguments])} {redirection}"
    return subprocess.run(["sh", "-c", script], stderr=subprocess.PIPE, text=True, env=environment, **options)


@requires_posix
@pytest.mark.parametrize(
    ("redirection", "arguments", "expected_status"),
    [
        ("", [*BASELINE_FLAGS, "--env_name=CartPole-v1"], 0),
        ("", ["--version"], 0),
        ("2>&1", ["report"], 2),
        (">&-", ["sweep", "-h"], 0),
        ("<&- >&- 2>&-", [*BASELINE_FLAGS, "--env_name=Pong", "--max_steps=2", "--json"], 0),
    ],
)
def test_broken_or_closed_streams_do_not_change_the_exit_status(redirection, arguments, expected_status):
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = run_with_redirection(redirection, *arguments, stdout=write_end)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (expected_status, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_standard_output_on_a_full_disk_exits_with_status_1():
    process = run_with_redirection(">/dev/full", "--version")
    assert process.returncode == 1
    assert process.stderr.splitlines() == [
        "Error: Cannot write to standard output: No space left on device. Free some disk space."
    ]


def test_python_interface_works_without_standard_streams(monkeypatch):
    monkeypatch.setattr("sys.stdout", None)
    monkeypatch.setattr("sys.stderr", None)
    assert play_baseline(env_name="Pong", max_steps=2).steps == 2


@pytest.mark.parametrize(("script", "expected"), [("main.py", [sys.executable, "main.py"]), ("env/drqn", ["env/drqn"])])
def test_printed_command_has_the_path_of_an_executable_that_is_not_on_path(monkeypatch, script, expected):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr("sys.argv", [script])
    assert shlex.split(cli._format_program(), posix=sys.platform != "win32") == expected
