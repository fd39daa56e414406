"""Custom integrations: their digest, their scenario's action filter, default states and frame rates."""

import dataclasses
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from env_helpers import create_test_envs, run_actions

from drqn.cli.main import main
from drqn.commands import resolve
from drqn.commands.env_options import resolve_env_settings
from drqn.config import Config
from drqn.config.settings import SETTINGS
from drqn.errors import BadInput
from drqn.storage.migrations import migrate_version_1_settings

retro = pytest.importorskip("stable_retro")

GAME = "Airstriker-Genesis"
BUILT_IN_DIRECTORY = Path(retro.data.path()) / "stable" / f"{GAME}-v0"
TIME_REWARD = {"reward": {"time": {"reward": 0.25}}}
LEFT_OR_RIGHT = [[[], ["LEFT"], ["RIGHT"]]]


def write_overlay(files, game=GAME):
    """Writes `files` as a custom integration of `game`, and returns the settings that select it."""
    directory = Path("overlay", game)
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return {"gym": "retro", "env_name": game, "retro_integration": "overlay"}


def write_filtered_scenario(action_filter):
    scenario = json.loads((BUILT_IN_DIRECTORY / "scenario.json").read_bytes())
    return write_overlay({"scenario.json": scenario | {"actions": action_filter}})


def test_resume_and_play_require_the_same_overlay(capfd):
    write_overlay({"scenario.json": TIME_REWARD})
    flag = "--retro_integration=overlay"
    train_arguments = (
        f"--gym=retro --env_name={GAME} --run_name=a --steps=2 --num_envs=1 --mem_size=100 --train_start=50"
    )
    assert main([*train_arguments.split(), "--dense_layers=4", flag]) == 0
    resume = ["--restore=a", "--steps=4"]
    play_arguments = [
        "--train=False",
        "--net_path=saved_session/net/a",
        "--policy=random",
        "--episodes=1",
        "--max_steps=3",
    ]
    for arguments in (resume, play_arguments):
        assert main(arguments) == 2
        assert "Pass the same --retro_integration again" in capfd.readouterr().err
    assert main([*play_arguments, flag, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["scores"] == [3]
    assert main([*resume, flag]) == 0
    write_overlay({"scenario.json": {"reward": {"time": {"reward": 1}}}})
    for arguments in (resume, play_arguments):
        assert main([*arguments, flag]) == 2
        assert "--retro_integration=overlay differ" in capfd.readouterr().err


@pytest.mark.parametrize("file_name", ["scenario.json", "data.json", "Level1.state", "rom.md", "lib/reward.lua"])
def test_digest_covers_every_file_type(file_name):
    saved = resolve_env_settings(Config(**write_overlay({"scenario.json": TIME_REWARD})))
    write_overlay({file_name: b"{}"})
    with pytest.raises(BadInput, match="--retro_integration=overlay differ"):
        resolve_env_settings(saved)


def test_digest_ignores_location_formatting_and_unrelated_files():
    saved = resolve_env_settings(
        Config(**write_overlay({"scenario.json": TIME_REWARD, "reward.lua": b"a = 1\nb = 2\n"}))
    )
    resaved = json.dumps(TIME_REWARD, indent=4).replace("\n", "\r\n").encode("utf-8-sig")
    unrelated = dict.fromkeys((".DS_Store", "._scenario.json", "scenario.json~", "notes.txt", "README.md"), b"x")
    write_overlay({"scenario.json": resaved, "reward.lua": b"a = 1\r\nb = 2"} | unrelated)
    moved = dataclasses.replace(saved, retro_integration=str(shutil.move(f"overlay/{GAME}", f"{GAME}-v0")))
    assert saved.retro_integration_digest
    assert resolve_env_settings(moved) == moved


def test_version_1_run_adopts_the_digest_of_its_overlay():
    config = resolve_env_settings(Config(**write_overlay({"scenario.json": TIME_REWARD})))
    saved = {
        name: getattr(config, name) for name in ("gym", "env_name", "retro_state", "retro_actions", "sticky_actions")
    }
    saved = migrate_version_1_settings(saved | {"seed": 0})
    saved = {name: SETTINGS[name].read(value) for name, value in saved.items()}
    resumed = resolve.resolve_resume_config({"restore": "a", "retro_integration": "overlay"}, saved)
    assert resumed.retro_integration_digest == config.retro_integration_digest


def test_resume_rejects_an_added_overlay():
    write_overlay({"scenario.json": TIME_REWARD})
    saved = resolve.resolve_new_run_config({"gym": "retro", "env_name": GAME}).get_checkpoint_settings()
    with pytest.raises(BadInput, match="trained without --retro_integration"):
        resolve.resolve_resume_config({"restore": "a", "retro_integration": "overlay"}, saved)


def test_warm_start_accepts_a_changed_overlay():
    original = resolve.resolve_new_run_config(write_overlay({"scenario.json": TIME_REWARD}))
    model = SimpleNamespace(settings=original.get_model_settings(), path="model.keras")
    changed = resolve.resolve_new_run_config(write_overlay({"scenario.json": {}}), model)
    assert changed.retro_integration_digest not in (None, original.retro_integration_digest)


def test_missing_custom_game_names_the_flag():
    shutil.copytree(BUILT_IN_DIRECTORY, "overlay/Custom-Genesis")
    saved = resolve_env_settings(Config(**write_overlay({}, "Custom-Genesis")))
    with pytest.raises(BadInput, match="Pass the same --retro_integration again"):
        resolve_env_settings(dataclasses.replace(saved, retro_integration=None))


def test_overlay_without_the_game_is_rejected():
    settings = write_overlay({"scenario.json": TIME_REWARD}, "Airstrikr-Genesis")
    with pytest.raises(BadInput, match=f"--retro_integration=overlay has no directory named {GAME}"):
        resolve_env_settings(Config(**settings | {"env_name": GAME}))


def test_forbidden_buttons_in_saved_actions_are_not_pressed():
    def collect_frames(actions, settings):
        with create_test_envs(**settings, retro_actions=("LEFT", "LEFT+B"), random_start=0) as envs:
            assert envs.spec.action_names == ("LEFT", "LEFT+B")
            return run_actions(envs, actions).frame

    unfiltered = {"gym": "retro", "env_name": GAME}
    without_button = collect_frames([0] * 60, unfiltered)
    assert (collect_frames([0, 1] * 30, unfiltered) != without_button).any()
    np.testing.assert_array_equal(collect_frames([0, 1] * 30, write_filtered_scenario(LEFT_OR_RIGHT)), without_button)


@pytest.mark.parametrize(
    ("action_filter", "expected"),
    [
        (LEFT_OR_RIGHT, "NOOP LEFT RIGHT"),
        ([[[], ["LEFT"], ["B"]]], "NOOP LEFT B"),
        ([[[], ["LEFT"]], [[], ["B"], ["X", "Y"], ["X"], ["TURBO"]]], "NOOP LEFT B LEFT+B X X+Y"),
    ],
)
def test_default_actions_follow_the_action_filter(action_filter, expected):
    assert resolve_env_settings(Config(**write_filtered_scenario(action_filter))).retro_actions == tuple(
        expected.split()
    )


@pytest.mark.parametrize(
    ("game", "rom_name", "expected"),
    [
        ("Skiing-Atari2600", "rom.a26", "NOOP LEFT RIGHT UP DOWN"),
        ("PunchOut-Nes", "rom.nes", "NOOP LEFT RIGHT UP DOWN B A LEFT+A RIGHT+A START"),
        ("SonicBlast-Sms", "rom.sms", "LEFT RIGHT LEFT+DOWN RIGHT+DOWN DOWN UP A"),
    ],
)
def test_default_actions_of_built_in_filtered_scenarios(game, rom_name, expected):
    assert resolve_env_settings(Config(**write_overlay({rom_name: b""}, game))).retro_actions == tuple(expected.split())


@pytest.mark.parametrize("action_filter", [["LEFT"], [["LEFT"]], "LEFT", [[[1]]]])
def test_malformed_action_filter_is_rejected(action_filter):
    with pytest.raises(BadInput, match="must be a list of groups"):
        resolve_env_settings(Config(**write_filtered_scenario(action_filter)))


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        ("WWFArcade-Genesis", "VeryEasy_Yokozuna-01"),
        ("SamuraiShodown-Genesis", "Level1.HaohmaruVsWanFu"),
        ("NHL94-Genesis", "PenguinsVsSenators.start"),  # Its default_player_state names a missing file.
    ],
)
def test_default_state_is_the_one_player_state(game, expected):
    assert resolve_env_settings(Config(**write_overlay({"rom.md": b""}, game))).retro_state == (expected,)


def test_saved_state_and_actions_override_the_defaults():
    saved = {"retro_state": ("VeryHard_YokozunaVsShawnMicheals",), "retro_actions": ("NOOP", "B")}
    config = resolve_env_settings(Config(**write_overlay({"rom.md": b""}, "WWFArcade-Genesis"), **saved))
    assert {name: getattr(config, name) for name in saved} == saved


@pytest.mark.parametrize(("region", "expected"), [(b"U", 15), (b"E", 12.5)])
def test_steps_per_second_follows_the_rom_region(region, expected):
    rom = bytearray((BUILT_IN_DIRECTORY / "rom.md").read_bytes())
    rom[0x1F0:0x1F3] = region.ljust(3)  # The region field of the Genesis header.
    files = {name: (BUILT_IN_DIRECTORY / name).read_bytes() for name in ("data.json", "scenario.json")}
    with create_test_envs(**write_overlay(files | {"rom.md": bytes(rom)}, "Custom-Genesis")) as envs:
        assert envs.steps_per_second == expected
