"""Train and play DQN and DRQN agents on Atari and Retro games."""

from drqn.api import evaluate, export, list_runs, load, play, sweep, train
from drqn.commands.report import report
from drqn.commands.results import (
    EvaluateResult,
    ExportResult,
    PlayGridResult,
    PlayResult,
    RunInfo,
    SweepResult,
    TrainResult,
)
from drqn.errors import BadInput, Interrupted, RunFailed

__version__ = "0.2.0.dev0"
__all__ = [
    "BadInput",
    "EvaluateResult",
    "ExportResult",
    "Interrupted",
    "PlayGridResult",
    "PlayResult",
    "RunFailed",
    "RunInfo",
    "SweepResult",
    "TrainResult",
    "evaluate",
    "export",
    "list_runs",
    "load",
    "play",
    "report",
    "sweep",
    "train",
]
