"""The settings whose meaning depends on `lr_method`."""

from typing import Any

CONSTANT_NAMES = ("momentum", "square_decay", "optimizer_epsilon")
OPTIMIZER_SPECIFIC = (
    *CONSTANT_NAMES,
    "centered_rmsprop",
    "learning_rate",
    "learning_rate_minimum",
    "learning_rate_schedule",
)

# The effective values of null constants in a file of format version 1. Do not edit: change DEFAULT_CONSTANTS instead.
VERSION_1_CONSTANTS: dict[str, dict[str, float]] = {
    "rmsprop": {"momentum": 0.95, "square_decay": 0.9, "optimizer_epsilon": 0.01},
    "adam": {"momentum": 0.9, "square_decay": 0.999, "optimizer_epsilon": 1e-8},
    "adagrad": {},
    "adadelta": {"square_decay": 0.95, "optimizer_epsilon": 1e-8},
    "sgd": {"momentum": 0.0},
}
# The constants that each optimizer uses, with their defaults.
DEFAULT_CONSTANTS = dict(VERSION_1_CONSTANTS)


def fill_version_1_constants(values: dict[str, Any]) -> dict[str, Any]:
    """Replaces null constants in saved settings with the values that were in effect."""
    constants = VERSION_1_CONSTANTS.get(values.get("lr_method", ""), {})
    return values | {name: value for name, value in constants.items() if values.get(name) is None}


def drop_other_optimizer_settings(layer: dict[str, Any], lr_method: str | None) -> dict[str, Any]:
    """Removes the learning rates and constants of a layer that selected an optimizer other than `lr_method`."""
    if lr_method is None or layer.get("lr_method", lr_method) == lr_method:
        return layer
    return {name: value for name, value in layer.items() if name not in OPTIMIZER_SPECIFIC}
