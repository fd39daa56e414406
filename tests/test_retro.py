"""RetroWrapper on Airstriker, which ships with stable-retro, and SingleRetroEnv on a stub emulator."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from env_helpers import create_test_envs, run_actions, run_episode, step_envs

from drqn.commands.env_options import create_env_options, resolve_env_settings
from drqn.config import Config
from drqn.envs.factory import get_env_id
from drqn.envs.retro import catalog as retro_catalog
from drqn.envs.retro.env import SingleRetroEnv
from drqn.errors import BadInput, EnvCrashed

retro = pytest.importorskip("stable_retro")

AIRSTRIKER = {"gym": "retro", "env_name": "Airstriker-Genesis"}
BUILT_IN_DIRECTORY = Path(retro.data.path()) / "stable" / "Airstriker-Genesis-v0"
SONIC = "SonicAndKnuckles3-Genesis"


def resolve_config(**settings):
    return resolve_env_settings(Config(**AIRSTRIKER | settings))


def list_workers(parent=None):
    return [child for child in psutil.Process(parent).children() if "drqn.envs.retro.worker" in child.cmdline()]


@pytest.fixture
def custom_integration(tmp_path):
    """Returns the directory of a custom integration, and the settings that select it."""
    directory = shutil.copytree(BUILT_IN_DIRECTORY, tmp_path / "my gämes" / "Custom-Genesis")
    return directory, {"gym": "retro", "env_name": "Custom-Genesis", "retro_integration": str(directory.parent)}


# Names, states, scenarios and buttons


@pytest.mark.parametrize("name", ["Airstriker-Genesis", "Airstriker-Genesis-v0", "airstriker-genesis"])
@pytest.mark.parametrize("state", [None, ("Start",), ("level1.state",)])
def test_env_name_and_state_aliases_resolve_to_the_default_state(name, state):
    config = resolve_config(env_name=name, retro_state=state)
    assert get_env_id(name) == get_env_id("Airstriker-Genesis")
    assert (config.retro_state, config.sticky_actions) == (("Level1",), 0)
    assert resolve_env_settings(config) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"env_name": "Airstrikr-Genesis"},
            r"'Airstrikr-Genesis' matches no Retro game\. Did you mean Airstriker-Genesis\?",
        ),
        ({"env_name": "__pycache__"}, "no Retro game"),
        ({"retro_state": ("Level1", "Level9")}, "no state 'Level9'.* Available: Level1"),
        ({"retro_scenario": "contest"}, "no scenario 'contest'.* Available: scenario"),
        ({"retro_actions": ("LEFT+JUMP",)}, "no button 'JUMP'.* Available: NOOP, B, A"),
        ({"retro_actions": ("LEFT+",)}, "no button ''"),
        ({"retro_integration": "no such directory"}, "is not a directory"),
    ],
)
def test_invalid_setting_raises_specific_error(settings, message):
    with pytest.raises(BadInput, match=message):
        resolve_config(**settings)


def test_missing_rom_error_names_the_import_command():
    if retro_catalog.find_integration(create_env_options(Config(env_name=SONIC))).find_files("rom.md"):
        pytest.skip("This ROM has been imported.")
    with pytest.raises(BadInput, match=r"ROM of Sonic.* python -m stable_retro\.import"):
        resolve_config(env_name=SONIC)


def test_stable_integration_takes_precedence_over_experimental():
    (directory,) = retro_catalog.find_integration(create_env_options(Config(env_name="MortalKombat-Genesis"))).paths
    assert Path(directory).parent.name == "stable"


def test_sonic_resolves_default_actions_and_contest_scenario(tmp_path):
    (tmp_path / SONIC).mkdir()
    (tmp_path / SONIC / "rom.md").touch()  # The ROM is never loaded.
    config = resolve_config(env_name=SONIC, retro_integration=str(tmp_path), retro_scenario="Contest.json")
    assert config.retro_actions == ("LEFT", "RIGHT", "LEFT+DOWN", "RIGHT+DOWN", "DOWN", "DOWN+B", "B")
    assert (config.retro_scenario, config.retro_state) == ("contest", ("AngelIslandZone.Act1",))


@pytest.mark.parametrize("extension", sorted({info["ext"][0] for info in retro.data.EMU_INFO.values()}))
def test_default_actions_use_only_valid_buttons_on_every_system(custom_integration, extension):
    directory, settings = custom_integration
    (directory / "rom.md").rename(directory / f"rom.{extension}")
    actions = resolve_config(**settings).retro_actions
    buttons = retro.get_system_info(retro.get_romfile_system(f"rom.{extension}"))["buttons"]
    pressed = {button for action in actions for button in action.split("+")} - {"NOOP"}
    assert len(set(actions)) == len(actions) >= 8
    assert pressed <= set(buttons) - {"START", "SELECT", "PAUSE", "RESET", "RUN", "MODE"}


def test_custom_actions_are_normalized_in_model_settings():
    config = resolve_config(retro_actions=("noop", "right + b"))
    assert config.get_model_settings()["retro_actions"] == ("NOOP", "RIGHT+B")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("rom.md", None, "ROM of Custom-Genesis is missing. Copy it to"),
        ("data.json", None, "no data.json"),
        ("scenario.json", None, "no scenario"),
        ("metadata.json", b"3", "not a JSON object"),
        ("scenario.json", b"{", "Cannot start"),
        ("scenario.json", b'{"reward": {"variables": {"gold": {"reward": 1}}}}', "Cannot start.*gold"),
        ("Level1.state", b"not gzip", "Cannot start"),
        ("Level1.state", gzip.compress(bytes(100), mtime=0), "cannot load Level1.state"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_invalid_integration_raises_bad_input(custom_integration, file, content, message):
    directory, settings = custom_integration
    (directory / file).unlink()
    if content:
        (directory / file).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        create_test_envs(**settings)
    assert not list_workers()


# The real emulator


def test_frames_and_scores_match_stable_retro_step():
    actions = [1, 0] * 150
    settings = {"retro_actions": ("NOOP", "B"), "random_start": 0, "screen_height": 224, "screen_width": 320}
    with create_test_envs(render_frames=True, **AIRSTRIKER, **settings) as envs:
        timesteps, rgb_frame = run_actions(envs, actions), envs.render_frame()
    env = retro.make(BUILT_IN_DIRECTORY.name, render_mode=None)
    try:
        env.reset()
        for action, score, frame in zip(actions, timesteps.score[1:, 0], timesteps.frame[1:, 0], strict=True):
            screens, frame_rewards, *_ = zip(*(env.step([action] + [0] * 11) for _ in range(4)), strict=True)
            assert score == sum(frame_rewards)
            grayscale = np.array(screens[2:])[:, ::4, ::4] @ [0.299, 0.587, 0.114]
            assert np.abs(grayscale.max(axis=0) - frame[::4, ::4]).max() <= 1
    finally:
        env.close()
    assert timesteps.score.max() > 1
    np.testing.assert_array_equal(rgb_frame, screens[-1])


def test_episode_has_three_life_losses_and_resets():
    with create_test_envs(**AIRSTRIKER, frame_skip=30, random_start=0) as envs:
        episode, next_timestep = run_episode(envs), step_envs(envs)
    assert episode.life_lost.sum() == 3
    assert (episode.discount[-1, 0], episode.truncated.any(), next_timestep.first[0]) == (0, False, True)
    np.testing.assert_array_equal(next_timestep.frame, episode.frame[0])


def test_parallel_envs_run_headless_and_are_reproducible(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)

    def collect_frames():
        with create_test_envs(2, **AIRSTRIKER | {"env_name": "Airstriker-Genesis-v0"}, max_steps=9) as envs:
            assert len(list_workers()) == 2
            envs.reset()
            envs.send(np.array([1, 2]))  # The next reset must discard the pending reply.
            timesteps = run_actions(envs, [1] * 29)
        assert not list_workers()
        assert np.flatnonzero(timesteps.truncated.all(axis=1)).tolist() == [9, 19, 29]
        return timesteps.frame

    first = collect_frames()
    assert first.shape == (30, 2, 84, 84)
    assert (first[:, 0] != first[:, 1]).any()
    np.testing.assert_array_equal(first, collect_frames())


def test_game_without_state_starts_at_power_on_and_is_truncated(custom_integration):
    directory, settings = custom_integration
    (directory / "Level1.state").unlink()
    with create_test_envs(**settings | {"retro_integration": str(directory)}, max_steps=20, random_start=0) as envs:
        timesteps = run_actions(envs, [0] * 41)
    assert np.flatnonzero(timesteps.truncated).tolist() == [20, 41]
    assert (timesteps.frame[20] != timesteps.frame[0]).any()
    np.testing.assert_array_equal(timesteps.frame[22:], timesteps.frame[1:21])


def test_custom_states_and_scripts_overlay_built_in_integration(tmp_path):
    directory = tmp_path / "Airstriker-Genesis"
    directory.mkdir()
    env = retro.make(BUILT_IN_DIRECTORY.name, render_mode=None)
    env.reset()
    for _ in range(300):
        env.em.step()
    (directory / "Later.state").write_bytes(gzip.compress(env.em.get_state()))
    env.close()
    # The reward is 1 for 6 frames, then -1. The reset also evaluates the script once.
    (directory / "scenario.lua").write_text(
        "frames = 0\n"
        "function get_reward() frames = frames + 1; return frames <= 7 and 1 or -1 end\n"
        "function is_done() return frames >= 12 end\n"
    )
    scenario = {"reward": {"script": "lua:get_reward"}, "done": {"script": "lua:is_done"}, "scripts": ["scenario.lua"]}
    (directory / "reversing_reward.json").write_text(json.dumps(scenario))
    with create_test_envs(
        **AIRSTRIKER,
        retro_integration=str(tmp_path),
        retro_state=("Level1", "Later"),
        retro_scenario="reversing_reward",
        retro_best_progress=True,
        random_start=0,
    ) as envs:
        timesteps = run_actions(envs, [0] * 39)
    assert timesteps.score[:, 0].tolist() == [0, 4, 0, -4] * 10
    assert timesteps.reward[:, 0].tolist() == [0, 4, 0, 0] * 10
    assert len({frame.tobytes() for frame in timesteps.frame[timesteps.first]}) == 2


def test_killed_worker_raises_env_crashed():
    with create_test_envs(2, **AIRSTRIKER) as envs:
        envs.reset()
        list_workers()[-1].kill()
        with pytest.raises(EnvCrashed, match="exit status -9"):
            run_actions(envs, [0, 0])
    assert not list_workers()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_worker_exits_with_its_parent(signal_number, tmp_path):
    # The script has no `__main__` guard and never closes its envs, as is common in user scripts.
    script = tmp_path / "script.py"
    script.write_text(
        "import signal\n"
        "from env_helpers import create_test_envs, step_envs\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"envs = create_test_envs(**{AIRSTRIKER})\n"
        "envs.reset()\n"
        "print(flush=True)\n"
        "while True: step_envs(envs)\n"
    )
    with subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    ) as parent:
        try:
            parent.stdout.readline()
            assert len(list_workers(parent.pid)) == 1
            os.killpg(parent.pid, signal_number)
            # The worker inherits the parent's stderr, so EOF means that both processes have exited.
            _, stderr = parent.communicate(timeout=30)
        finally:
            parent.kill()
    assert stderr.count(b"Traceback") == (signal_number == signal.SIGINT)


# SingleRetroEnv on a stub emulator


class StubEmulator:
    """Returns one entry of `rewards` per frame, and terminates at the last. Frame n sets pixel n to 255."""

    buttons = ("B", "A", None, "START", "UP", "DOWN", "LEFT", "RIGHT")

    def __init__(self, game, rewards, rings):
        self.game, self._rewards, self._rings = game, rewards, rings

    def reset(self, state):
        self.pressed = []

    def step_frame(self, button_mask):
        self.pressed.append(
            {button for button, is_pressed in zip(self.buttons, button_mask, strict=True) if is_pressed}
        )
        return self._rewards[len(self.pressed) - 1], len(self.pressed) == len(self._rewards)

    def get_variables(self):
        return {"rings": self._rings[len(self.pressed)]} if self._rings else {}

    def get_screen(self):
        screen = np.zeros((1, 100, 3), np.uint8)
        screen[0, len(self.pressed) % 100] = 255
        return screen


def create_stub_env(game=SONIC, rewards=(0,) * 10_000, rings=None, **settings):
    emulator = StubEmulator(game, rewards, rings)
    defaults = {"retro_actions": retro_catalog.SONIC_ACTIONS, "random_start": 0}
    config = Config(screen_height=1, screen_width=100, **defaults | settings)
    env = SingleRetroEnv(emulator, create_env_options(config), np.random.default_rng(0))
    env.reset()
    return env, emulator


@pytest.mark.parametrize(("index", "action"), list(enumerate(retro_catalog.SONIC_ACTIONS)))
def test_action_presses_its_buttons_for_frame_skip_frames(index, action):
    env, emulator = create_stub_env()
    env.step(index)
    assert emulator.pressed == [set(action.split("+"))] * 4


def test_frame_rewards_are_summed_as_floats_until_game_over():
    env, _ = create_stub_env(rewards=[0.5, 0.25, 0.125, 1, 2, 0.5])
    outputs = [env.step(0), env.step(0)]
    assert [(output.reward, output.score, output.game_over) for output in outputs] == [
        (1.875, 1.875, False),
        (2.5, 2.5, True),
    ]


@pytest.mark.parametrize(
    ("name", "bonus"),
    [(SONIC, 0.1), ("SonicTheHedgehog2-Sms", 0.1), ("SonicWings-Snes", 0), ("SonicBlastMan-Snes", 0)],
)
def test_sonic_ring_bonus_affects_reward_but_not_score(name, bonus):
    env, _ = create_stub_env(name, rewards=[1] * 5, rings=[7, 7, 10, 10, 0, 2], frame_skip=1)
    for _ in range(2):
        outputs = [env.step(0) for _ in range(5)]
        assert [output.reward - 1 for output in outputs] == pytest.approx([0, 3 * bonus, 0, 0, 2 * bonus])
        assert [output.score for output in outputs] == [1] * 5
        env.reset()


def test_best_progress_rewards_only_new_maximum_and_resets_per_episode():
    env, _ = create_stub_env(rewards=[3, -2, 1, 4, -1], frame_skip=1, retro_best_progress=True)
    for _ in range(2):
        outputs = [env.step(0) for _ in range(5)]
        assert [output.reward for output in outputs] == [3, 0, 0, 3, 0]
        assert [output.score for output in outputs] == [3, -2, 1, 4, -1]
        env.reset()


@pytest.mark.parametrize(("max_pool", "expected_pixels"), [(True, [3, 4]), (False, [4])])
def test_max_pool_takes_maximum_of_last_two_frames(max_pool, expected_pixels):
    env, _ = create_stub_env(max_pool=max_pool)
    assert np.flatnonzero(env.step(0).frame).tolist() == expected_pixels


def test_noop_start_releases_all_buttons_for_up_to_random_start_steps():
    env, emulator = create_stub_env(random_start=2)
    noop_counts = set()
    for _ in range(30):
        env.step(0)
        env.reset()
        assert not any(emulator.pressed)
        noop_counts.add(len(emulator.pressed))
    assert noop_counts == {0, 4, 8}


def test_game_over_during_noop_start_resets_without_noops():
    env, emulator = create_stub_env(rewards=[0] * 3, random_start=1000)
    assert emulator.pressed == []
    assert not env.reset().game_over


def test_sticky_actions_repeat_buttons_of_previous_frame():
    env, emulator = create_stub_env(sticky_actions=0.25, frame_skip=1)
    repeat_count = 0
    for _ in range(2000):
        was_left = emulator.pressed[-1:] == [{"LEFT"}]
        env.step(int(was_left))
        repeat_count += emulator.pressed[-1] != {"RIGHT" if was_left else "LEFT"}
    assert repeat_count / 2000 == pytest.approx(0.25, abs=0.03)
