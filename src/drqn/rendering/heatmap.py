"""Overlays a sequence of saliency maps on RGB frames."""

import cv2
import numpy as np

COLOR = np.array([0, 255, 255], np.float32)
MAX_OPACITY = 0.75
PEAK_DECAY = 0.8  # Per frame.


class HeatmapOverlay:
    """The opacity is relative to the recent maximum, so that a map with only small values stays faint."""

    def __init__(self) -> None:
        self._peak = 0.0
        self._opacity = np.zeros((1, 1), np.float32)

    def update_map(self, saliency: np.ndarray) -> None:
        self._peak = max(float(saliency.max()), PEAK_DECAY * self._peak)
        self._opacity = (MAX_OPACITY * saliency / (self._peak or 1)).astype(np.float32)

    def draw_over(self, frame: np.ndarray, is_smooth: bool = True) -> np.ndarray:
        """Returns a copy of `frame`, uint8 [height, width, 3], with the latest map stretched over it."""
        interpolation = cv2.INTER_CUBIC if is_smooth else cv2.INTER_NEAREST
        opacity = cv2.resize(self._opacity, frame.shape[1::-1], interpolation=interpolation).clip(0, 1)[..., None]
        return np.rint(frame + opacity * (COLOR - frame)).astype(np.uint8)
