"""Every logger takes every write, and selects its own metrics."""

from pathlib import Path
from unittest import mock

import numpy as np
from run_helpers import read_events, read_table

from drqn.loggers.base import SUMMARY_KEY, FeatureMaps, Histogram, MultiLogger
from drqn.loggers.callbacks import CallbackLogger
from drqn.loggers.console import ConsoleLogger
from drqn.loggers.csv_logger import create_csv_loggers, get_summary_columns
from drqn.loggers.tensorboard import TensorBoardLogger


def test_loggers_share_one_interface():
    progress, summaries, tensorboard = mock.Mock(), [], TensorBoardLogger(Path("events"))
    columns = get_summary_columns(["seconds_left"])
    callback_logger = CallbackLogger(summaries.append, SUMMARY_KEY, lambda metrics: columns)
    csv_loggers = create_csv_loggers(Path(), columns)
    logger = MultiLogger([ConsoleLogger(progress), *csv_loggers, tensorboard, callback_logger])

    logger.write(1, {"progress/updates": 3, "progress/epsilon": 0.5})
    logger.write(2, {"seconds": 1, "episode/score": 7, "episode/length": 2, "episode/truncated": 0})
    arrays = {"ep_rewards": Histogram(np.array([7.0])), "conv1_out": FeatureMaps(np.ones((2, 2, 3)))}
    logger.write(3, {"seconds": 2, "ep_num_game": 1, "seconds_left": 9, **arrays})
    logger.write(4, {"seconds": 3, "eval/score": 8, "eval/held_out_q": 5})
    tensorboard.close()

    progress.update.assert_called_once_with(1, 3, 0.5, None)
    assert summaries == [{"steps": 3, "seconds": 2, "ep_num_game": 1, "seconds_left": 9}]
    tables = {
        path.name: [{name: float(text) for name, text in row.items() if text} for row in read_table(".", path.name)]
        for path in Path().glob("*.csv")
    }
    assert tables == {
        "games.csv": [{"steps": 2, "seconds": 1, "score": 7, "length": 2, "truncated": 0}],
        "summaries.csv": summaries,
        "evaluations.csv": [{"steps": 4, "seconds": 3, "score": 8, "held_out_q": 5}],
    }
    expected_tags = {"ep_num_game", "seconds_left", *arrays, "eval/score", "eval/held_out_q"}
    assert set(read_events("events").Tags()["tensors"]) == expected_tags
