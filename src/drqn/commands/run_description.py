"""Describes a run for its own records, TensorBoard's HParams tab and experiment trackers."""

import platform
import sys
from collections.abc import Mapping
from typing import Any

from drqn.commands.resolve import create_context
from drqn.config import Config
from drqn.config.applicability import find_unused_settings
from drqn.config.loading import PUBLIC_SETTINGS
from drqn.config.settings import SETTINGS
from drqn.runtime.console import format_flag
from drqn.specs import EnvSpec

RECORDED_MODULES = ("drqn", "tensorflow", "keras", "numpy", "gymnasium", "ale_py")


def format_command(overrides: Mapping[str, Any]) -> str:
    """The command line that is equivalent to these flags or keywords."""
    flags = [
        format_flag(name, SETTINGS[name].format_value(value))
        for name, value in overrides.items()
        if name in PUBLIC_SETTINGS and name != "train" and value is not None
    ]
    return " ".join(["drqn", *flags])


def get_versions() -> dict[str, str]:
    """Of the modules that this process has imported."""
    versions = {name: str(sys.modules[name].__version__) for name in RECORDED_MODULES if name in sys.modules}
    return versions | {"python": platform.python_version()}


def get_applied_settings(config: Config, spec: EnvSpec, has_demonstrations: bool) -> dict[str, bool | float | str]:
    """The saved settings that have a value and apply to this run. Lists and objects are in flag syntax."""
    unused = find_unused_settings(create_context(config, spec, has_demonstrations))
    return {
        name: value if isinstance(value, int | float) else escape_text(SETTINGS[name].format_value(value))
        for name, value in config.get_model_settings().items()
        if name in PUBLIC_SETTINGS and name not in unused and value is not None
    }


def escape_text(text: str) -> str:
    """Escapes the bytes of an argument or path that are not UTF-8, which protocol buffers reject."""
    return text.encode(errors="backslashreplace").decode()
