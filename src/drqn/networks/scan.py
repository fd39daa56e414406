"""Applies a step function along the time axis."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Up to this length each step has its own operations, which is faster. A loop compiles in constant time.
MAX_STATIC_LENGTH = 16

Step = Callable[[Any, Any], tuple[tf.Tensor, Any]]


def scan_steps(step: Step, inputs: Any, state: Any) -> tuple[tf.Tensor, Any]:
    """`step` maps one timestep of `inputs` and a state to an output and the next state.

    `inputs` is a tuple of [time, ...] tensors. Returns the outputs [time, ...] and the final state.
    """
    if inputs[0].shape[0] <= MAX_STATIC_LENGTH:
        outputs = []
        for step_inputs in zip(*map(tf.unstack, inputs), strict=True):
            output, state = step(step_inputs, state)
            outputs.append(output)
        return tf.stack(outputs), state
    return _run_loop(step, inputs, state)


def _run_loop(step: Step, inputs: Any, state: Any) -> tuple[tf.Tensor, Any]:
    """Inputs and outputs are stacks: under XLA, the gradient of tf.scan's indexing takes time quadratic in length."""
    ops, length = tf.raw_ops, inputs[0].shape[0]

    def run_step(input_stacks: Any, state: Any) -> tuple[Any, tf.Tensor, Any]:
        input_stacks, step_inputs = zip(
            *(
                ops.TensorListPopBack(
                    input_handle=stack, element_shape=tf.shape(tensor)[1:], element_dtype=tensor.dtype
                )
                for stack, tensor in zip(input_stacks, inputs, strict=True)
            ),
            strict=True,
        )
        for step_input, tensor in zip(step_inputs, inputs, strict=True):
            step_input.set_shape(tensor.shape[1:])
        return input_stacks, *step(step_inputs, state)

    def run_iteration(input_stacks: Any, output_stack: tf.Tensor, state: Any) -> tuple[Any, tf.Tensor, Any]:
        input_stacks, output, state = run_step(input_stacks, state)
        return input_stacks, ops.TensorListPushBack(input_handle=output_stack, tensor=output), state

    input_stacks = [ops.TensorListFromTensor(tensor=x[::-1], element_shape=tf.shape(x)[1:]) for x in inputs]
    # The first step precedes the loop, since it determines the shapes and types of the loop's variables.
    input_stacks, output, state = run_step(input_stacks, state)
    element = {"element_shape": tf.shape(output), "element_dtype": output.dtype}
    output_stack = ops.TensorListPushBack(
        input_handle=ops.EmptyTensorList(max_num_elements=length, **element), tensor=output
    )
    _, output_stack, state = tf.while_loop(
        lambda *_: True,
        run_iteration,
        (input_stacks, output_stack, state),
        parallel_iterations=1,
        maximum_iterations=length - 1,
    )
    outputs = ops.TensorListStack(input_handle=output_stack, num_elements=length, **element)
    return tf.ensure_shape(outputs, (length, *output.shape)), state
