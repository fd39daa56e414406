"""Every preset trains on the real emulator, and the pretrained models play."""

import shutil
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from run_helpers import ROOT, run_training
from stub_envs import EndlessEnv

import drqn
from drqn.commands import resolve
from drqn.commands.layouts import create_schedules
from drqn.config.settings import NETWORK, SETTINGS
from drqn.storage import models

PRESETS = SETTINGS["preset"].choices
SHORT_RUN_SETTINGS = {"train_start": 32, "steps": 80, "mem_size": 200, "batch_size": 2, "num_envs": 2}
SHORT_SEQUENCE_SETTINGS = {"states_to_update": 18, "min_history": 2}


def test_preset_choices_match_the_preset_files():
    files = resources.files("drqn.config").joinpath("presets").iterdir()
    assert {file.name for file in files} == {f"{preset}.toml" for preset in PRESETS}


@pytest.mark.parametrize("network_type", SETTINGS["network_type"].choices)
@pytest.mark.parametrize("preset", PRESETS)
def test_preset_trains(preset, network_type):
    settings = SHORT_RUN_SETTINGS | {"env_name": "Pong", "seed": 1, "device": "cpu"}
    if preset == "memory":
        settings |= {"train_freq": 16} | (SHORT_SEQUENCE_SETTINGS if network_type == "drqn" else {})
    result = drqn.train(preset=preset, network_type=network_type, **settings)
    model = drqn.load(result.model, device="cpu")
    config = model.config
    assert config.network_type == network_type
    assert result.updates == (SHORT_RUN_SETTINGS["steps"] - SHORT_RUN_SETTINGS["train_start"]) // config.train_freq > 0
    assert np.isfinite(model.q_values(np.ones((1, 2, config.screen_height, config.screen_width), np.uint8))).all()


@pytest.mark.parametrize(("preset", "network_type"), [("nature", "dqn"), ("drqn-paper", "drqn")])
def test_paper_preset_sets_network_type_constant_learning_rate_and_no_sticky_actions(preset, network_type):
    config = resolve.resolve_new_run_config({"preset": preset, "env_name": "Breakout-v0"})
    assert (config.network_type, config.sticky_actions) == (network_type, 0)
    assert create_schedules(config).learning_rate(config.steps) == config.learning_rate


def test_original_preset_matches_the_original_trainer():
    expected = {
        **{"screen_height": 84, "screen_width": 84, "frame_skip": 4, "history_len": 4, "random_start": 10},
        **{"replay_capacity": 800_000, "batch_size": 64, "train_start": 20_000, "train_freq": 8, "update_freq": 10_000},
        **{"epsilon_start": 1, "epsilon_end": 0.02, "epsilon_decay_episodes": 10**6, "gamma": 0.99},
        **{"lr_method": "rmsprop", "learning_rate": 0.00025, "lr_decay": 0.97, "learning_rate_minimum": 0.00025},
        **{"lr_decay_start": 50_000, "lr_decay_freq": 20_000, "gradient_clip": 10, "weight_decay": 0},
        **{"lstm_size": 512, "num_lstm_layers": 1, "min_history": 4, "states_to_update": 4, "dense_sizes": (512,)},
        **{"reward_clip": 1, "huber_delta": 1, "life_ends_return": True, "life_cost": 0, "max_steps": 27_000},
        **{"initializer": "normal", "mixed_precision": False, "steps": 50_000_000, "test_step": 5_000},
        "optimizer_constants": {"momentum": 0.95, "square_decay": 0.9, "optimizer_epsilon": 0.01},
    }
    config = resolve.resolve_new_run_config({"preset": "original"})
    assert {name: getattr(config, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("preset", "initializer", "lr_method", "optimizer_epsilon"),
    [
        (None, "he", "adam", 1e-8),
        ("fast", "he", "adam", 1e-5),
        ("control", "he", "adam", 1e-8),
        ("original", "normal", "rmsprop", 0.01),
        ("nature", "normal", "rmsprop", 9.765625e-6),
        ("drqn-paper", "normal", "adadelta", 1e-8),
    ],
)
def test_initializer_and_optimizer_of_each_preset(preset, initializer, lr_method, optimizer_epsilon):
    saved = resolve.resolve_new_run_config({"preset": preset}).get_model_settings()
    assert (saved["initializer"], saved["lr_method"]) == (initializer, lr_method)
    assert saved["optimizer_epsilon"] == optimizer_epsilon


def test_drqn_paper_preset_follows_the_authors_code():
    config = resolve.resolve_new_run_config({"preset": "drqn-paper"})
    assert (config.train_freq, config.frame_skip, config.max_pool, config.random_start) == (1, 5, False, 0)
    assert (config.life_cost, config.life_ends_return, config.huber_delta) == (1, False, 0)


@pytest.mark.parametrize("name", ["pong-dqn", "pong-flicker-drqn"])
def test_pretrained_pong_model_outscores_the_opponent(name):
    """A random policy scores about -7 in the same number of steps."""
    result = drqn.play(ROOT / "pretrained_models" / f"{name}.keras", episodes=2, max_steps=400, seed=1)
    assert min(result.scores) >= 2


@pytest.mark.parametrize("network_type", SETTINGS["network_type"].choices)
def test_pretrained_breakout_model_outscores_random_play(network_type):
    """A random policy scores below 2 in a complete episode."""
    result = drqn.play(ROOT / "pretrained_models" / f"breakout-{network_type}.keras", episodes=2, max_steps=600, seed=1)
    assert min(result.scores) >= 8


@pytest.mark.parametrize("network_type", SETTINGS["network_type"].choices)
def test_breakout_settings_file_matches_the_pretrained_network(network_type):
    directory = ROOT / "pretrained_models"
    config = resolve.resolve_new_run_config({"config": str(directory / "breakout.toml"), "network_type": network_type})
    pretrained_config = drqn.load(directory / f"breakout-{network_type}.keras", device="cpu").config
    version_2_values = {"value_mean_transformed": False, "legacy_observations": False}
    assert config.values(NETWORK) == pretrained_config.values(NETWORK) | version_2_values


def test_pretrained_path_is_the_installed_model_unless_it_exists_locally(monkeypatch):
    monkeypatch.setattr(models, "PACKAGE_DIRECTORY", ROOT)
    path = Path("pretrained_models", "pong-dqn.keras")
    assert models.open_model(str(path)).settings["network_type"] == "dqn"
    path.parent.mkdir()
    shutil.copy(ROOT / "pretrained_models" / "pong-flicker-drqn.keras", path)
    assert models.open_model(str(path)).settings["network_type"] == "drqn"
    with pytest.raises(drqn.BadInput, match="does not exist"):
        models.open_model("pretrained_models/missing.keras")


def test_duration_estimate_is_printed_only_for_a_new_run_without_a_preset(use_env, capsys):
    def read_duration_lines():
        return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Duration")]

    use_env(EndlessEnv)
    run = run_training(steps=2).run
    (line,) = read_duration_lines()
    assert "for 2 steps on this CPU" in line
    assert "--preset=fast" in line
    drqn.train(restore=run, steps=4)
    assert not read_duration_lines()
    run_training(steps=2, preset="original")
    assert not read_duration_lines()
