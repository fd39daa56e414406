"""Migration of format version 1 headers is independent of the current defaults."""

import numpy as np
import pytest
from run_helpers import FIXTURES, ROOT

from drqn.config.settings import SETTINGS
from drqn.replay.buffer import ReplayBuffer
from drqn.specs import ArraySpec
from drqn.storage.checkpoint import read_checkpoint
from drqn.storage.migrations import VERSION_1_DEFAULTS, migrate_model_header
from drqn.storage.model_file import read_model
from drqn.storage.replay_chunks import ReplayChunks

CONSTANT_NAMES = ("momentum", "square_decay", "optimizer_epsilon")


def migrate_settings(format_version=1, **settings):
    return migrate_model_header({"format_version": format_version, "settings": settings})["settings"]


@pytest.mark.parametrize(
    ("lr_method", "expected"),
    [
        ("rmsprop", [0.95, 0.9, 0.01]),
        ("adam", [0.9, 0.999, 1e-8]),
        ("adadelta", [None, 0.95, 1e-8]),
        ("sgd", [0, None, None]),
        ("adagrad", [None, None, None]),
    ],
)
def test_null_optimizer_constants_become_version_1_values(lr_method, expected):
    settings = migrate_settings(lr_method=lr_method, **dict.fromkeys(CONSTANT_NAMES))
    assert [settings[name] for name in CONSTANT_NAMES] == expected


def test_explicit_values_are_kept_and_missing_values_get_version_1_defaults():
    settings = migrate_settings(momentum=0.0, mem_size=50)
    assert (settings["momentum"], settings["mem_size"]) == (0, 50)
    assert (settings["initializer"], settings["lr_method"], settings["auto_fire"]) == ("normal", "rmsprop", True)
    assert VERSION_1_DEFAULTS.keys() <= SETTINGS.keys()


def test_only_version_1_histograms_use_the_transformed_mean():
    assert migrate_settings(value_bins=51)["value_mean_transformed"] is True
    assert migrate_settings()["value_mean_transformed"] is False
    assert migrate_settings(format_version=2, value_bins=51) == {"value_bins": 51}


def test_model_and_checkpoint_readers_migrate():
    model = read_model(ROOT / "pretrained_models" / "pong-dqn.keras")
    assert (model.settings["agent"], model.settings["square_decay"]) == ("q", 0.999)
    checkpoint = read_checkpoint(FIXTURES / "format-1" / "dqn")
    assert [checkpoint.settings[name] for name in CONSTANT_NAMES] == [0.95, 0.9, 0.01]
    assert checkpoint.chunks[0].columns == ("action", "discount", "first", "frame", "reward")


def test_chunks_load_by_recorded_column_names(tmp_path):
    columns = dict.fromkeys(("reward", "first", "discount"), ArraySpec((), np.dtype(np.float32)))
    source, destination = ReplayBuffer(4, 1, columns), ReplayBuffer(4, 1, dict(reversed(columns.items())))
    source.add({"reward": 1, "first": 2, "discount": 3})
    chunks = ReplayChunks(tmp_path, source)
    chunks.write()
    assert chunks.chunks[0].columns == ("reward", "first", "discount")
    ReplayChunks(tmp_path, destination).load(chunks.chunks)
    np.testing.assert_equal(destination.read(0, 1), source.read(0, 1))
