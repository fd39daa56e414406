"""Compiles Python functions to TensorFlow graphs."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from drqn.runtime.device import Device


def compile_function(function: Callable[..., Any], device: Device, use_xla: bool = False, signature: Any = None) -> Any:
    """`use_xla` requests XLA on any device, which suits element-wise operations."""

    def run_on_device(*arguments: Any) -> Any:
        with tf.device(device.name):
            return function(*arguments)

    run_on_device.__name__ = function.__name__.strip("_")
    return tf.function(run_on_device, signature, autograph=False, jit_compile=use_xla or device.use_xla)


def compile_once(function: Callable[..., Any], device: Device, use_xla: bool = False) -> Callable[..., Any]:
    """For arguments whose shapes never change. Calls skip the search for a matching trace."""
    compiled_function, concrete_function = compile_function(function, device, use_xla), None

    def call(*arguments: Any) -> Any:
        nonlocal concrete_function
        concrete_function = concrete_function or compiled_function.get_concrete_function(*arguments)
        return concrete_function(*arguments)

    return call
