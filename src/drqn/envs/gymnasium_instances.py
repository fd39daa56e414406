"""Creates, wraps and closes single Gymnasium environments."""

import copy
import dataclasses
import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium

from drqn import registry
from drqn.envs import gymnasium_names
from drqn.envs.options import EnvOptions
from drqn.envs.vizdoom_instances import TimeoutAsTruncation, is_doom_env, validate_game
from drqn.errors import BadInput
from drqn.runtime.console import print_message_once

ENV_ERRORS = (Exception, SystemExit)  # A custom env can raise any exception, or call sys.exit.

# All open unwrapped envs, by id(), to detect a factory that returns one instance twice.
_open_envs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    """It holds the registration and the wrappers themselves, so that it also works in another process."""

    env_name: str
    env_id: str
    make_env: Callable[..., Any]
    env_kwargs: dict[str, Any]
    wrappers: list[tuple[str, Callable[..., Any]]]  # Each with its name.

    def create_env(self, render_frames: bool) -> Any:
        env_name, env = self.env_name, None

        def make_env(**defaults: Any) -> Any:
            return self.make_env(**defaults | copy.deepcopy(self.env_kwargs))  # An env may modify its arguments.

        try:
            with warnings.catch_warnings(action="ignore"):
                env = make_env()
                if render_frames and not env.render_mode and "rgb_array" in env.metadata.get("render_modes", ()):
                    close_env(env, env_name)
                    env = make_env(render_mode="rgb_array")
            if is_doom_env(env):
                if self.env_kwargs:
                    validate_game(env.unwrapped.game)
                env = TimeoutAsTruncation(env)
            for name, wrapper in self.wrappers:
                if not isinstance(wrapped_env := wrapper(env), gymnasium.Env):
                    raise TypeError(f"--env_wrappers={name} must return an environment, not {wrapped_env!r:.80}")
                env = wrapped_env
            env.observation_space, env.action_space  # noqa: B018 - raises if either space is undefined.
        except ENV_ERRORS as error:
            if env is not None:
                close_env(env, env_name)
            raise BadInput(f"Cannot create --env_name={env_name}: {type(error).__name__}: {error}") from error
        if id(env.unwrapped) in _open_envs:
            raise BadInput(
                f"--env_name={env_name} returned the same environment twice. Create a new instance per call."
            )
        _open_envs[id(env.unwrapped)] = env.unwrapped
        return env


def create_env_factory(options: EnvOptions) -> EnvFactory:
    env_id = gymnasium_names.find_env_id(options.env_name) or options.env_name
    make_env = functools.partial(gymnasium.make, gymnasium.registry.get(env_id, env_id), disable_env_checker=True)
    wrappers = [(name, registry.load_factory("env_wrappers", name)) for name in options.env_wrappers]
    return EnvFactory(options.env_name, env_id, make_env, dict(options.env_kwargs), wrappers)


def close_env(env: Any, env_name: str) -> None:
    """An error is only reported, since the results of the command are complete."""
    _open_envs.pop(id(env.unwrapped), None)
    try:
        env.close()
    except ENV_ERRORS as error:
        print_message_once(f"{env_name} raised {type(error).__name__} in close, which is ignored: {error}")
