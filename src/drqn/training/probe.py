"""Runs the network on a sample of the actor's recent inputs, to measure its values and activations."""

import dataclasses
import math
from collections import deque
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drqn.agents.base import BaseAgent
from drqn.networks.activations import collect_mean_activations
from drqn.networks.preprocessing import Tensors
from drqn.runtime.compilation import compile_once
from drqn.specs import Arrays

BATCH_SIZE = 128


class ProbeResult(NamedTuple):
    inputs: Arrays  # The network's, as [states, ...] arrays.
    action_mask: np.ndarray | None  # [states, actions]
    values: np.ndarray  # [states, outputs]
    mean_activations: list[np.ndarray]  # [units] for each ReLU layer.


class NetworkProbe:
    """It only reads the agent, and draws from none of its generators, so it cannot change a run."""

    def __init__(self, agent: BaseAgent, interval: int) -> None:
        """The sample covers about the last `interval` steps."""
        self._agent = agent
        self._snapshots: deque[Arrays] = deque(maxlen=math.ceil(BATCH_SIZE / agent.replay.env_count))
        self._mean_gap = max(1, interval // max(BATCH_SIZE, agent.replay.env_count))  # In vector steps.
        self._rng = np.random.default_rng(0)  # A constant gap could coincide with an environment's period.
        self._remaining_gap = 0
        self._run_network = compile_once(
            self._compute_outputs, dataclasses.replace(agent.learner.device, use_xla=False)
        )

    def after_vector_step(self) -> None:
        self._remaining_gap -= 1
        if self._remaining_gap > 0:
            return
        self._remaining_gap = int(self._rng.integers(1, 2 * self._mean_gap))
        inputs = dict(self._agent.actor.get_network_inputs())
        if (action_mask := self._agent.network.spec.get_action_mask(self._agent.timestep)) is not None:
            inputs["action_mask"] = action_mask
        self._snapshots.append({name: np.asarray(array)[:BATCH_SIZE].copy() for name, array in inputs.items()})

    def measure(self) -> ProbeResult:
        inputs = {
            name: np.concatenate([snapshot[name] for snapshot in self._snapshots])[-BATCH_SIZE:]
            for name in self._snapshots[0]
        }
        action_mask = inputs.pop("action_mask", None)
        return ProbeResult(inputs, action_mask, *self._evaluate(inputs))

    def measure_observation_effect(self, result: ProbeResult) -> float | None:
        """The largest change of a value when each observation is replaced with another one of the sample.

        The core state and the previous action stay the same. None if all the observations are equal.
        """
        observation = {name: result.inputs[name] for name in self._agent.network.spec.observation_specs}
        if all((array == array[0]).all() for array in observation.values()):
            return None
        if self._agent.network.core:
            shifted_observation = {name: np.roll(array, 1, axis=0) for name, array in observation.items()}
            other_values, _ = self._evaluate(result.inputs | shifted_observation)
        else:
            other_values = np.roll(result.values, 1, axis=0)
        return float(np.abs(other_values - result.values).max())

    def _evaluate(self, inputs: Arrays) -> tuple[np.ndarray, list[np.ndarray]]:
        state_count = len(next(iter(inputs.values())))
        # An incomplete sample is repeated, so that one trace serves every call.
        batch = {name: array.take(np.arange(BATCH_SIZE), axis=0, mode="wrap") for name, array in inputs.items()}
        values, mean_activations = self._run_network(self._agent.learner.to_device(batch))
        return values.numpy()[:state_count], [means.numpy() for means in mean_activations]

    def _compute_outputs(self, inputs: Tensors) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with collect_mean_activations() as means_by_layer:
            values, _ = self._agent.actor.step_function.python_function(inputs)
        return values, [tf.add_n(means) / len(means) for means in means_by_layer.values()]
