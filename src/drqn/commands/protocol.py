"""The record of the settings under which play measured its scores."""

import dataclasses
import json
from typing import Any

from drqn.commands.resolve import create_context
from drqn.config import Config
from drqn.config.applicability import find_unused_settings
from drqn.envs.options import EnvOptions
from drqn.specs import EnvSpec

PLAY_SETTINGS = (
    *("policy", "constant_action", "episodes", "seed", "play_epsilon", "play_sampling", "auto_fire"),
    *("state_reset_freq", "mixed_precision"),
)
ENV_SETTINGS = tuple(field.name for field in dataclasses.fields(EnvOptions) if field.name != "threads")


def create_protocol_record(config: Config, spec: EnvSpec, env_count: int, auto_fire: bool) -> dict[str, Any]:
    """The JSON value of each setting that applies and affects the scores. As keywords of play, they repeat the scores.

    `env_count` and `auto_fire` are the values in effect, which can differ from those in `config`.
    """
    unused = find_unused_settings(create_context(config, spec))
    values = vars(config) | {"auto_fire": auto_fire}
    record = {name: values[name] for name in (*ENV_SETTINGS, *PLAY_SETTINGS) if name not in unused}
    return json.loads(json.dumps(record | {"num_envs": env_count}))  # Converts tuples to lists.
