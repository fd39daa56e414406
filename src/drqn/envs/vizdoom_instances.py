"""Applies to every ViZDoom environment, including one that the user's own code creates."""

import re
from typing import Any

import gymnasium

# A saved file's env_kwargs must not start a program, open a network game or overwrite a file.
FORBIDDEN_OPTIONS = ("vizdoom_path", "game_args", "doom_config_path")


def is_doom_env(env: gymnasium.Env) -> bool:
    return any(base.__module__.startswith("vizdoom.") for base in type(env.unwrapped).__mro__)


def validate_game(game: Any) -> None:
    for name in FORBIDDEN_OPTIONS:
        if getattr(game, f"get_{name}")():
            raise ValueError(f"{name} is not supported: ViZDoom runs its own program in single-player mode")
    if not re.fullmatch(r"\w+", game.get_doom_map()):
        raise ValueError(f"doom_map must be a name such as map01, not {game.get_doom_map()!r:.80}")


class TimeoutAsTruncation(gymnasium.Wrapper):
    """At its timeout ViZDoom also sets `terminated`, and returns zeros, from which no value can be bootstrapped.

    The previous observation replaces them.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._observation, info = super().reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if not (terminated and truncated):
            self._observation = observation
        return self._observation, reward, terminated and not truncated, truncated, info
