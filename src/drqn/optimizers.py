"""The original's optimizers, on the same TensorFlow operations.

Keras's differ: its RMSProp initializes the mean square to zero, not one, which makes the first steps far larger.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import tensorflow as tf

# Each slot's storage key and initial value.
SLOTS = {
    "rmsprop": {"mean_square": 1.0, "momentum": 0.0},
    "centered_rmsprop": {"mean_gradient": 0.0, "mean_square": 1.0, "momentum": 0.0},
    "adam": {"first_moment": 0.0, "second_moment": 0.0},
    "adagrad": {"accumulator": 0.1},
    "adadelta": {"accumulator": 0.0, "update_accumulator": 0.0},
    "sgd": {"momentum": 0.0},
}


@dataclasses.dataclass(frozen=True)
class OptimizerOptions:
    method: str  # A key of SLOTS.
    momentum: float = 0.0
    square_decay: float = 0.0
    epsilon: float = 0.0
    max_gradient_norm: float = 0.0  # 0 disables clipping.
    weight_decay: float = 0.0


class Optimizer:
    def __init__(self, variables: Mapping[str, tf.Variable], options: OptimizerOptions) -> None:
        """`variables` are by storage key."""
        self.variables = list(variables.values())
        self.count = tf.Variable(0, dtype=tf.int64)
        self.gradient_norm = tf.Variable(0.0)  # Of the latest step, before clipping. It is not checkpointed.
        self._options = options
        self._slots = {
            key: {name: tf.Variable(tf.fill(variable.shape, value)) for name, value in SLOTS[options.method].items()}
            for key, variable in variables.items()
        }

    def get_named_weights(self) -> dict[str, tf.Variable]:
        slots = {f"{key}/{name}": slot for key, slots in self._slots.items() for name, slot in slots.items()}
        return {"count": self.count} | slots

    def apply_gradients(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        """`gradients` are in the order of `variables`."""
        options = self._options
        if options.weight_decay:
            gradients = [
                gradient + options.weight_decay * variable if variable.shape.rank > 1 else gradient
                for gradient, variable in zip(gradients, self.variables, strict=True)
            ]
        norm = tf.linalg.global_norm(gradients)
        self.gradient_norm.assign(norm)
        if options.max_gradient_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, options.max_gradient_norm, norm)
        count = tf.cast(self.count.assign_add(1), tf.float32)
        for variable, slots, gradient in zip(self.variables, self._slots.values(), gradients, strict=True):
            handles = [slot.handle for slot in slots.values()]
            self._update_variable(variable.handle, handles, gradient, learning_rate, count)

    def _update_variable(
        self,
        variable: tf.Tensor,
        slots: list[tf.Tensor],
        gradient: tf.Tensor,
        learning_rate: tf.Tensor,
        count: tf.Tensor,
    ) -> None:
        momentum, decay, epsilon = self._options.momentum, self._options.square_decay, self._options.epsilon
        ops, common = tf.raw_ops, {"var": variable, "grad": gradient, "lr": learning_rate}
        rms = {"rho": decay, "epsilon": epsilon}
        match self._options.method:
            case "rmsprop":
                ops.ResourceApplyRMSProp(ms=slots[0], mom=slots[1], momentum=momentum, **rms, **common)
            case "centered_rmsprop":
                ops.ResourceApplyCenteredRMSProp(
                    mg=slots[0], ms=slots[1], mom=slots[2], momentum=momentum, **rms, **common
                )
            case "adam":
                powers = {"beta1_power": momentum**count, "beta2_power": decay**count}
                ops.ResourceApplyAdam(
                    m=slots[0], v=slots[1], beta1=momentum, beta2=decay, epsilon=epsilon, **powers, **common
                )
            case "adagrad":
                ops.ResourceApplyAdagrad(accum=slots[0], **common)
            case "adadelta":
                ops.ResourceApplyAdadelta(accum=slots[0], accum_update=slots[1], **rms, **common)
            case "sgd":
                ops.ResourceApplyMomentum(accum=slots[0], momentum=momentum, **common)
