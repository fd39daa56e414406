"""Displays RGB frames in a pygame window, and tracks the pressed keys."""

import os
from typing import Any

import numpy as np

from drqn.errors import BadInput
from drqn.runtime.machine import has_display
from drqn.runtime.streams import suppress_output

WINDOW_HEIGHT = 630
NO_DISPLAY_MESSAGE = (
    "Cannot open a window: no display is available. Run without a window; in play, use --video=FILE.mp4."
)


class Window:
    """A resizable window that is created by the first call to `show`."""

    def __init__(self, title: str) -> None:
        if not has_display():
            raise BadInput(NO_DISPLAY_MESSAGE)
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        with suppress_output():
            import pygame

            try:
                pygame.display.init()
                # With a stale DISPLAY, SDL falls back to a headless driver.
                if pygame.display.get_driver() in {"offscreen", "dummy"} - {os.environ.get("SDL_VIDEODRIVER")}:
                    raise pygame.error
            except pygame.error:
                raise BadInput(NO_DISPLAY_MESSAGE) from None
        pygame.display.set_caption(title)
        self.is_open = True
        self.pressed_keys: set[str] = set()  # Includes keys pressed and released since the previous frame.
        self._down_keys: set[str] = set()
        self._pygame = pygame
        self._clock = pygame.time.Clock()
        self._screen: Any = None

    def show(self, frame: np.ndarray, frame_rate: float) -> None:
        """Displays `frame`, and sleeps to limit the rate to `frame_rate`. A `frame_rate` of 0 is unlimited."""
        if not self.is_open:
            return
        pygame = self._pygame
        if self._screen is None:
            size = (WINDOW_HEIGHT * frame.shape[1] // len(frame), WINDOW_HEIGHT)
            self._screen = pygame.display.set_mode(size, pygame.RESIZABLE)
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        self._screen.blit(pygame.transform.smoothscale(surface, self._screen.get_size()), (0, 0))
        pygame.display.flip()
        self._clock.tick(frame_rate)
        self._process_events()

    def _process_events(self) -> None:
        pygame, newly_pressed_keys = self._pygame, set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                self.close()
                return
            if event.type == pygame.KEYDOWN:
                newly_pressed_keys.add(pygame.key.name(event.key))
                self._down_keys.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._down_keys.discard(pygame.key.name(event.key))
        self.pressed_keys = self._down_keys | newly_pressed_keys

    def close(self) -> None:
        self.is_open = False
        self._pygame.display.quit()
