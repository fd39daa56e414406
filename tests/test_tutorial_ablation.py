"""Runs the commands of docs/tutorial-ablation.md in miniature."""

import csv
import shlex
from pathlib import Path
from types import SimpleNamespace

from test_manual import iterate_examples

import drqn
from drqn.cli.main import main

# The later of two flags applies.
SMALL_FLAGS = {
    "sweep": "--steps=24 --num_envs=1 --max_steps=8 --train_start=20 --train_freq=4 --batch_size=4 --test_step=12",
    "evaluate": "--episodes=2",
}


def train_in_process(trials, total_count, options):
    """Replaces Ray's workers, which test_sweep.py covers."""
    for trial in trials:
        with trial.point.create_overrides() as overrides:
            assert drqn.train(**overrides, run_name=trial.name).updates
    return SimpleNamespace(finished_trials=trials, errors={}), 0


def test_tutorial_commands_write_a_labeled_figure_and_table(monkeypatch, eager_execution):
    monkeypatch.setattr("drqn.sweeps.sweep._train_trials", train_in_process)
    for _, line in iterate_examples("tutorial-ablation"):
        if not line.startswith("\\"):  # LaTeX.
            program, command, *arguments = shlex.split(line)
            assert program == "drqn"
            assert main([command, *arguments, *SMALL_FLAGS.get(command, "").split()]) == 0, line
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")
    assert Path("q.png").stat().st_size
    assert r"Five-step returns & 8.00 [8.00, 8.00] \\" in Path("table.tex").read_text()
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert [(row["label"], row["runs"], row["source"]) for row in rows] == [
        ("n_step=1", "3", "evaluation"),
        ("n_step=5", "3", "evaluation"),
    ]
