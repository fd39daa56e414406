"""Recurrent cores. A core state is one float32 tensor under any precision, and is zeros at an episode's start."""

from typing import Any

import keras
import tensorflow as tf

from drqn.networks.layer_factory import LayerFactory
from drqn.networks.scan import scan_steps
from drqn.networks.sharding import multiply_by_kernel
from drqn.networks.weights import Component, NamedWeights, collect_weights
from drqn.runtime.seeding import draw_seed


class Core(Component):
    """A subclass sets `state_shape` and defines `step`. Its output has the `units` that it was constructed with."""

    state_shape: tuple[int, ...]
    storage_key = "custom"

    def get_initial_state(self, batch_size: int | tf.Tensor) -> tf.Tensor:
        return tf.zeros((batch_size, *self.state_shape))

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[batch, input_size] and [batch, *state_shape] to the output [batch, units] and the next state."""
        raise NotImplementedError

    def unroll(self, inputs: tf.Tensor, reset_mask: tf.Tensor, state: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """`step` over [time, batch, input_size]. The state is reset before each timestep whose `reset_mask` is true.

        A `state` of None is the initial state. Returns the outputs [time, batch, units] and the final state.
        """
        initial_state = self.get_initial_state(tf.shape(inputs)[1])

        def reset_and_step(step_inputs: tuple[tf.Tensor, tf.Tensor], state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            features, is_reset = step_inputs
            is_reset = tf.reshape(is_reset, [-1] + [1] * len(self.state_shape))
            output, state = self.step(features, tf.where(is_reset, initial_state, state))
            return output, tf.cast(state, tf.float32)

        return scan_steps(reset_and_step, (inputs, reset_mask), initial_state if state is None else state)


class ProjectingCore(Core):
    """A core that multiplies the inputs of all timesteps by `kernel` at once. A subclass defines `unroll`.

    The previous action's inputs have a separate kernel, which a warm start with other actions replaces.
    """

    kernel: Any
    action_kernel: Any

    def __init__(self, layers: LayerFactory) -> None:
        super().__init__(layers.dtype)
        self._is_sharded = layers.is_sharded

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs, state = self.unroll(inputs[None], tf.zeros((1, tf.shape(inputs)[0]), tf.bool), state)
        return outputs[0], state

    def _project_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """[time, batch, input_size] to [time, batch, rows of `kernel`]"""
        kernels = [kernel for kernel in (self.kernel, self.action_kernel) if kernel is not None]
        flat_inputs = tf.cast(tf.reshape(inputs, [-1, inputs.shape[-1]]), self.compute_dtype)
        parts = tf.split(flat_inputs, [kernel.shape[1] for kernel in kernels], axis=1)
        products = [
            multiply_by_kernel(part, tf.cast(kernel, part.dtype), self._is_sharded)
            for part, kernel in zip(parts, kernels, strict=True)
        ]
        return tf.reshape(sum(products[1:], products[0]), [inputs.shape[0], -1, self.kernel.shape[0]])


class GatedCore(ProjectingCore):
    """The weights of an LSTM or a GRU. Unlike Keras's, they reset mid-sequence, and compile under XLA on any device."""

    initial_biases: tuple[float, ...]  # Of each gate.

    def __init__(self, input_size: int, units: int, layers: LayerFactory, previous_action_size: int = 0) -> None:
        super().__init__(layers)
        row_count = len(self.initial_biases) * units
        limit = (6 / (input_size + units + row_count)) ** 0.5  # Glorot's, for all the kernels as one matrix.
        seeds = [draw_seed(layers.rng) for _ in range(3)]

        def add_kernel(column_count: int, name: str) -> Any:
            initializer = keras.initializers.RandomUniform(-limit, limit, seeds.pop())
            return self.add_weight(shape=(row_count, column_count), initializer=initializer, name=name)

        self.units = units
        self.kernel = add_kernel(input_size - previous_action_size, "kernel")
        self.recurrent_kernel = add_kernel(units, "recurrent_kernel")
        self.bias = self.add_weight(shape=(row_count,), initializer="zeros", name="bias")
        self.bias.assign(tf.repeat(self.initial_biases, units))
        self.action_kernel = add_kernel(previous_action_size, "action_kernel") if previous_action_size else None

    def get_named_weights(self) -> NamedWeights:
        return collect_weights(
            {
                "kernel": self.kernel,
                "recurrent_kernel": self.recurrent_kernel,
                "bias": self.bias,
                "action_kernel": self.action_kernel,
            }
        )


class LSTMCore(GatedCore):
    """Gates are ordered input, forget, candidate, output. The state is the output, then the cell."""

    storage_key = "lstm"
    initial_biases = (0.0, 1.0, 0.0, 0.0)

    @property
    def state_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (2, self.units)

    def unroll(self, inputs: tf.Tensor, reset_mask: tf.Tensor, state: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        recurrent_kernel = tf.cast(self.recurrent_kernel, self.compute_dtype)

        def step(step_inputs: tuple[tf.Tensor, tf.Tensor], state: Any) -> tuple[tf.Tensor, Any]:
            (gates, keep_mask), (output, cell) = step_inputs, state
            if output is not None:
                gates += tf.matmul(tf.cast(output * keep_mask, gates.dtype), recurrent_kernel, transpose_b=True)
            gates = tf.cast(gates, tf.float32) + self.bias
            input_gate, forget_gate, candidate, output_gate = tf.split(gates, 4, axis=1)
            cell = tf.sigmoid(forget_gate) * (cell * keep_mask) + tf.sigmoid(input_gate) * tf.tanh(candidate)
            output = tf.sigmoid(output_gate) * tf.tanh(cell)
            return output, (output, cell)

        parts = (None, 0.0) if state is None else tf.unstack(state, axis=1)
        outputs, parts = scan_steps(step, (self._project_inputs(inputs), compute_keep_mask(reset_mask)), parts)
        return outputs, tf.stack(parts, axis=1)


class GRUCore(GatedCore):
    """Gates are ordered update, reset, candidate. The reset gate applies after the recurrent kernel, as in cuDNN."""

    storage_key = "gru"
    initial_biases = (1.0, 0.0, 0.0)

    @property
    def state_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.units,)

    def unroll(self, inputs: tf.Tensor, reset_mask: tf.Tensor, state: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        recurrent_kernel = tf.cast(self.recurrent_kernel, self.compute_dtype)

        def step(step_inputs: tuple[tf.Tensor, tf.Tensor], state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            projections, keep_mask = step_inputs
            state *= keep_mask
            recurrent_projections = tf.matmul(tf.cast(state, projections.dtype), recurrent_kernel, transpose_b=True)
            update, reset, candidate = tf.split(tf.cast(projections, tf.float32) + self.bias, 3, axis=1)
            state_update, state_reset, state_candidate = tf.split(tf.cast(recurrent_projections, tf.float32), 3, axis=1)
            candidate = tf.tanh(candidate + tf.sigmoid(reset + state_reset) * state_candidate)
            state = candidate + tf.sigmoid(update + state_update) * (state - candidate)
            return state, state

        state = self.get_initial_state(tf.shape(inputs)[1]) if state is None else state
        return scan_steps(step, (self._project_inputs(inputs), compute_keep_mask(reset_mask)), state)


class StackedCore(Core):
    """Each layer takes the previous one's output. The state is [batch, layers, ...]."""

    def __init__(self, cores: list[Core]) -> None:
        super().__init__()
        self.cores = cores
        self.state_shape = (len(cores), *cores[0].state_shape)

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        next_states = []
        for index, core in enumerate(self.cores):
            inputs, next_state = core.step(inputs, state[:, index])
            next_states.append(next_state)
        return inputs, tf.stack(next_states, axis=1)

    def unroll(self, inputs: tf.Tensor, reset_mask: tf.Tensor, state: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        final_states = []
        for index, core in enumerate(self.cores):
            inputs, final_state = core.unroll(inputs, reset_mask, None if state is None else state[:, index])
            final_states.append(final_state)
        return inputs, tf.stack(final_states, axis=1)

    def get_named_weights(self) -> NamedWeights:
        return collect_weights({self.cores[0].storage_key: self.cores})


def compute_keep_mask(reset_mask: tf.Tensor) -> tf.Tensor:
    """[time, batch, 1]: 0 where the state is reset, else 1."""
    return tf.cast(~reset_mask, tf.float32)[..., None]
