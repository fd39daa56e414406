"""A diagonal linear recurrence of complex numbers. A last axis holds the real parts, then the imaginary parts."""

from collections.abc import Callable

import tensorflow as tf

from drqn.networks.scan import MAX_STATIC_LENGTH, scan_steps


def compute_linear_recurrence(
    eigenvalues: tf.Tensor, inputs: tf.Tensor, keep_mask: tf.Tensor, state: tf.Tensor
) -> tf.Tensor:
    """The states [time, batch, size] of `state = keep_mask * eigenvalues * state + inputs`.

    `eigenvalues` is [size], `inputs` [time, batch, size], `keep_mask` [time, batch, 1] and `state` [batch, size].
    """
    if inputs.shape[0] <= MAX_STATIC_LENGTH:
        return scan_steps(lambda *arguments: (_advance(eigenvalues, *arguments),) * 2, (inputs, keep_mask), state)[0]

    # The gradient is the same recurrence in reverse time. Unlike a differentiated loop, it keeps only the states.
    @tf.custom_gradient
    def compute_states(
        eigenvalues: tf.Tensor, inputs: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, ...]]]:
        states = _scan_states(eigenvalues, inputs, keep_mask, state, reverse=False)

        def compute_gradients(output_gradients: tf.Tensor) -> tuple[tf.Tensor, ...]:
            conjugates, next_keep_mask = _conjugate(eigenvalues), tf.roll(keep_mask, -1, axis=0)
            gradients = _scan_states(conjugates, output_gradients, next_keep_mask, tf.zeros_like(state), reverse=True)
            previous_states = keep_mask * tf.concat([state[None], states[:-1]], axis=0)
            eigenvalue_gradients = tf.reduce_sum(_multiply(_conjugate(previous_states), gradients), axis=[0, 1])
            return eigenvalue_gradients, gradients, keep_mask[0] * _multiply(conjugates, gradients[0])

        return states, compute_gradients

    return compute_states(eigenvalues, inputs, state)


def _scan_states(
    eigenvalues: tf.Tensor, inputs: tf.Tensor, keep_mask: tf.Tensor, state: tf.Tensor, reverse: bool
) -> tf.Tensor:
    return tf.scan(
        lambda state, step_inputs: _advance(eigenvalues, step_inputs, state),
        (inputs, keep_mask),
        state,
        parallel_iterations=1,
        reverse=reverse,
    )


def _advance(eigenvalues: tf.Tensor, step_inputs: tuple[tf.Tensor, tf.Tensor], state: tf.Tensor) -> tf.Tensor:
    inputs, keep_mask = step_inputs
    return keep_mask * _multiply(eigenvalues, state) + inputs


def _multiply(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    (a, b), (c, d) = tf.split(left, 2, axis=-1), tf.split(right, 2, axis=-1)
    return tf.concat([a * c - b * d, a * d + b * c], axis=-1)


def _conjugate(numbers: tf.Tensor) -> tf.Tensor:
    real, imaginary = tf.split(numbers, 2, axis=-1)
    return tf.concat([real, -imaginary], axis=-1)
