"""The settings that replace a constant with a piecewise linear schedule."""

from typing import Any

# Each schedule, and the settings that it replaces. The first replaced setting defines the range of its values.
REPLACED_SETTINGS = {
    "learning_rate_schedule": ("learning_rate", "learning_rate_minimum", "lr_decay", "lr_decay_start", "lr_decay_freq"),
    "epsilon_schedule": ("epsilon_end", "epsilon_start", "epsilon_decay_episodes"),
    "gamma_schedule": ("gamma",),
    "n_step_schedule": ("n_step",),
    "action_gap_schedule": ("action_gap",),
}


def drop_overridden_schedules(layer: dict[str, Any], higher_layer: dict[str, Any]) -> dict[str, Any]:
    """Removes a layer's schedule if a layer of higher precedence sets the constant that it would replace."""
    overridden = [name for name, replaced in REPLACED_SETTINGS.items() if higher_layer.keys() & set(replaced)]
    return {name: value for name, value in layer.items() if name not in overridden}
