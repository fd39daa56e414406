"""A linear recurrent unit (Orvieto et al. 2023), in real arithmetic."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from drqn.networks.cores import ProjectingCore, compute_keep_mask
from drqn.networks.layer_factory import LayerFactory
from drqn.networks.layers import DenseBlock
from drqn.networks.linear_recurrence import compute_linear_recurrence
from drqn.networks.weights import NamedWeights, collect_weights


class UnitGroup(NamedTuple):
    """The initial dynamics of a fraction of the units. All of them are trained."""

    fraction: float
    time_constants: tuple[float, float]  # In steps, log-uniform in this range.
    max_phase: float = 0.0  # The rotation per step is uniform up to this.
    max_response: float = 32.0  # Limits the input gain, so that a constant input of 1 leads to at most this state.
    first_gain: float | None = None  # Replaces the input gain at an episode's first timestep.


UNIT_GROUPS = (
    UnitGroup(1 / 16, (2_000, 20_000), max_response=1.0, first_gain=4.0),  # They retain the first input.
    UnitGroup(4 / 16, (10, 1_000)),  # They count inputs.
    UnitGroup(11 / 16, (2, 500), max_phase=np.pi),  # Their phases encode how long ago an input occurred.
)
ACTION_KERNEL_STD = 0.5  # A one-hot input has a far smaller norm than the encoder's features.


class LRUCore(ProjectingCore):
    """Each unit is a complex number that decays, rotates, and adds a gated input. A dense layer reads them out.

    No nonlinearity lies between two timesteps, so a gradient decays only as fast as the state does.
    The state is the real parts, then the imaginary parts, then 1 once the episode has started.
    """

    storage_key = "lru"

    def __init__(self, input_size: int, units: int, layers: LayerFactory, previous_action_size: int = 0) -> None:
        super().__init__(layers)
        self.state_shape = (2 * units + 1,)
        rng, feature_size = layers.rng, input_size - previous_action_size
        self.kernel = self._add_array("kernel", rng.normal(0, (2 / feature_size) ** 0.5, (3 * units, feature_size)))
        self.action_kernel = None
        if previous_action_size:
            action_kernel = rng.normal(0, ACTION_KERNEL_STD, (3 * units, previous_action_size))
            self.action_kernel = self._add_array("action_kernel", action_kernel)
        self.bias = self._add_array("bias", np.zeros(3 * units))
        decay_rates, phases, gains, first_gains = _draw_dynamics(units, rng)
        self.log_decay_rate = self._add_array("log_decay_rate", np.log(decay_rates))
        self.phase = self._add_array("phase", phases)
        self.log_gain = self._add_array("log_gain", np.log(gains))
        self.log_first_gain = self._add_array("log_first_gain", np.log(first_gains))
        self.readout = DenseBlock(layers.create_mlp(2 * units, [units]).blocks[0].linear, True, layers.dtype)

    def unroll(self, inputs: tf.Tensor, reset_mask: tf.Tensor, state: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        length, units = inputs.shape[0], self.phase.shape[0]
        state = self.get_initial_state(tf.shape(inputs)[1]) if state is None else state
        parts, has_started = tf.split(state, [2 * units, 1], axis=1)
        keep_mask = compute_keep_mask(reset_mask)
        keep_mask = tf.concat([keep_mask[:1] * has_started, keep_mask[1:]], axis=0)

        real, imaginary, gates = tf.split(tf.cast(self._project_inputs(inputs), tf.float32) + self.bias, 3, axis=-1)
        gains = keep_mask * tf.exp(self.log_gain) + (1 - keep_mask) * tf.exp(self.log_first_gain)
        decay = tf.exp(-tf.exp(self.log_decay_rate))
        eigenvalues = tf.concat([decay * tf.cos(self.phase), decay * tf.sin(self.phase)], axis=0)
        gains *= 2 * tf.sigmoid(gates)
        states = compute_linear_recurrence(
            eigenvalues, tf.concat([gains * real, gains * imaginary], -1), keep_mask, parts
        )

        outputs = tf.reshape(self.readout(tf.reshape(states, [-1, 2 * units])), [length, -1, units])
        return outputs, tf.concat([states[-1], tf.ones_like(has_started)], axis=1)

    def get_named_weights(self) -> NamedWeights:
        names = ("kernel", "action_kernel", "bias", "log_decay_rate", "phase", "log_gain", "log_first_gain", "readout")
        return collect_weights({name: getattr(self, name) for name in names})

    def _add_array(self, name: str, array: np.ndarray) -> Any:
        weight = self.add_weight(shape=array.shape, initializer="zeros", autocast=False, name=name)
        weight.assign(array.astype(np.float32))
        return weight


def _draw_dynamics(units: int, rng: np.random.Generator) -> np.ndarray:
    """[4, units]: each unit's decay rate, phase, input gain, and input gain at an episode's first timestep."""
    boundaries = np.ceil(units * np.cumsum([0, *(group.fraction for group in UNIT_GROUPS)])).astype(int)
    parts = []
    for group, count in zip(UNIT_GROUPS, np.diff(boundaries), strict=True):
        log_min, log_max = np.log(group.time_constants)
        decay_rates = np.exp(-rng.uniform(log_min, log_max, count))
        phases = rng.uniform(0, group.max_phase, count)
        eigenvalues = np.exp(-decay_rates + 1j * phases)
        # The first term gives the state the variance of uncorrelated inputs.
        gains = np.minimum(np.sqrt(1 - np.abs(eigenvalues) ** 2), group.max_response * np.abs(1 - eigenvalues))
        parts.append([decay_rates, phases, gains, np.broadcast_to(group.first_gain or gains, count)])
    return np.concatenate(parts, axis=1)
