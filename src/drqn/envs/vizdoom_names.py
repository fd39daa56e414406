"""Recognizes and registers ViZDoom's Gymnasium ids."""

import importlib
import importlib.util
import re

MISSING_PACKAGE_MESSAGE = (
    'ViZDoom requires the drqn[vizdoom] extra. Install it from the checkout: pip install ".[vizdoom]"'
)


def is_vizdoom(env_name: str) -> bool:
    return bool(re.fullmatch(r"(?i)(vizdoom[\w.]*:)?vizdoom[\w-]*", env_name))


def is_installed() -> bool:
    return bool(importlib.util.find_spec("vizdoom"))


def register_envs() -> None:
    if is_installed():
        importlib.import_module("vizdoom.gymnasium_wrapper")
