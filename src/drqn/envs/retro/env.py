"""A single Retro environment: action mapping, frame skipping, reward shaping and preprocessing."""

import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from drqn.envs.base import EnvOutput
from drqn.envs.options import EnvOptions
from drqn.envs.retro import catalog as retro_catalog
from drqn.envs.retro import files as retro_files

RING_BONUS = 0.1


class Emulator:
    """Steps a stable-retro emulator by single frames, bypassing `RetroEnv.step`, which copies every screen."""

    def __init__(self, options: EnvOptions) -> None:
        retro = retro_catalog.import_retro()
        self._integration = retro_catalog.find_integration(options)
        self.game = self._integration.name
        self._env = retro.RetroEnv(
            retro_catalog.RELATIVE_GAME_NAME,
            retro.State.NONE,
            options.retro_scenario,
            inttype=self._integration,
            render_mode=None,
        )
        self._env.initial_state = self._env.em.get_state()  # Without a state, episodes start at power-on.
        self.buttons: list[str | None] = self._env.buttons
        self.frame_rate: int = round(self._env.em.get_screen_rate())  # 50 for PAL games.
        # With no filter in the scenario, stable-retro's default would block a START in --retro_actions.
        self._has_action_filter = (
            retro_catalog.read_action_filter(self._integration, options.retro_scenario) is not None
        )

    def reset(self, state: str | None) -> None:
        """`state` is a name or an absolute path."""
        self._button_history: list[np.ndarray] = []
        if state:
            if Path(state).is_absolute():
                self._env.initial_state = retro_files.read_state(Path(state))
            else:
                self._env.load_state(state, self._integration)
            if not self._env.em.set_state(self._env.initial_state):  # `reset` ignores this failure.
                raise ValueError(f"the emulator cannot load {state.removesuffix('.state')}.state")
        self._env.reset()

    def step_frame(self, button_mask: np.ndarray) -> tuple[float, bool]:
        """Emulates one frame with `button_mask` pressed. Returns its reward and whether the episode terminated."""
        if self._has_action_filter:
            (button_mask,) = self._env.action_to_array(button_mask)
        self._button_history.append(button_mask)
        self._env.em.set_button_mask(button_mask, 0)
        self._env.em.step()
        self._env.data.update_ram()
        return self._env.data.current_reward(), self._env.data.is_done()

    def pop_movie(self) -> bytes:
        """Returns the frames since the reset as a .bk2 file. A second call in one episode returns no bytes."""
        button_history, self._button_history = self._button_history, []
        if not button_history:
            return b""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "movie.bk2")
            movie = retro_catalog.import_retro().Movie(str(path), True, 1)
            movie.configure(Path(self._integration.paths[-1]).name, self._env.em)
            movie.set_state(self._env.initial_state)
            movie.step()  # `reset` emulates one frame without buttons.
            for button_mask in button_history:
                for button_index, is_pressed in enumerate(button_mask):
                    movie.set_key(button_index, bool(is_pressed), 0)
                movie.step()
            movie.close()
            return path.read_bytes()

    def get_variables(self) -> dict[str, Any]:
        return self._env.data.lookup_all()

    def get_screen(self) -> np.ndarray:
        return self._env.get_screen(apply_rotation=True)


class SingleRetroEnv:
    """Applies no-op starts, frame skipping, sticky actions and reward shaping to an `Emulator`."""

    def __init__(self, emulator: Emulator, options: EnvOptions, rng: np.random.Generator) -> None:
        self._emulator = emulator
        self._options = options
        self._rng = rng
        self._button_masks = [
            np.array([button in action.split("+") for button in emulator.buttons], np.uint8)
            for action in options.retro_actions or ()
        ]
        self._noop_mask = np.zeros(len(emulator.buttons), np.uint8)
        self._ring_bonus = RING_BONUS if retro_catalog.is_sonic(emulator.game) else 0.0

    def reset(self, state: str | None = None) -> EnvOutput:
        self._emulator.reset(state)
        for _ in range(self._rng.integers(self._options.random_start + 1) * self._options.frame_skip):
            _, game_over = self._emulator.step_frame(self._noop_mask)
            if game_over:
                self._emulator.reset(state)
                break
        variables = self._emulator.get_variables()
        self._current_mask = self._noop_mask
        self._ring_count = variables.get("rings", 0)
        self._progress = self._best_progress = 0.0
        return EnvOutput(self._resize_frame(self._get_grayscale_frame()), 0.0, 0.0, variables.get("lives", 0), False)

    def step(self, action: int) -> EnvOutput:
        options = self._options
        score, previous_frame = 0.0, None
        for remaining_frames in reversed(range(options.frame_skip)):
            if self._rng.random() >= (options.sticky_actions or 0):
                self._current_mask = self._button_masks[action]
            frame_reward, game_over = self._emulator.step_frame(self._current_mask)
            score += frame_reward
            if game_over:
                break
            if remaining_frames == 1 and options.max_pool:
                previous_frame = self._get_grayscale_frame()
        frame = self._get_grayscale_frame()
        if previous_frame is not None and previous_frame.shape == frame.shape:  # Some games switch resolution.
            frame = np.maximum(frame, previous_frame)
        variables = self._emulator.get_variables()
        reward = self._compute_reward(score, variables.get("rings", 0))
        return EnvOutput(self._resize_frame(frame), reward, score, variables.get("lives", 0), game_over)

    def _compute_reward(self, score: float, ring_count: int) -> float:
        bonus = self._ring_bonus * max(0, ring_count - self._ring_count)
        self._ring_count = ring_count
        if not self._options.retro_best_progress:
            return score + bonus
        self._progress += score
        improvement = max(0.0, self._progress - self._best_progress)
        self._best_progress += improvement
        return improvement + bonus

    def _get_grayscale_frame(self) -> np.ndarray:
        return cv2.cvtColor(self._emulator.get_screen(), cv2.COLOR_RGB2GRAY)

    def _resize_frame(self, frame: np.ndarray) -> np.ndarray:
        size = (self._options.screen_width, self._options.screen_height)
        return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
