"""What every learner has: optimizers, running sums of metrics, and a state to checkpoint."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from drqn.networks.network import Network
from drqn.networks.preprocessing import Preprocessor, Tensors
from drqn.networks.weights import NamedWeights, assign_weights, collect_weights, read_weights
from drqn.optimizers import Optimizer, OptimizerOptions
from drqn.replay.buffer import ReplayBuffer
from drqn.runtime.device import Device
from drqn.specs import Arrays


class Learner:
    def __init__(
        self,
        network: Network,
        target_network: Network | None,
        variable_groups: Mapping[str, NamedWeights],
        optimizer_options: OptimizerOptions,
        metric_names: Sequence[str],
        device: Device,
    ) -> None:
        """Each of the `variable_groups` gets an optimizer, which is stored under the group's name."""
        self.network = network
        self.target_network = target_network
        self.metric_names = tuple(metric_names)
        self.device = device
        with tf.device(device.name):
            self.optimizers = {name: Optimizer(group, optimizer_options) for name, group in variable_groups.items()}
            # The last element is the count. They are summed on the device, so that no update waits for a read.
            self._metric_sums = tf.Variable(tf.zeros(len(metric_names) + 1, tf.float64))

    def to_device(self, arrays: Arrays) -> Tensors:
        with tf.device(self.device.name):
            return {name: tf.constant(array) for name, array in arrays.items()}

    def measure_input_statistics(self, replay: ReplayBuffer) -> None:
        """Sets the preprocessors' statistics that are still zeros. A warm start may have set them."""
        for network in filter(None, (self.network, self.target_network)):
            for preprocessor in network.list_preprocessors():
                for statistic, measure in (
                    (preprocessor.mean_frame, replay.compute_mean_frame),
                    (preprocessor.mean_planes, functools.partial(_measure_mean_planes, preprocessor, replay)),
                    (preprocessor.vector_bounds, lambda: self._measure_vector_bounds(replay)),
                ):
                    if statistic is not None and not statistic.numpy().any():
                        statistic.assign(measure())

    def pop_metrics(self) -> dict[str, float]:
        """The means over the updates since the last call. Empty if there were none."""
        *sums, count = self._metric_sums.numpy()
        self._metric_sums.assign(np.zeros(self._metric_sums.shape))
        return {name: total / count for name, total in zip(self.metric_names, sums, strict=True) if count}

    def is_finite(self) -> bool:
        return all(np.isfinite(weight.numpy()).all() for weight in [self._metric_sums, *self.network.trainable_weights])

    def get_weight_groups(self) -> dict[str, NamedWeights]:
        return {
            "online": self.network.get_named_weights(),
            "target": self.target_network.get_named_weights() if self.target_network else {},
            "optimizer": collect_weights(self.optimizers),
        }

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {name: read_weights(weights) for name, weights in self.get_weight_groups().items()}
        totals = zip((*self.metric_names, "count"), self._metric_sums.numpy().tolist(), strict=True)
        return state | {"totals": dict(totals)}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, weights in self.get_weight_groups().items():
            assign_weights(weights, state[name])
        self._metric_sums.assign([state["totals"][name] for name in (*self.metric_names, "count")])

    def _measure_vector_bounds(self, replay: ReplayBuffer) -> np.ndarray:
        """One-hot elements get -1 and 1, which leave them unchanged. Centered, all categories would look alike."""
        bounds, start = replay.compute_vector_bounds(), 0
        for leaf in self.network.spec.observation_leaves:
            if leaf.encoding == "one_hot":
                bounds[:, start : start + leaf.vector_size] = [[-1], [1]]
            start += leaf.vector_size
        return bounds

    def _accumulate_metrics(self, metrics: Mapping[str, tf.Tensor]) -> None:
        self._metric_sums.assign_add(tf.cast([*(metrics[name] for name in self.metric_names), 1.0], tf.float64))


def _measure_mean_planes(preprocessor: Preprocessor, replay: ReplayBuffer) -> np.ndarray:
    return preprocessor.compute_mean_planes(replay.get_spaced_frames())
