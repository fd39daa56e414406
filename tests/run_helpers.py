"""Short training runs, and readers of their output files."""

import contextlib
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import drqn
from drqn.commands.resolve import create_context
from drqn.config import Config
from drqn.config.applicability import UnusedSetting, find_unused_settings
from drqn.config.loading import merge_overrides, parse_values

ROOT = Path(__file__).resolve().parents[1]
MAIN = [sys.executable, str(ROOT / "main.py")]
FIXTURES = ROOT / "tests" / "fixtures"
ORIGINALS = ROOT.parent / "shared" / "original_checkpoints"
needs_originals = pytest.mark.skipif(not ORIGINALS.is_dir(), reason="the original's checkpoints are absent")

TINY_SETTINGS = {
    "screen_height": 8,
    "screen_width": 8,
    "conv_layers": "8x4x4",
    "dense_layers": "16",
    "lstm_size": 16,
    "num_envs": 2,
    "mem_size": 400,
    "batch_size": 8,
    "train_start": 40,
    "steps": 120,
    "seed": 1,
    "device": "cpu",
}


def call_with_applicable(function, defaults, **settings):
    """Calls `function` with `settings`, and with those of `defaults` that apply."""
    defaults = dict(defaults)
    while True:
        try:
            return function(**defaults | settings)
        except UnusedSetting as error:
            if error.name in settings or error.name not in defaults:
                raise
            del defaults[error.name]


def run_training(**settings):
    """Sequences are short, since tracing time is proportional to their length."""
    return call_with_applicable(drqn.train, TINY_SETTINGS | {"min_history": 1, "states_to_update": 2}, **settings)


def format_flags(**settings):
    """Omits the values of TINY_SETTINGS that do not apply, as far as that is known before the env starts."""
    unused = {}
    with contextlib.suppress(drqn.BadInput):
        unused = find_unused_settings(create_context(Config(**merge_overrides(parse_values(settings)))))
    return [
        f"--{name}={value}"
        for name, value in settings.items()
        if name not in unused or TINY_SETTINGS.get(name) != value
    ]


def run_command(*arguments, status=0, **options):
    process = subprocess.run([*MAIN, *arguments], capture_output=True, text=True, timeout=120, **options)
    assert process.returncode == status, process.stderr
    return process


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json").stdout)


def read_flat_weights(path):
    return np.concatenate([weight.ravel() for weight in drqn.load(path).network.get_weights()])


def read_table(run_directory, file_name):
    with Path(run_directory, file_name).open() as file:
        return list(csv.DictReader(file))


def read_column(run_directory, file_name, column_name):
    return [float(row[column_name]) for row in read_table(run_directory, file_name)]


def read_events(directory):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(directory), {"tensors": 0}).Reload()
