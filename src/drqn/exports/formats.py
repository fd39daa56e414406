"""Each format converts a `PolicyGraph` to a file or directory, and runs the result in the format's own runtime."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from drqn.exports.policy import PolicyGraph
from drqn.runtime.streams import suppress_output
from drqn.specs import Arrays

ONNX_OPSET = 17

Runner = Callable[[Arrays], Arrays]


class Format(NamedTuple):
    write: Callable[[PolicyGraph, int | None, Path], None]
    load: Callable[[Path], Runner]
    batch_size: int | None = None  # None accepts any.


def _create_function(policy: PolicyGraph, batch_size: int | None) -> Any:
    """Returns a `tf.function` that takes the inputs as keywords, and its only trace."""
    function = tf.function(lambda **inputs: policy.step(inputs), autograph=False)
    concrete_function = function.get_concrete_function(**policy.create_signature(batch_size))
    graph = concrete_function.graph.as_graph_def()
    nodes = [*graph.node, *(node for nested in graph.library.function for node in nested.node_def)]
    if any("PyFunc" in node.op for node in nodes):  # It would run in this process only.
        raise ValueError("the network calls Python code through tf.py_function or tf.numpy_function")
    return function, concrete_function


def _create_module(policy: PolicyGraph, batch_size: int | None) -> tuple[tf.Module, Any]:
    module = tf.Module()
    module.__call__, concrete_function = _create_function(policy, batch_size)
    module.network_variables = list(concrete_function.variables)
    return module, concrete_function


def _write_saved_model(policy: PolicyGraph, batch_size: int | None, path: Path) -> None:
    module, concrete_function = _create_module(policy, batch_size)
    module.initial_state = tf.Variable(tf.zeros((1, policy.state_size)), trainable=False)
    tf.saved_model.save(module, str(path), concrete_function)


def _load_saved_model(path: Path) -> Runner:
    module = tf.saved_model.load(str(path))
    return lambda inputs: {name: np.asarray(tensor) for name, tensor in module(**inputs).items()}


def _write_litert(policy: PolicyGraph, batch_size: int | None, path: Path) -> None:
    policy.network.pads_single_image = False
    module, concrete_function = _create_module(policy, batch_size)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete_function], module)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    path.write_bytes(converter.convert())


def _load_litert(path: Path) -> Runner:
    runner = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda inputs: runner(**inputs)


def _write_onnx(policy: PolicyGraph, batch_size: int | None, path: Path) -> None:
    import tf2onnx

    policy.network.pads_single_image = False
    signature = policy.create_signature(batch_size)
    function, _ = _create_function(policy, batch_size)
    positional_function = tf.function(lambda *inputs: function(**dict(zip(signature, inputs, strict=True))))
    model, _ = tf2onnx.convert.from_function(positional_function, [*signature.values()], ONNX_OPSET)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    path.write_bytes(model.SerializeToString())


def _load_onnx(path: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


@contextlib.contextmanager
def silence_converters() -> Iterator[None]:
    """They print, log and warn about their own internals."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with suppress_output(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


FORMATS = {
    "SavedModel": Format(_write_saved_model, _load_saved_model),
    "LiteRT": Format(_write_litert, _load_litert, batch_size=1),  # Its accelerators need static shapes.
    "ONNX": Format(_write_onnx, _load_onnx),
}
