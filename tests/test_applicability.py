"""Every explicit setting is applied or rejected."""

import json
import shutil
from pathlib import Path

import pytest
from run_helpers import FIXTURES, ROOT
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.flags import parse_flags
from drqn.commands import resolve
from drqn.config.applicability import TABLE, UnusedSetting
from drqn.config.loading import suggest_setting
from drqn.config.settings import SETTINGS
from drqn.specs import EnvSpec
from drqn.storage.checkpoint import read_checkpoint
from drqn.storage.models import open_model

MODEL = str(ROOT / "pretrained_models" / "pong-dqn.keras")
VERSION_1_RUN = FIXTURES / "format-1" / "dqn"
CARTPOLE, BASELINE = "--env_name=CartPole-v1", "--train=False --policy=random"


def resolve_config(arguments):
    overrides = parse_flags([argument.replace("MODEL", MODEL) for argument in arguments.split()], "drqn")
    model = open_model(overrides["net_path"]) if "net_path" in overrides else None
    if overrides.get("train", True):
        return resolve.resolve_new_run_config(overrides, model)
    return resolve.resolve_play_config(overrides, model)


def test_every_setting_is_in_exactly_one_row():
    assert sorted(name for names in TABLE for name in names.split()) == sorted(SETTINGS)


def test_structural_requirements_come_first_in_each_row():
    for names, requirements in TABLE.items():
        structural = [requirement.is_structural for requirement in requirements]
        assert structural == sorted(structural, reverse=True), names


@pytest.mark.parametrize(
    ("setting", "unused_with", "used_with"),
    [
        ("--history_len=9", "--network_type=drqn", ""),
        ("--lstm_size=7", "", "--network_type=drqn"),
        ("--lstm_size=512", "", "--network_type=drqn"),
        ("--min_history=2", "", "--network_type=drqn"),
        ("--layer_norm=True", "--network_type=drqn", ""),
        ("--frame_differences=True", "--history_len=1", ""),
        ("--double_q=True", "--target_network=False", ""),
        ("--update_freq=5", "--target_network=False", ""),
        ("--huber_delta=2", "--preset=fast", "--preset=fast --value_bins=0"),
        ("--td_lambda=1", "", "--n_step=3"),
        ("--importance_exponent=0.4", "", "--priority_exponent=0.6"),
        ("--margin=0.5", "", "--demonstrations=d.npz"),
        ("--pretrain_updates=5", "", "--demonstrations=d.npz"),
        ("--epsilon_decay_episodes=5", "--demonstrations=d.npz", ""),
        ("--epsilon_start=0.5", "--epsilon_decay_episodes=0", ""),
        ("--epsilon_spread=7", "--num_envs=1", ""),
        ("--momentum=0.5", "--lr_method=adagrad", "--lr_method=sgd"),
        ("--square_decay=0.5", "--lr_method=sgd", "--lr_method=adadelta"),
        ("--centered_rmsprop=False", "", "--preset=original"),
        ("--lr_decay=0.5", "", "--learning_rate_minimum=1e-5"),
        ("--lr_decay_freq=5", "--preset=nature", "--preset=fast"),
        ("--learning_rate_minimum=1e-5", "--lr_decay=1", ""),
        ("--eval_episodes=3", "--eval_freq=0", ""),
        ("--initializer=he", "--net_path=MODEL", ""),
        ("--frame_skip=4", CARTPOLE, ""),
        ("--random_start=3", CARTPOLE, ""),
        ("--life_cost=1", CARTPOLE, ""),
        ("--sticky_actions=0", CARTPOLE, ""),
        ("--auto_fire=False", CARTPOLE, ""),
        ("--max_pool=True", "--frame_skip=1", ""),
        ("--episodes=10", "", BASELINE),
        ("--gamma=0.5", "--train=False --net_path=MODEL", ""),
        ("--life_cost=1", BASELINE, ""),
        ("--dueling=True", BASELINE, ""),
        ("--play_epsilon=0.5", BASELINE, "--train=False --policy=constant"),
        ("--num_envs=3", f"{BASELINE} --video=v.mp4", BASELINE),
    ],
)
def test_explicit_setting_is_rejected_or_applied(setting, unused_with, used_with):
    ((name, expected),) = parse_flags([setting], "drqn").items()
    with pytest.raises(UnusedSetting, match=f"--{name} needs"):
        resolve_config(f"{unused_with} {setting}")
    assert getattr(resolve_config(f"{used_with} {setting}"), name) == expected


@pytest.mark.parametrize("setting", ["--conv_layers=8x4x4", "--screen_height=84", "--cnn_format=NHWC"])
def test_image_settings_are_rejected_for_vector_observations(setting):
    assert_usage_error(CARTPOLE, setting, match="needs image observations")
    resolve.validate_env_spec(resolve_config(f"{CARTPOLE} {setting}"), EnvSpec((84, 84), ("0", "1")))


def test_preset_values_that_do_not_apply_are_unused():
    config = resolve_config(f"--preset=drqn-paper {CARTPOLE}")
    assert (config.frame_skip, config.life_cost, config.train_freq) == (4, 0, 1)
    assert resolve_config("--preset=control --target_network=False").target_network is False


def test_original_trainers_flags_are_accepted_in_play():
    flags = "--gym=gym --network_type=dqn --retro_state=Start --model_dir=m --steps=5 --env_name=Pong"
    assert resolve_config(f"--train=False --net_path=MODEL {flags}").env_name == "Pong"


def test_settings_file_is_validated_and_its_training_settings_are_ignored_in_play():
    Path("a.toml").write_text("history_len = 9\ngamma = 0.5\nlstm_size = 512")
    assert resolve_config("--config=a.toml").history_len == 9
    assert_usage_error("--config=a.toml", "--network_type=drqn", match="--history_len needs --network_type=dqn")
    Path("a.toml").write_text("gamma = 0.5\nmax_steps = 7")
    assert resolve_config(f"--config=a.toml {BASELINE}").max_steps == 7


def test_version_1_command_with_an_unused_flag_keeps_resuming():
    saved = read_checkpoint(VERSION_1_RUN).settings | {"lstm_size": 7}
    for _ in range(2):
        saved = resolve.resolve_resume_config({"run_name": "a", "lstm_size": 7}, saved).get_checkpoint_settings()
    assert saved["lr_method"] == "rmsprop"
    with pytest.raises(UnusedSetting, match="--lstm_size"):
        resolve.resolve_resume_config({"restore": "a", "lstm_size": 7}, saved)


def test_version_1_settings_file_loads_with_any_agent_and_network():
    shutil.copy(VERSION_1_RUN / "settings.json", ".")
    assert resolve_config("--config=settings.json").lr_method == "rmsprop"
    assert resolve_config(f"--config=settings.json --agent=ppo --network_type=drqn {CARTPOLE}").sticky_actions == 0


def test_internal_settings_cannot_be_set_or_suggested():
    Path("a.json").write_text(json.dumps({"value_bins": 51, "value_mean_transformed": True, "env_digest": "0"}))
    config = resolve_config("--config=a.json")
    assert (config.value_mean_transformed, config.env_digest) == (False, None)
    Path("a.json").write_text(json.dumps({"own_torso": True}))
    assert_usage_error("--config=a.json", match="Pass torso= from Python")
    with pytest.raises(drqn.BadInput, match="cannot be set"):
        resolve.resolve_new_run_config({"value_mean_transformed": True})
    assert "own_torso" not in suggest_setting("torso") + suggest_setting("own_tors")
