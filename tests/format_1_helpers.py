"""Digests of the format version 1 fixtures, independent of storage keys and of variable order.

make_format_1_fixtures.py imports this module with the source of commit b1328f4, so it must work with both APIs.
"""

import contextlib
import hashlib
from pathlib import Path
from unittest import mock

import keras
import numpy as np

import drqn
from drqn.agents.base import BaseAgent

FORMAT_1 = Path(__file__).resolve().parent / "fixtures" / "format-1"


def build_torso_argument(run_directory):
    """The keyword argument that a fixture with a custom encoder requires."""
    if run_directory.name != "custom-torso":
        return {}
    layers = [keras.layers.Dense(5, "tanh"), keras.layers.BatchNormalization(), keras.layers.Dense(5, "tanh")]
    return {"torso": keras.Sequential(layers)}


def compute_digest(array):
    array = np.asarray(array)
    return f"{array.dtype}{list(array.shape)}:{hashlib.sha256(array.tobytes()).hexdigest()[:12]}"


def create_fixed_inputs(model):
    """Frames, actions and vectors. The outputs for them detect weights that are loaded into the wrong layer."""
    spec = model.network.spec
    frames = (np.arange(2 * 5 * np.prod(spec.frame_shape)) * 37 % 256).astype(np.uint8)
    vectors = np.sin(np.arange(2 * 5 * spec.vector_size, dtype=np.float32))
    actions = np.arange(10).reshape(2, 5) % len(spec.action_names) if model.config.agent == "q" else None
    return frames.reshape(2, 5, *spec.frame_shape), actions, vectors.reshape(2, 5, spec.vector_size)


def compute_weight_digests(network):
    return sorted(compute_digest(weight) for weight in network.get_weights())


def restore_agent(run_directory):
    """Resumes the run without taking a step, and returns its agent."""
    with mock.patch.object(BaseAgent, "train", autospec=True, side_effect=SystemExit) as train:
        with contextlib.suppress(SystemExit):
            drqn.train(restore=run_directory, steps=10**6, **build_torso_argument(run_directory))
        return train.call_args.args[0]


def compute_state_digests(agent, target_network, update_count, optimizer_states):
    """Pairs each online weight with its target weight and with its optimizer slots, all by value.

    `optimizer_states` has (weight, slots, the optimizer's update count) for each optimized weight.
    """
    replay = agent.replay
    online_and_target = zip(agent.network.get_weights(), target_network.get_weights(), strict=True)
    return {
        "steps": agent.steps,
        "updates": update_count,
        "online_and_target": sorted(" ".join(map(compute_digest, pair)) for pair in online_and_target),
        "online_and_slots": sorted(
            " ".join([*map(compute_digest, [weight, *slots]), f"count={int(count)}"])
            for weight, slots, count in optimizer_states
        ),
        "replay": {name: compute_digest(column) for name, column in replay.read(replay.start, replay.end).items()},
    }
