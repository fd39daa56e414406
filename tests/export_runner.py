"""Runs exports on recorded episodes, without drqn: python export_runner.py EXPORT EPISODE.npz [EXPORT EPISODE.npz ...]

Prints each export's actions as JSON.
"""

import json
import sys

import numpy as np


def load_export(path):
    """Returns a function from inputs to outputs, and the size of the state."""
    if path.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        names = [output.name for output in session.get_outputs()]
        state_size = session.get_inputs()[-1].shape[1]
        return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True)), state_size
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter  # It has only the built-in operations.

        runner = Interpreter(path).get_signature_runner()
        return runner, runner.get_input_details()["state"]["shape"][1]
    import tensorflow as tf

    module = tf.saved_model.load(path)
    return module, module.initial_state.shape[1]


def select_actions(path, episode):
    """`episode` has each input as [time, ...]."""
    run, state_size = load_export(path)
    state, actions = np.zeros((1, state_size), np.float32), []
    for arrays in zip(*episode.values(), strict=True):
        outputs = run(
            **{name: np.asarray(array)[None] for name, array in zip(episode, arrays, strict=True)}, state=state
        )
        state = outputs["next_state"]
        actions.append(np.asarray(outputs["action"])[0])
    return np.array(actions)


if __name__ == "__main__":
    jobs = zip(sys.argv[1::2], sys.argv[2::2], strict=True)
    print(json.dumps({path: select_actions(path, dict(np.load(file))).tolist() for path, file in jobs}))
    assert "drqn" not in sys.modules
