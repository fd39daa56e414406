"""Normalizes saved settings, so that equivalent runs compare equal. The only module here that uses `Config`."""

import json
from typing import Any

from drqn.config import Config
from drqn.config.applicability import Context, find_unused_settings
from drqn.config.declaration import Scope
from drqn.envs.factory import get_settings_kind


def normalize_settings(saved_settings: dict[str, Any]) -> dict[str, Any]:
    """Fills in defaults, and removes the settings that the run's agent, network type or env type does not use."""
    # A run that predates a setting behaved like its default. The JSON round trip converts tuples to lists.
    defaults = json.loads(json.dumps(Config().values(Scope.LOCAL) | Config().get_model_settings()))
    settings = defaults | saved_settings
    # A resumed run saves the default capacity explicitly.
    settings["mem_size"] = settings["mem_size"] or Config(gym=settings["gym"]).replay_capacity
    unused_names = _list_unused_settings(saved_settings)
    return {name: value for name, value in settings.items() if name not in unused_names}


def _list_unused_settings(saved_settings: dict[str, Any]) -> list[str]:
    """Format version 1 saved a value for every setting, whether or not the run used it."""
    names = ("agent", "network_type", "gym", "legacy_observations")
    config = Config(**{name: saved_settings[name] for name in names if name in saved_settings})
    context = Context(config, get_settings_kind(config.gym, saved_settings["env_name"], config.legacy_observations))
    return [name for name, requirement in find_unused_settings(context).items() if requirement.is_structural]
