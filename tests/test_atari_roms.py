"""ROM identity, ALE_ROMS_DIR, frame rates, and the ale-py behavior that docs/atari.md describes."""

import shutil
from pathlib import Path

import ale_py
import numpy as np
import pytest
from env_helpers import create_test_envs, run_actions, run_episode

import drqn
from drqn.cli.main import main
from drqn.envs import atari_names
from drqn.envs.factory import get_env_id

ROM_DIRECTORY = Path(ale_py.roms.__file__).parent
PAL_SCREEN_HEIGHT = 250


def copy_rom(rom, path):
    return str(shutil.copy(ROM_DIRECTORY / f"{rom}.bin", path))


@pytest.mark.parametrize(
    ("rom", "file_name", "action_count"),
    [("boxing", "pong.bin", 18), ("pong", "boxing.bin", 6), ("breakout", "Breakout (1978).a26", 4)],
)
def test_rom_file_is_identified_by_contents(rom, file_name, action_count):
    path = copy_rom(rom, file_name)
    assert get_env_id(path) == rom
    with create_test_envs(env_name=path) as envs:
        assert len(envs.spec.action_names) == action_count


@pytest.mark.parametrize("file_name", ["pong.bin", "Breakout (1978).a26"])
def test_human_normalized_score_follows_rom_contents(file_name):
    result = drqn.play(env_name=copy_rom("breakout", file_name), policy="random", episodes=1, seed=0)
    assert result.human_normalized == pytest.approx((result.mean - 1.7) / (30.5 - 1.7))


@pytest.mark.parametrize("directory", ["missing", "~no-such-user", "x" * 5000, "nul\0"], ids=lambda name: name[:3])
def test_env_id_of_missing_rom_file_uses_its_name(directory):
    assert get_env_id(f"{directory}/Pong.bin") == "pong"


@pytest.mark.parametrize("problem", ["missing", "file", "empty", "wrong_rom"])
def test_invalid_ale_roms_dir_is_a_usage_error(problem, monkeypatch, capfd):
    directory = Path("roms")
    if problem == "file":
        directory.touch()
    elif problem != "missing":
        directory.mkdir()
    if problem == "wrong_rom":
        copy_rom("boxing", directory / "pong.bin")
    monkeypatch.setenv("ALE_ROMS_DIR", str(directory))
    assert main(["--train=False", "--policy=random", "--env_name=Pong"]) == 2
    assert "Cannot load pong.bin from ALE_ROMS_DIR=roms" in capfd.readouterr().err


def test_valid_ale_roms_dir_is_used(monkeypatch, tmp_path):
    path = copy_rom("pong", tmp_path / "pong.bin")
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    assert atari_names.find_rom_path("Pong") == Path(path)


@pytest.mark.parametrize(("rom", "frame_skip", "expected"), [("pacman", 4, 12.5), ("klax", 1, 50), ("pooyan", 4, 15)])
def test_steps_per_second_follows_the_television_standard(rom, frame_skip, expected):
    with create_test_envs(env_name=copy_rom(rom, "game.bin"), frame_skip=frame_skip) as envs:
        assert envs.steps_per_second == expected


def test_pal_roms_have_the_pal_screen_height():
    emulator = ale_py.ALEInterface()
    for rom in atari_names.PAL_ROMS:
        emulator.loadROM(ROM_DIRECTORY / f"{rom}.bin")
        assert emulator.getScreenDims()[0] == PAL_SCREEN_HEIGHT, rom


def test_terminal_frame_repeats_the_previous_one_with_zero_discount():
    with create_test_envs(env_name="Pong", random_start=0, max_pool=False) as envs:
        episode = run_episode(envs)
    assert (episode.score.sum(), episode.score[-1, 0], episode.discount[-1, 0]) == (-21, -1, 0)
    np.testing.assert_array_equal(episode.frame[-1], episode.frame[-2])


def test_air_raid_grayscale_is_wrong_only_at_odd_palette_indices():
    settings = {"random_start": 0, "max_pool": False, "screen_height": PAL_SCREEN_HEIGHT, "screen_width": 160}
    with create_test_envs(env_name="AirRaid", **settings) as envs:
        frames = run_actions(envs, [0] * 40).frame[1:, 0]
    emulator = ale_py.ALEInterface()
    emulator.loadROM(ROM_DIRECTORY / "air_raid.bin")
    emulator.reset_game()
    wrong_frame_count = 0
    for frame in frames:
        for _ in range(4):
            emulator.act(0)
        is_wrong = np.abs(emulator.getScreenRGB() @ [0.2989, 0.587, 0.114] - frame) > 1
        assert (emulator.getScreen()[is_wrong] % 2 == 1).all()
        wrong_frame_count += is_wrong.any()
    assert wrong_frame_count
