"""Compares a written export with `predict`, on random observations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from drqn.exports.formats import Runner
from drqn.exports.inputs import nest_inputs, sample_input
from drqn.exports.policy import PolicyGraph
from drqn.specs import MASKED_VALUE, Arrays

STEP_COUNT = 10
RESET_STEP = 7  # The first episode of the batch restarts here.
# Relative to the largest value. It allows for an OpenCV build that rounds some pixels differently.
TOLERANCE = 1e-2
MIN_MAGNITUDE = 0.1  # Replaces the largest value if all are near zero.


class Prediction(NamedTuple):
    action: Any
    state: Any
    values: np.ndarray  # The network's outputs, masked.


# Takes one raw observation, and its state, mask and reward.
Reference = Callable[[Any, Any, np.ndarray | None, np.ndarray | None], Prediction]


def verify_export(run: Runner, policy: PolicyGraph, predict: Reference, batch_size: int) -> Arrays:
    """Returns the last step's outputs. Raises ValueError if an action or a value differs."""
    rng = np.random.default_rng(0)
    state = np.zeros((batch_size, policy.state_size), np.float32)
    reference_states = [None] * batch_size
    for step in range(STEP_COUNT):
        samples = [_sample_inputs(policy, rng) for _ in range(batch_size)]
        outputs = run({name: np.stack([sample[name] for sample in samples]) for name in samples[0]} | {"state": state})
        state = outputs["next_state"].copy()
        for index, sample in enumerate(samples):
            mask = np.concatenate([sample[name].ravel() for name in policy.mask_names]) if policy.mask_names else None
            observation = nest_inputs(policy.observations.inputs, sample)
            expected = predict(observation, reference_states[index], mask, sample.get("reward"))
            reference_states[index] = expected.state
            is_same_action = _compare_outputs(policy, outputs["action"][index], outputs["values"][index], expected)
            if not is_same_action or (step + 1, index) == (RESET_STEP, 0):
                state[index], reference_states[index] = 0, None
    return outputs


def _sample_inputs(policy: PolicyGraph, rng: np.random.Generator) -> Arrays:
    arrays = {name: sample_input(leaf, rng) for name, leaf in policy.observations.inputs.items()}
    signature = policy.create_signature(1)
    for name in policy.mask_names:
        arrays[name] = np.asarray(rng.random(signature[name].shape[1:]) < 0.7, signature[name].dtype.as_numpy_dtype)
    if "reward" in signature:
        arrays["reward"] = np.asarray(rng.normal(), np.float32)
    return arrays


def _compare_outputs(policy: PolicyGraph, action: np.ndarray, values: np.ndarray, expected: Prediction) -> bool:
    """Returns False if rounding errors broke a tie between two actions differently."""
    expected_values = expected.values[: policy.spec.action_count]
    is_allowed = expected_values > MASKED_VALUE / 2
    expected_values = expected_values[is_allowed] / policy.value_scale
    error = np.abs(values[is_allowed] - expected_values).max()
    if not error <= TOLERANCE * max(np.abs(expected_values).max(), MIN_MAGNITUDE / policy.value_scale):
        raise ValueError(f"its values differ from those of predict by {error:.3g}")
    if policy.spec.is_continuous:
        ranges = np.ptp(policy.spec.action_bounds, axis=1)
        if (np.abs(action - expected.action).ravel() <= (error + TOLERANCE) * ranges).all():
            return True
    elif np.array_equal(action, expected.action):
        return True
    elif error and (expected_values >= expected_values.max() - 2 * error).sum() > 1:
        return False
    raise ValueError(f"it selects the action {action}, but predict selects {expected.action}")
