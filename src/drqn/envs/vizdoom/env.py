"""Configures a single ViZDoom environment, in a worker process."""

import contextlib
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from drqn.errors import BadInput
from drqn.runtime.streams import STDERR, redirect_descriptor

DEFAULT_KWARGS = {"screen_resolution": "RES_160X120"}  # The smallest.
# The maps of the complete games otherwise have 2 ** 19 actions, and need OpenAL for their audio buffer.
FULL_GAME_KWARGS = {"max_buttons_pressed": 1, "audio_buffer_enabled": False, "automap_buffer_enabled": False}


def make_doom_env(make_env: Callable[..., Any], env_id: str, frame_skip: int, /, **kwargs: Any) -> gymnasium.Env:
    """`make_env` takes the keyword arguments of ViZDoom's environment."""
    if "frame_skip" in kwargs:
        raise ValueError("pass --frame_skip instead of frame_skip in --env_kwargs")
    kwargs = DEFAULT_KWARGS | (FULL_GAME_KWARGS if re.search(r"-S\d-v", env_id) else {}) | kwargs
    if (config_path := Path(kwargs.get("scenario_config_file", ""))).is_file():
        kwargs["scenario_config_file"] = str(config_path.resolve())  # ViZDoom searches its own directory.
    with tempfile.TemporaryFile() as log:  # ViZDoom ignores an invalid option, with a warning from native code.
        with redirect_descriptor(STDERR, log.fileno()):
            env = make_env(frame_skip=frame_skip, **kwargs)
        log.seek(0)
        if warning := re.search(r"(Unsupported .*?) in lines? #", log.read().decode(errors="replace")):
            raise ValueError(f"{warning[1]}. Check --env_kwargs")
    doom_env = env.unwrapped
    doom_env.metadata = doom_env.metadata | {"render_fps": doom_env.game.get_ticrate() / frame_skip}
    doom_env.get_action_meanings = lambda: _list_action_names(doom_env)
    return PrivateDirectory(env)


def _list_action_names(doom_env: Any) -> list[str]:
    """Empty unless the action space is Discrete."""
    buttons = np.array([button.name for button in doom_env.game.get_available_buttons()])
    return ["+".join(buttons[mask.astype(bool)]) or "NOOP" for mask in getattr(doom_env, "button_map", ())]


class PrivateDirectory(gymnasium.Wrapper):
    """Starts the game's process in a temporary directory, since it writes _vizdoom/ and _vizdoom.ini there."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._directory = tempfile.TemporaryDirectory(prefix="drqn-vizdoom-", ignore_cleanup_errors=True)
        game = env.get_wrapper_attr("game")
        for name in ("doom_game_path", "doom_scenario_path"):
            if (path := Path(getattr(game, f"get_{name}")())).is_file():
                getattr(game, f"set_{name}")(str(path.resolve()))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        import vizdoom

        try:
            with contextlib.chdir(self._directory.name):
                return super().reset(seed=seed, options=options)
        except vizdoom.FileDoesNotExistException as error:
            raise BadInput(f"{error} Pass its path as doom_game_path or doom_scenario_path in --env_kwargs.") from None
        except vizdoom.ViZDoomNoOpenALSoundException:
            raise BadInput(
                """The audio buffer needs OpenAL. Install it, or pass --env_kwargs='{"audio_buffer_enabled": false}'."""
            ) from None

    def close(self) -> None:
        with self._directory:
            super().close()
