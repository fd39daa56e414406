"""Writes TensorBoard's event files. They are derived data, so a failure to write them does not stop a run."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb

from drqn.loggers.base import FeatureMaps, Histogram, Metrics, select_curve_scalars
from drqn.runtime.console import print_message


class TensorBoardLogger:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._writer: Any = None  # Opened at the first write, after a resume has rewound the event files.
        self._has_failed = False

    def write_graph(self, graph: tf.Graph) -> None:
        with self._use_writer(step=0):
            tf.summary.graph(graph)

    def write_hyperparameters(self, settings: Mapping[str, bool | float | str]) -> None:
        """The HParams tab reads only a run's first ones. It would merge runs with equal trial ids."""
        summary = hparams_pb(dict(settings), trial_id="/".join(self._directory.parts[-3:]))
        with self._use_writer(step=0):
            tf.summary.experimental.write_raw_pb(summary.SerializeToString())

    def write(self, step: int, metrics: Metrics) -> None:
        if not (scalars := select_curve_scalars(metrics)):
            return
        with self._use_writer(step):
            # Concatenated messages parse as one. A call of tf.summary.scalar for each costs several times as much.
            messages = (scalar_pb(tag, np.float32(value)).SerializeToString() for tag, value in scalars.items())
            tf.summary.experimental.write_raw_pb(b"".join(messages))
            for tag, metric in metrics.items():
                match metric:
                    case Histogram(values):
                        tf.summary.histogram(tag, values)
                    case FeatureMaps(values):
                        tf.summary.image(tag, tile_feature_maps(values)[None, ..., None])

    def close(self) -> None:
        if self._writer:
            with self._report_failure():
                self._writer.close()

    @contextlib.contextmanager
    def _use_writer(self, step: int) -> Iterator[None]:
        if not self._writer:
            self._writer = tf.summary.create_noop_writer()
            with self._report_failure():
                self._writer = tf.summary.create_file_writer(str(self._directory.resolve()), max_queue=1000)
        with self._report_failure(), self._writer.as_default(step), tf.device("/CPU:0"):
            yield
            self._writer.flush()

    @contextlib.contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if not self._has_failed:
                print_message(f"TensorBoard's files cannot be written, and training continues: {error.message:.200}")
            self._has_failed = True


def tile_feature_maps(feature_maps: np.ndarray) -> np.ndarray:
    """[height, width, channels] to one image in [0, 1], with lines between the channels."""
    channel_count = feature_maps.shape[-1]
    column_count = math.ceil(math.sqrt(channel_count))
    row_count = math.ceil(channel_count / column_count)
    padding = [(0, 1), (0, 1), (0, row_count * column_count - channel_count)]
    tiles = np.pad(feature_maps / (feature_maps.max() or 1), padding, constant_values=0.5)
    height, width = tiles.shape[:2]
    return tiles.reshape(height, width, row_count, column_count).transpose(2, 0, 3, 1).reshape(row_count * height, -1)
