"""Converts the keywords of a Python call to settings, which hold only names and digests of code."""

import contextlib
from collections.abc import Iterator
from typing import Any

from drqn import registry
from drqn.config.loading import Values, normalize_name, parse_values
from drqn.config.settings import SETTINGS


@contextlib.contextmanager
def parse_keywords(keywords: dict[str, Any], keras_encoder: Any = None) -> Iterator[Values]:
    """Functions and classes in `keywords` stay registered under their names until the context exits."""
    with contextlib.ExitStack() as stack:
        internal_values: Values = {}
        keywords = drop_internal_settings(keywords)
        if callable(env_factory := keywords.get("env_name")):
            from drqn.digests import compute_digest
            from drqn.envs.gymnasium_names import register_factory

            internal_values["env_digest"] = compute_digest(env_factory)
            keywords["env_name"] = stack.enter_context(register_factory(env_factory))
        if callable(eval_env_factory := keywords.get("eval_env_name")):
            from drqn.envs.gymnasium_names import register_factory

            keywords["eval_env_name"] = stack.enter_context(register_factory(eval_env_factory, "eval_"))
        if keras_encoder is not None:
            from drqn.digests import compute_encoder_digest

            internal_values |= {"own_torso": True, "encoder_digest": compute_encoder_digest(keras_encoder)}
        for kind in {*registry.COMPONENTS, "env_wrappers"} & keywords.keys():
            if callable(value := keywords[kind]):
                keywords[kind] = stack.enter_context(_register_component(value))
            elif isinstance(value, list | tuple):
                keywords[kind] = [
                    stack.enter_context(_register_component(item)) if callable(item) else item for item in value
                ]
        yield parse_values(keywords) | internal_values


def drop_internal_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Users cannot set internal settings, but a run's settings.json contains them and may be passed as keywords."""
    internal_names = {name for name, setting in SETTINGS.items() if setting.is_internal}
    return {name: value for name, value in keywords.items() if normalize_name(name) not in internal_names}


def _register_component(factory: Any) -> contextlib.AbstractContextManager[str]:
    """A lambda or a partial has no name that identifies it, so its digest is appended."""
    from drqn.digests import compute_digest

    is_named = getattr(factory, "__name__", "<lambda>") != "<lambda>"
    return registry.register_factory(factory, "" if is_named else f"-{compute_digest(factory)}")
