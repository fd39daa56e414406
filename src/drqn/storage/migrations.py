"""Converts model and checkpoint headers of format version 1 to the current version.

Every value here is frozen: it describes stored files, so it must not change with `Config` or the replay buffer.
"""

import json
from importlib import resources
from typing import Any

from drqn.config.optimizer_settings import VERSION_1_CONSTANTS
from drqn.storage import files

Header = dict[str, Any]

VERSION_1_DEFAULTS = json.loads(resources.files(__package__).joinpath("format_1_defaults.json").read_bytes())
VERSION_1_ON_POLICY_AGENTS = ("a2c", "ppo", "trpo")


def migrate_model_header(header: Header) -> Header:
    """Returns `header` in the current format. Raises BadInput if its version is newer."""
    files.validate_version(header)
    if header["format_version"] == 1:
        header = header | {"format_version": 2, "settings": migrate_version_1_settings(header["settings"])}
    return header


def migrate_checkpoint_header(header: Header) -> Header:
    """Returns `header` in the current format. Raises BadInput if its version is newer."""
    migrated = migrate_model_header(header)
    if header["format_version"] == 1:
        columns = _list_version_1_columns(migrated["settings"], header["spec"])
        migrated["chunks"] = [[*chunk, columns] for chunk in header["chunks"]]
    return migrated


def migrate_version_1_settings(saved_settings: dict[str, Any]) -> dict[str, Any]:
    """Makes each missing or null setting explicit, so that no later default changes its meaning."""
    settings = VERSION_1_DEFAULTS | saved_settings
    null_values: dict[str, Any] = dict(VERSION_1_CONSTANTS.get(settings["lr_method"], {}))
    null_values["dense_layers"] = [] if settings["network_type"] == "drqn" else [512]
    if settings["agent"] not in VERSION_1_ON_POLICY_AGENTS:
        null_values["mem_size"] = 100_000 if settings["gym"] == "retro" else 800_000
    settings |= {name: value for name, value in null_values.items() if settings[name] is None}
    settings["value_mean_transformed"] = bool(settings["value_bins"])
    return settings | {"auto_fire": True, "legacy_observations": True}


def _list_version_1_columns(settings: dict[str, Any], spec: dict[str, Any]) -> list[str]:
    """Returns the columns of a version 1 replay chunk, in stored order."""
    is_recurrent, is_on_policy = settings["network_type"] == "drqn", settings["agent"] in VERSION_1_ON_POLICY_AGENTS
    is_stored = {
        "action": True,
        "behaviour": is_on_policy,
        "discount": True,
        "first": True,
        "frame": all(spec["frame_shape"]),
        "previous_action": is_recurrent,
        "reward": True,
        "state": settings["stored_state"] or (is_on_policy and is_recurrent),
        "vector": spec["vector_size"] > 0,
    }
    return [name for name, stored in is_stored.items() if stored]
