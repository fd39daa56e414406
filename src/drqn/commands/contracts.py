"""Validates the shapes of a component's outputs, since a wrong one often broadcasts without an error.

Each function traces the component or runs within a trace, so it adds no operation to a compiled function.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from drqn.loggers.csv_logger import get_summary_columns
from drqn.losses.terms import IntrinsicReward, LossInputs, LossOutput, LossTerm, Transitions
from drqn.losses.validation import validate_tensor
from drqn.networks.cores import Core
from drqn.networks.encoders import Encoder
from drqn.networks.heads import Head
from drqn.networks.weights import Component

LENGTH, BATCH_SIZE = 2, 3  # Of the placeholder inputs.
RESERVED_METRIC_NAMES = {"steps", "ep_actions", "ep_rewards", *get_summary_columns(("average_loss", "average_q"))}

Values = Mapping[str, Any]  # Those that the constructor may name.


def _trace(function: Callable[[Any, Values], None]) -> Callable[[Any, Values], None]:
    """Tracing also creates the variables of lazily built layers."""
    return lambda *arguments: tf.function(lambda: function(*arguments), autograph=False).get_concrete_function()


@_trace
def validate_encoder(encoder: Encoder, values: Values) -> None:
    shapes = {"image": values["image_shape"] or (0,), "vector": (values["vector_size"],)}
    dtype = tf.bfloat16 if values["layers"].device.mixed_precision else tf.float32
    inputs = {name: tf.zeros((BATCH_SIZE, *shape), dtype) for name, shape in shapes.items() if all(shape)}
    validate_tensor("call", encoder(inputs), {"batch": BATCH_SIZE, "output_size": encoder.output_size}, dtype=None)


@_trace
def validate_core(core: Core, values: Values) -> None:
    output, state = core.step(tf.zeros((BATCH_SIZE, values["input_size"])), core.get_initial_state(BATCH_SIZE))
    validate_tensor("step", output, {"batch": BATCH_SIZE, "units": values["units"]}, dtype=None)
    state_axes = {f"state_shape[{axis}]": size for axis, size in enumerate(core.state_shape)}
    validate_tensor("step", state, {"batch": BATCH_SIZE, **state_axes}, dtype=None)


@_trace
def validate_head(head: Head, values: Values) -> None:
    axes, actions = {"time": LENGTH, "batch": BATCH_SIZE}, tf.zeros((LENGTH, BATCH_SIZE), tf.int32)
    outputs = tf.stack([head(tf.zeros((BATCH_SIZE, values["input_size"])))] * LENGTH)
    validate_tensor("compute_values", head.compute_values(outputs), axes | {"actions": values["action_count"]})
    bootstrap_values = head.compute_bootstrap_values(outputs, actions)
    validate_tensor("compute_bootstrap_values", bootstrap_values, axes | {"K": None})
    validate_tensor("compute_loss", head.compute_loss(outputs, actions, bootstrap_values), axes)


def validate_loss_term(term: LossTerm, values: Values) -> None:
    """Its inputs exist only in the update, so its output is validated when that is traced."""
    _validate_metric_names(term.metric_names)
    compute_loss = term.compute_loss

    @functools.wraps(compute_loss)
    def compute_validated_loss(inputs: LossInputs) -> LossOutput:
        return _validate_loss_output("compute_loss", compute_loss(inputs), term)

    term.compute_loss = compute_validated_loss  # type: ignore[method-assign]


def validate_intrinsic_reward(reward: IntrinsicReward, values: Values) -> None:
    """Wraps `compute_bonus` to validate its output when the update is traced."""
    _validate_metric_names(reward.metric_names)
    compute_bonus = reward.compute_bonus

    @functools.wraps(compute_bonus)
    def compute_validated_bonus(transitions: Transitions) -> tuple[tf.Tensor, LossOutput]:
        (bonus, output), (length, batch_size) = compute_bonus(transitions), transitions.rewards.shape
        validate_tensor("compute_bonus", bonus, {"time": length, "batch": batch_size})
        return bonus, _validate_loss_output("compute_bonus", output, reward)

    reward.compute_bonus = compute_validated_bonus  # type: ignore[method-assign]


def validate_variables(component: Component) -> None:
    """A variable without a storage key would be neither trained nor saved."""
    if names := [name for name, value in vars(component).items() if isinstance(value, tf.Variable)]:
        raise TypeError(f"Keras does not track the tf.Variable {names[0]}. Create it with self.add_weight")
    named_ids = set(map(id, component.get_named_weights().values()))
    if paths := [weight.path for weight in component.weights if id(weight) not in named_ids]:
        raise ValueError(f"get_named_weights omits the variable {paths[0]}. Override it to add a key for each one")


def _validate_loss_output(method: str, output: LossOutput, component: LossTerm | IntrinsicReward) -> LossOutput:
    metric_names = component.metric_names
    if not isinstance(output, LossOutput):
        raise TypeError(f"{method} must return its loss in a LossOutput, not as a {type(output).__name__}")
    if set(output.metrics) != set(metric_names):
        raise ValueError(f"{method} returns the metrics {list(output.metrics)}, but metric_names is {metric_names}")
    for name, tensor in {"loss": output.loss, **output.metrics}.items():
        validate_tensor(f"{method}, as {name},", tensor, {})
    for weight, value in output.assignments:
        if not any(weight is candidate for candidate in component.non_trainable_weights):
            raise ValueError(f"{method} may only return assignments to the component's non-trainable weights")
        axes = {f"shape[{axis}]": size for axis, size in enumerate(weight.shape)}
        validate_tensor(f"{method}, for {weight.name},", value, axes, None)
    return output


def _validate_metric_names(names: tuple[str, ...]) -> None:
    if isinstance(names, str):
        raise TypeError(f"metric_names must be a tuple, such as ({names!r},)")
    for name in names:
        if name in RESERVED_METRIC_NAMES or not re.fullmatch(r"\w+", name):
            raise ValueError(f"metric_names has {name!r}, which is a built-in metric or is not an identifier")
