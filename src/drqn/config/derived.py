"""Saved files store derived values, which become stale when a setting that they derive from changes."""

from typing import Any

from drqn.config.settings import Config

# Each derived setting, with the Config property that computes it and the settings that it depends on.
DERIVED_SETTINGS = {
    "value_limit": (
        "effective_value_limit",
        ("gamma", "gamma_schedule", "reward_clip", "normalize_rewards", "normalized_return"),
    ),
    "dense_layers": ("dense_sizes", ("network_type",)),
    "mem_size": ("replay_capacity", ("gym",)),
}


def drop_stale_values(saved: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Drops the derived values whose inputs `overrides` changes. A value that the user set explicitly is kept."""
    saved_config, stale_names = Config(**saved), set()
    for name, (property_name, inputs) in DERIVED_SETTINGS.items():
        has_new_input = any(overrides.get(key) not in (None, getattr(saved_config, key)) for key in inputs)
        other_values = {key: value for key, value in saved.items() if key != name}
        if has_new_input and saved.get(name) == getattr(Config(**other_values), property_name):
            stale_names.add(name)
    return {name: value for name, value in saved.items() if name not in stale_names}
