"""Parsing and validation of settings from flags, Python keywords and files."""

import json
import math
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path, PureWindowsPath
from unittest import mock

import numpy as np
import pytest
from config_helpers import record_configs
from run_helpers import ROOT, TINY_SETTINGS, format_flags, run_command, run_training
from stub_envs import EndlessEnv
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.flags import parse_flags
from drqn.cli.main import main
from drqn.commands import resolve
from drqn.commands.find_run import find_run_to_resume
from drqn.config import Config
from drqn.config.loading import PUBLIC_SETTINGS, merge_overrides, parse_file, parse_values
from drqn.config.settings import SETTINGS
from drqn.storage.run_directories import STATE, get_directory_name

TINY_FLAGS = format_flags(**TINY_SETTINGS)
NUMERIC_SETTINGS = [name for name, spec in SETTINGS.items() if spec.kind in (int, float) and not spec.is_internal]


def parse_and_merge(*arguments):
    return merge_overrides(parse_flags(arguments, "drqn"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--steps=1e7", {"steps": 10**7}),
        ("--steps=2.5E6", {"steps": 2_500_000}),
        ("--steps 10_000_000", {"steps": 10**7}),
        ("--steps=10,000,000", {"steps": 10**7}),
        ("--steps=5000.0", {"steps": 5000}),
        ("-steps=5 —seed=007 -history_len 2", {"steps": 5, "seed": 7, "history_len": 2}),
        ("--steps=1 --steps=2", {"steps": 2}),
        ("--train=false", {"train": False}),
        ("--train False --json", {"train": False, "json": True}),
        ("--dueling --noisy=YES --double_q=0", {"dueling": True, "noisy": True, "double_q": False}),
        ("--Network-Type DRQN --cnn_format=nchw", {"network_type": "drqn", "cnn_format": "NCHW"}),
        ("--cnn_format=auto --mem_size=auto --preset=none", {"cnn_format": None}),
        ("--target_score -5 --gamma=.5", {"target_score": -5, "gamma": 0.5}),
        ("--dense_layers=[512,256] --head_layers=64", {"dense_layers": (512, 256), "head_layers": (64,)}),
        ("--dense_layers=none --head_layers=", {"dense_layers": (), "head_layers": ()}),
        ("--run_name=none --restore", {"run_name": "none", "restore": "True"}),
        ("--model_dir=~/runs/", {"model_dir": f"{Path.home()}/runs/"}),
    ],
)
def test_flags_are_parsed(arguments, expected):
    assert parse_and_merge(*arguments.split()) == expected


def test_python_values_are_parsed():
    overrides = {"steps": 1e7, "seed": np.int64(3), "dense_layers": [8], "log_dir": Path("a"), "run_name": 7}
    assert parse_values(overrides) == {"steps": 10**7, "seed": 3, "dense_layers": (8,), "log_dir": "a", "run_name": "7"}


def test_original_trainers_flags_are_accepted():
    original_flags = "--gym=gym --steps=10000000 --train=True --network_type=dqn --env_name=Breakout-v0"
    overrides = parse_flags(
        [*original_flags.split(), "--retro_state=Start", "--model_dir=saved_session/net/", "--seed=1"], "drqn"
    )
    assert resolve.resolve_new_run_config(overrides) == Config(steps=10**7, sticky_actions=0.25, seed=1)


@pytest.mark.parametrize("name", NUMERIC_SETTINGS)
def test_numeric_setting_has_a_validated_range(name):
    setting = SETTINGS[name]
    assert parse_values({name: setting.low}) == {name: setting.low}
    assert parse_values({name: setting.high}) == {name: setting.high}
    non_integers = [setting.low + 0.5] * (setting.kind is int)
    lists = [[], [setting.low, setting.high + 1]] if setting.is_play_axis else [[1]]
    for value in (setting.low - 1, setting.high + 1, math.nan, "inf", "1e999", "many", "", True, *lists, *non_integers):
        with pytest.raises(drqn.BadInput, match=f"--{name} must be a"):
            drqn.train(**{name: value})


@pytest.mark.parametrize("name", SETTINGS)
def test_setting_rejects_invalid_types_and_parses_its_default(name):
    setting = SETTINGS[name]
    for value in (object(), {"a": object()}, b"bytes", "a\0b", [[1]]):
        with pytest.raises(drqn.BadInput, match=f"--{name} must be"):
            parse_values({name: value})
    if setting.default is not None:
        assert setting.read(setting.format_value(setting.default)) == setting.default


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ("--stepz=5", "no flag --stepz. Did you mean --steps"),
        ("--env=Pong", "Did you mean --env_name"),
        ("--no-render", "Did you mean --render=False"),
        ("--own_torso=True", "no flag --own_torso"),
        ("--keep_prob=0.8", "no flag --keep_prob"),
        ("--model_dir=my runs", "'runs' is not a flag.*quote"),
        ("steps=5", "--name=value"),
        ("--steps", "--steps: expected one"),
        ("--steps=10M", "like 0.25, 800000"),
        ("--gamma=0,99", "like 0.25"),
        ("--mem_size=800.000", "like 0.25, 800000"),
        ("--dense_layers=1,024", "comma-separated list"),
        ("--train=flase", "Did you mean false"),
        ("--network_type=drnq", "one of dqn, drqn"),
        ("--env_name=Brekout", "Did you mean Breakout"),
        ("--env_name=os:system", "No Gymnasium environment"),
        ("--env_name=Airstriker-Genesis", "--gym=retro"),
        ("--device=cuda", "auto, cpu, gpu"),
        ("--device=gpu:99", "--device=cpu"),
        ("--log_dir=gs://bucket/logs", "local path"),
        ("--model_dir=", "local path"),
        ("--train=False", "--net_path"),
        ("--mem_size=9", "at least 10"),
        ("--screen_width=3", "too small for the convolutions.*at least 4"),
        ("--conv_layers=32,64", "FILTERSxKERNELxSTRIDE"),
        ("--conv_layers=", "at least one layer"),
        ("--stored_state", "needs --network_type=drqn"),
        ("--td_lambda=0.5", "--n_step"),
        ("--network_type=drqn --frame_differences", "needs --network_type=dqn"),
        ("--value_bins=3", "at least 11, or 0"),
        ("--value_limit=5", "needs --value_bins"),
        ("--value_bins=51 --reward_clip=0", "unbounded.*--value_limit"),
        ("--value_bins=51 --gamma=1", "unbounded.*--value_limit"),
        ("--video=a.mp4", "needs --train=False"),
        ("--retro_state=Level1", "--gym=retro"),
        ("--restore", "no run of|no run in"),
        ("--restore=0", "no run to restore at 0"),
        ("--restore=a --net_path=b", "only one"),
    ],
)
def test_invalid_flag_is_a_usage_error(arguments, match):
    assert_usage_error("--json", *TINY_FLAGS, *arguments.split(), match=match)


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ("--batch_size=65536", "--batch_size"),
        ("--batch_size=4096 --n_step=100 --conv_layers=1x8x8", "--batch_size"),
        ("--network_type=drqn --min_history=500 --states_to_update=500", "--batch_size"),
        ("--screen_height=1024 --screen_width=1024", "weights.*screen"),
        ("--dense_layers=16384,16384,16384", "weights.*--dense_layers"),
        ("--network_type=drqn --lstm_size=8192 --num_lstm_layers=16", "weights.*--lstm_size"),
        ("--conv_layers=9999x1x1 --dense_layers=1", "GB of memory"),
        pytest.param("--head_layers=" + "1," * 1000, "up to 64 layers", id="depth"),
        ("--gym=retro --env_name=Airstriker-Genesis --num_envs=4096", "--num_envs"),
        ("--mem_size=1e15", r"--mem_size=\d+ would fit"),
        ("--mem_size=1e9 --priority_exponent=0.5 --screen_height=1 --screen_width=1 --conv_layers=1x1x1", "--mem_size"),
    ],
)
def test_settings_that_exceed_resource_limits_are_rejected(monkeypatch, arguments, match):
    monkeypatch.setattr("drqn.runtime.machine.get_usable_memory", lambda: 4 * 10**9)
    assert_usage_error(*arguments.split(), match=match)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
@pytest.mark.parametrize(
    ("limit_gb", "arguments", "expected"),
    [
        (2.5, "--preset=control --env_name=CartPole-v1 --steps=1200", "Raise that limit."),
        (64, "--env_name=Pong --mem_size=1e7", "or lower --mem_size."),
    ],
)
def test_insufficient_address_space_is_a_usage_error(limit_gb, arguments, expected):
    import resource

    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (int(limit_gb * 1e9),) * 2)

    stderr = run_command(*arguments.split(), status=2, preexec_fn=limit_address_space).stderr
    assert "ulimit -v" in stderr
    assert stderr.endswith(f"{expected}\n")


def test_invalid_python_arguments_raise_bad_input():
    for call, match in (
        (lambda: drqn.train(stepz=1), "Did you mean --steps"),
        (lambda: drqn.train(train=False), "drqn.play"),
        (lambda: drqn.play(None), "model file"),
        (lambda: drqn.play("a", episodes=0), "--episodes"),
        (lambda: drqn.load(3), "path"),
        (lambda: drqn.load("missing"), "does not exist"),
    ):
        with pytest.raises(drqn.BadInput, match=match):
            call()


def test_help_is_grouped_and_lists_every_setting(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_flags(["--help-all"], "drqn")
    text = capsys.readouterr().out
    assert set(re.findall(r"(?m)^  --(\w+)", text)) == {*PUBLIC_SETTINGS, "help_all", "version"}
    assert all(f"\n{setting.group}:\n" in text for setting in SETTINGS.values())


def test_version_matches_the_package_metadata(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_flags(["--version"], "python main.py")
    assert capsys.readouterr().out == f"drqn {metadata.version('drqn')}\n"


def test_help_and_invalid_flags_import_neither_tensorflow_nor_numpy():
    script = """
import contextlib, sys
from drqn.cli.main import main
for flag in ("-h", "--stepz=1", "--steps=many", "--config=missing.toml", "--train=False"):
    with contextlib.suppress(SystemExit):
        assert main([flag]) == 2
assert not {"numpy", "tensorflow"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT / "src")}, check=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", b"steps = 1e3\nnetwork-type = 'DRQN'\n"),
        ("a.txt", b"\xef\xbb\xbfsteps = '1_000'\r\nNetwork_Type = 'drqn'"),
        ("a.toml", b"network_type = 'drqn'\nsteps = 1\n[DRQN]\nsteps = 1000\n[dqn]\nsteps = 2"),
        ("a.JSON", b'\xef\xbb\xbf{"steps": 1000.0, "network_type": "drqn", "seed": null}'),
        ("a.json", '{"steps": 1000, "network_type": "drqn"}'.encode("utf-16")),
    ],
)
def test_settings_file_is_parsed(name, content):
    Path(name).write_bytes(content)
    assert parse_and_merge(f"--config={name}") == {"steps": 1000, "network_type": "drqn", "config": name}


def test_dots_in_values_and_comments_are_not_a_dotted_key():
    Path("a.toml").write_text(f"# {'.' * 100}\nmodel_dir = '{'../' * 40}'\ngamma = [{'0.5, ' * 100}]")
    assert parse_file(Path("a.toml")) == {"model_dir": "../" * 40, "gamma": [0.5] * 100}


def test_flags_override_the_file_and_the_file_overrides_the_preset():
    Path("a.toml").write_text("preset = 'fast'\nsteps = 1\nnum_envs = 3")
    values = parse_and_merge("--steps=2", "--config=a.toml")
    assert (values["steps"], values["num_envs"]) == (2, 3)
    assert values.keys() >= parse_and_merge("--preset=fast").keys()


@pytest.mark.parametrize(
    ("name", "content", "match"),
    [
        ("a.toml", b"", "empty"),
        ("a.toml", b"stepz = 1", "Did you mean --steps"),
        ("a.toml", b"gamma = nan", "--gamma must be"),
        ("a.toml", b"steps = 1\ndueling = True", "line 2.*TOML"),
        ("a.yaml", b"steps: 1", "TOML"),
        ("a.toml", b"\xff\xfes\0", "UTF-8"),
        ("a.toml", b"[training]\nsteps = 1", r"Move the settings in \[training\]"),
        ("a.toml", b"[drqn]\nsteps = 1", "applies only to drqn"),
        ("a.toml", b"steps = 1\n[drqn]\nnetwork_type = 'drqn'", "network_type cannot depend"),
        ("a.toml", b"config = 'b.toml'", "--config as a flag"),
        ("a.toml", b"retro_integration = 'scripts'", "cannot name code"),
        ("a.json", b'{"steps": 1', "JSON"),
        ("a.json", b"[1]", "key-value pairs"),
        pytest.param("a.json", b"[" * 100_000, "JSON", id="deep"),
        pytest.param("a.json", b'{"steps":' + b"[" * 500 + b"]" * 500 + b"}", "16 levels", id="nested-list"),
        pytest.param("a.toml", b"a." * 3000 + b"a=1", "dotted key exceeds 16", id="dotted-key"),
        pytest.param("a.toml", b"[" + b"""'a' . "\\"." .\tb.""" * 1000 + b"a]", "dotted key", id="dotted-table"),
        pytest.param("a.toml", b"x = {" + b"a." * 3000 + b"a=1}", "dotted key", id="dotted-inline"),
        pytest.param("a.toml", b"x = " + b"{a=" * 100_000, "TOML", id="inline-tables"),
        pytest.param("a.toml", b"steps = 0x" + b"f" * 10_000, "digits", id="long-integer"),
        pytest.param("a.json", b" " * 1_000_001, "1 MB", id="large"),
    ],
)
def test_invalid_settings_file_is_a_usage_error(name, content, match):
    Path(name).write_bytes(content)
    assert_usage_error(f"--config={name}", match=f"--config={name}.*{match}")
    assert_usage_error("sweep", "--dry_run", f"--config={name}", match=f"--config={name}")


@pytest.mark.parametrize("path", ["missing.toml", ".", "a" * 300], ids=["missing", "directory", "long"])
def test_unreadable_settings_path_is_a_usage_error(path):
    assert_usage_error(f"--config={path}", match="--config=.*(no such file|cannot be read)")


@pytest.mark.parametrize(
    "settings",
    [
        {"env_name": "ALE/Pong-v5", "network_type": "drqn", "preset": "fast", "dense_layers": "none"},
        pytest.param(
            {"gym": "retro", "env_name": "Airstriker-Genesis", "retro_actions": "noop,left+b"},
            marks=pytest.mark.skipif(sys.platform == "win32", reason="stable-retro has no Windows build"),
        ),
    ],
)
def test_run_settings_file_reproduces_the_config(use_env, monkeypatch, settings):
    use_env(EndlessEnv)
    configs = record_configs(monkeypatch)
    settings_path = Path(run_training(steps=2, seed=None, **settings).run, "settings.json")
    reloaded = resolve.resolve_new_run_config({"config": str(settings_path)}).get_model_settings()
    assert reloaded == configs[0].get_model_settings()
    assert reloaded.keys() == json.loads(settings_path.read_text()).keys()


RUN_NAMES = ["=1+1<b>", "=1+1_b_", "CON", "nul.txt", "COM¹", "../x", "/x", "..", "a.", "a b", "é", "[a]*?", "a\nb", "0"]
RUN_NAMES += ["é" * 300, "é" * 301]


def test_run_name_maps_to_a_unique_portable_directory():
    assert get_directory_name("e\u0301") == get_directory_name("é") == "é"
    for name in RUN_NAMES:
        directory_name = get_directory_name(name)
        assert not PureWindowsPath(directory_name).is_reserved()
        assert not re.search(r'[<>:"/\\|?*\n]|[. ]$', directory_name)
        run = Path("runs", directory_name)
        (run / STATE).parent.mkdir(parents=True)
        (run / STATE).touch()
        for overrides in ({"run_name": name}, {"restore": name}, {"restore": directory_name}, {"restore": f"{run}/"}):
            assert find_run_to_resume(parse_values(overrides | {"model_dir": "runs"})) == run
    assert_usage_error("--model_dir=runs", "--restore=CON", "--run_name=new", match="another run")
    assert_usage_error("--model_dir=runs", "--restore=a c b", match="Did you mean a b")


def test_special_characters_in_paths_support_train_resume_and_play(use_env, monkeypatch):
    use_env(EndlessEnv)
    configs = record_configs(monkeypatch)
    directories = {"model_dir": "my [runs] é/", "log_dir": "my [logs] %d é/"}
    first = run_training(run_name="../=1+1<b>", steps=2, **directories)
    assert drqn.train(restore=True, steps=4, model_dir=directories["model_dir"]).run == first.run
    assert configs[-1].run_name == "../=1+1<b>"
    assert len(drqn.play(first.run + "/", episodes=1, max_steps=2).scores) == 1
    assert set(Path().iterdir()) == set(map(Path, directories.values()))


@pytest.mark.parametrize("command", ["train", "play"])
def test_python_command_reads_the_settings_file_once(use_env, monkeypatch, command):
    use_env(EndlessEnv)
    Path("a.toml").write_text("max_steps = 2")
    parse_spy = mock.Mock(wraps=parse_file)
    monkeypatch.setattr("drqn.config.loading.parse_file", parse_spy)
    if command == "train":
        drqn.train(config="a.toml", steps=2, mem_size=100, conv_layers="1x8x8", dense_layers=1, device="cpu")
    else:
        assert drqn.play(config="a.toml", policy="random", episodes=1).steps == 2
    assert parse_spy.call_count == 1


def test_command_line_reads_the_settings_file_once(use_env, monkeypatch):
    use_env(EndlessEnv)
    Path("a.toml").write_text("train = false\npolicy = 'random'\nmax_steps = 2")
    parse_spy = mock.Mock(wraps=parse_file)
    monkeypatch.setattr("drqn.config.loading.parse_file", parse_spy)
    assert main(["--config=a.toml"]) == 0
    assert parse_spy.call_count == 1
