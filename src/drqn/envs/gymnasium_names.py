"""Resolves a Gymnasium id, a `module:id` or an env factory to an entry of Gymnasium's registry."""

import contextlib
import functools
import importlib.metadata
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from drqn.digests import compute_digest
from drqn.envs import vizdoom_names
from drqn.errors import BadInput, suggest_match
from drqn.registry import add_working_directory_to_path

FACTORY_NAMESPACE = "function/"  # The id namespace of env factories.

gymnasium.register("drqn/TMaze-v0", "drqn.envs.tmaze:TMaze")


def requires_code(env_name: str) -> bool:
    """Whether `env_name` imports a module or calls a factory, which a saved file must not request."""
    if env_name.lower().startswith("ale_py:"):  # One more spelling of an Atari game.
        return False
    return bool(re.fullmatch(r"[\w.]{2,}:.+", env_name)) or env_name.startswith(FACTORY_NAMESPACE)


def list_registered_ids() -> list[str]:
    """Returns Gymnasium's ids, excluding those of ale-py, which `GymWrapper` handles."""
    return [name for name, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)]


def find_env_id(env_name: str) -> str | None:
    """Returns the registered id that matches `env_name` case-insensitively. The version defaults to the latest."""
    requested_id = env_name
    if requires_code(env_name) and ":" in env_name:
        module, _, requested_id = env_name.partition(":")
        _import_module(module)
    if vizdoom_names.is_vizdoom(env_name):
        vizdoom_names.register_envs()
    matches = [name for name in list_registered_ids() if re.fullmatch(rf"(?i){re.escape(requested_id)}(-v\d+)?", name)]
    if not matches and requires_code(env_name):
        hint = suggest_match(requested_id, list_registered_ids())
        raise BadInput(f"No Gymnasium environment {requested_id!r:.80} is registered. Check --env_name.{hint}")
    return max(matches, key=lambda name: gymnasium.spec(name).version or 0, default=None)


def compute_registration_digest(env_name: str) -> str | None:
    """Hashes the registry entry of `env_name`, which a script can replace or supersede with a later version."""
    if not (env_id := find_env_id(env_name)):
        return None
    spec = gymnasium.spec(env_id)
    return compute_digest((spec.id, spec.entry_point, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers))


@contextlib.contextmanager
def register_factory(factory: Callable[..., Any], prefix: str = "") -> Iterator[str]:
    """Registers `factory` for the duration of the context, and yields its id."""
    # Saved settings contain this id, including the fallback name.
    name = FACTORY_NAMESPACE + prefix + re.sub(r"\W", "", getattr(factory, "__name__", "task"), flags=re.ASCII)
    # `factory` need not accept `render_mode`, which is passed for a window or a video.
    gymnasium.register(name, lambda **kwargs: factory(**_drop_unsupported_render_mode(factory, kwargs)))
    try:
        yield name
    finally:
        del gymnasium.registry[name]


def _drop_unsupported_render_mode(factory: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    is_supported = "render_mode" in inspect.signature(factory).parameters
    return {name: value for name, value in kwargs.items() if name != "render_mode" or is_supported}


def get_registration(env_name: str) -> Any:
    """Returns the registry entry for `add_registration` in a worker. None for `module:id`, which registers itself."""
    name = None if ":" in env_name else find_env_id(env_name)
    return gymnasium.spec(name) if name else None


def add_registration(registration: Any) -> None:
    if registration:
        gymnasium.registry[registration.id] = registration


def _import_module(module: str) -> None:
    add_working_directory_to_path()
    try:
        importlib.import_module(module)
        _register_plugin_envs(module.partition(".")[0])
    except (Exception, SystemExit) as error:  # A custom module can raise any exception, or call sys.exit.
        raise BadInput(
            f"Cannot import module {module} of --env_name: {type(error).__name__}: {error}. "
            "Install it, or run from the directory that contains it."
        ) from error


@functools.cache
def _register_plugin_envs(package: str) -> None:
    """Some packages, such as MinAtar, register their ids only in an entry point, which Gymnasium 1 no longer calls."""
    for entry_point in importlib.metadata.entry_points(group="gymnasium.envs"):
        if entry_point.attr and entry_point.module.partition(".")[0] == package:
            with warnings.catch_warnings(action="ignore"):  # The import may have registered the same ids.
                entry_point.load()()
