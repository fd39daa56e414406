"""Saved values are independent of later defaults, and dependent values are dropped when their inputs change."""

import json
from pathlib import Path

import pytest
from run_helpers import FIXTURES

import drqn
from drqn.commands.resolve import resolve_new_run_config, resolve_play_config, resolve_resume_config
from drqn.config.optimizer_settings import DEFAULT_CONSTANTS
from drqn.specs import EnvSpec
from drqn.storage.model_file import SavedModel

ADAM = {"momentum": 0.9, "square_decay": 0.999, "optimizer_epsilon": 1e-8}
RMSPROP = {"momentum": 0.95, "square_decay": 0.9, "optimizer_epsilon": 0.01}
HISTOGRAM = {"value_bins": 51, "gamma": 0.98}


def create_model(saved=None, **overrides):
    settings = resolve_new_run_config(overrides).get_model_settings() | (saved or {})
    return SavedModel(Path("model.keras"), settings, EnvSpec((84, 84), ("NOOP", "FIRE")), read_weights=None)


def write_run_file(**overrides):
    Path("settings.json").write_text(json.dumps(resolve_new_run_config(overrides).get_model_settings()))
    return {"config": "settings.json"}


def test_saved_constants_are_independent_of_changed_defaults(monkeypatch):
    saved = resolve_new_run_config({"lr_method": "rmsprop"}).get_checkpoint_settings()
    monkeypatch.setitem(DEFAULT_CONSTANTS, "rmsprop", dict.fromkeys(RMSPROP, 0.5))
    assert resolve_new_run_config({"lr_method": "rmsprop"}).optimizer_constants["momentum"] == 0.5
    assert resolve_resume_config({}, saved).optimizer_constants == RMSPROP
    assert (
        resolve_new_run_config({"config": str(FIXTURES / "format-1/dqn/settings.json")}).optimizer_constants == RMSPROP
    )


@pytest.mark.parametrize("preset", ["drqn-paper", "nature", "original"])
def test_changing_the_optimizer_drops_a_presets_constants(preset):
    config = resolve_new_run_config({"preset": preset, "lr_method": "adam"})
    assert (config.learning_rate, config.optimizer_constants, config.centered_rmsprop) == (0.00025, ADAM, False)


def test_changing_the_optimizer_drops_the_constants_of_agents_models_and_files():
    override = {"lr_method": "rmsprop"}
    for config in (
        resolve_new_run_config(override | {"agent": "a2c"}),
        resolve_new_run_config(override, create_model(preset="fast")),
        resolve_new_run_config(override | write_run_file(preset="fast")),
    ):
        assert (config.learning_rate, config.optimizer_constants) == (0.00025, RMSPROP)


def test_constants_are_kept_for_the_same_optimizer_or_if_none_was_named():
    assert resolve_new_run_config({"preset": "drqn-paper", "lr_method": "adadelta"}).learning_rate == 0.1
    Path("a.toml").write_text("learning_rate = 0.01")
    assert resolve_new_run_config({"config": "a.toml", "preset": "fast", "lr_method": "sgd"}).learning_rate == 0.01


@pytest.mark.parametrize(
    ("saved", "overrides", "expected"),
    [
        ({}, {"gamma": 0.99}, 100),
        ({}, {"reward_clip": 3}, 150),
        ({}, {"n_step": 3}, 50),
        ({}, {"gamma": 0.99, "value_limit": 50}, 50),
        ({"value_limit": 30}, {"gamma": 0.99}, 30),
    ],
)
def test_new_run_derives_value_limit_again(saved, overrides, expected):
    from_model = resolve_new_run_config(overrides, create_model(**HISTOGRAM | saved))
    from_file = resolve_new_run_config(overrides | write_run_file(**HISTOGRAM | saved))
    assert from_model.effective_value_limit == pytest.approx(expected)
    assert from_file.effective_value_limit == pytest.approx(expected)


def test_play_and_resume_keep_value_limit():
    model = create_model(**HISTOGRAM)
    Path("a.toml").write_text("gamma = 0.99")
    assert resolve_play_config({"train": False, "config": "a.toml"}, model).effective_value_limit == pytest.approx(50)
    assert resolve_resume_config({}, model.settings).effective_value_limit == pytest.approx(50)
    with pytest.raises(drqn.BadInput, match=r"cannot change.*--value_limit"):
        resolve_play_config({"train": False, "value_limit": 100}, model)


def test_run_file_derives_dense_layers_and_sticky_actions_again():
    config = resolve_new_run_config(
        write_run_file(env_name="Breakout-v0") | {"network_type": "drqn", "env_name": "Pong"}
    )
    assert (config.dense_sizes, config.sticky_actions) == ((), 0)


def test_warm_start_on_retro_derives_mem_size_again():
    pytest.importorskip("stable_retro")
    model = create_model(saved={"mem_size": 800_000})
    assert resolve_new_run_config({"gym": "retro", "env_name": "Airstriker-Genesis"}, model).replay_capacity == 100_000


def test_internal_settings_are_inherited_except_the_digest_of_another_env():
    model = create_model(saved={"value_mean_transformed": True, "env_digest": "0"}, **HISTOGRAM)
    warm_start = resolve_new_run_config({"env_name": "Pong"}, model)
    assert (warm_start.value_mean_transformed, warm_start.env_digest) == (True, None)
    assert resolve_play_config({"train": False}, model).value_mean_transformed
    assert resolve_resume_config({}, model.settings).value_mean_transformed
