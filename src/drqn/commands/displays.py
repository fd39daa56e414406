"""Shows a job's first environment in a window, a video, both or neither."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, cast

import cv2
import numpy as np

from drqn.agents.actors import Actor
from drqn.agents.saliency import OcclusionSaliency
from drqn.config import Config
from drqn.envs.base import VectorEnv
from drqn.envs.previews import create_previews
from drqn.errors import BadInput
from drqn.rendering.heatmap import HeatmapOverlay
from drqn.rendering.movie import MOVIE_SUFFIX, MovieWriter
from drqn.rendering.panel import add_panel
from drqn.rendering.video import VideoWriter
from drqn.rendering.window import Window
from drqn.runtime import machine

if TYPE_CHECKING:
    from drqn.agents.network_actors import NetworkActor
    from drqn.envs.retro.wrapper import RetroWrapper


class Displays:
    def __init__(self, config: Config) -> None:
        self._config = config
        is_movie = Path(config.video or "").suffix.lower() == MOVIE_SUFFIX
        if is_movie and config.gym != "retro":
            raise BadInput(f"--video={config.video} needs --gym=retro. For other environments, use .mp4 or .gif.")
        self._movie = MovieWriter(Path(config.video)) if config.video and is_movie else None
        self._video = VideoWriter(Path(config.video)) if config.video and not is_movie else None
        self._window = None
        if config.render or config.policy == "keyboard":
            self._window = Window(config.env_name)
        elif config.render is None and not (config.train or config.video or config.output) and machine.has_display():
            with contextlib.suppress(BadInput):  # DISPLAY may be stale.
                self._window = Window(config.env_name)
        self.is_active = bool(self._video or self._window or self._movie)
        for flag in ("panel", "saliency"):
            if getattr(config, flag) and not (self._video or self._window):
                raise BadInput(f"--{flag} needs a window or --video=FILE.mp4.")
        self._saliency, self._heatmap = OcclusionSaliency(), HeatmapOverlay()
        self._observation_preview = np.zeros((1, 1, 3), np.uint8)
        self._panel_arguments: tuple[np.ndarray, np.ndarray, tuple[str, ...], int, str] | None = None

    @property
    def pressed_keys(self) -> set[str]:
        return self._window.pressed_keys if self._window else set()

    def show(self, envs: VectorEnv, actor: Actor | None) -> bool:
        """Without an actor, the panel keeps its last values. Returns True once the window has been closed."""
        if self._movie:
            self._movie.observe(cast("RetroWrapper", envs))
        if not (self._video or self._window):
            return False
        frame = envs.render_frame()
        if envs.is_emulator:  # Consoles have non-square pixels, for a 4:3 display.
            frame = cv2.resize(frame, (len(frame) * 8 // 3, len(frame) * 2), interpolation=cv2.INTER_NEAREST)
        if self._config.saliency:
            frame = self._add_saliency(frame, envs, actor)
        if self._config.panel and actor:
            spec, selector = envs.spec, actor.selector
            stack = np.zeros((1, 0, 0), np.uint8)
            if spec.has_frames:
                stack = create_previews(spec, actor.stacked_observation["frame"][0])
            values = selector.compute_display_values(actor.compute_values())[0]
            action = -1 if spec.is_continuous else int(actor.previous_action[0])
            self._panel_arguments = stack, values, spec.action_names, action, selector.display_title
        if self._panel_arguments:
            frame = add_panel(frame, *self._panel_arguments)
        if self._video:
            self._video.show(frame, envs.steps_per_second)
        if self._window:
            self._window.show(frame, 0 if self._config.train else envs.steps_per_second)
        return bool(self._window and not self._window.is_open)

    def _add_saliency(self, frame: np.ndarray, envs: VectorEnv, actor: Actor | None) -> np.ndarray:
        """Only an emulator's observation is known to cover the rendered frame. Any other is drawn beside it."""
        spec = envs.spec
        if actor:
            self._heatmap.update_map(self._saliency.compute_map(cast("NetworkActor", actor)))
            (self._observation_preview,) = create_previews(spec, actor.stacked_observation["frame"][0, -1:])
        if envs.is_emulator:
            return self._heatmap.draw_over(frame)
        height, width = spec.frame_shape
        size = (max(1, len(frame) * width // height), len(frame))
        preview = cv2.resize(self._observation_preview, size, interpolation=cv2.INTER_NEAREST)
        return np.hstack([frame, self._heatmap.draw_over(preview, is_smooth=not spec.is_grid)])

    def close(self) -> None:
        for display in (self._window, self._video, self._movie):  # Closing the video can raise.
            if display:
                display.close()
