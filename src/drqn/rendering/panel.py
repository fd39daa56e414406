"""Draws a panel with the agent's frame stack and per-action values next to the rendered frame."""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np

Color = tuple[int, int, int]

# In pixels.
MIN_CANVAS_HEIGHT, MAX_CANVAS_HEIGHT = 480, 540
MARGIN, GAP, HEADING_HEIGHT = 14, 6, 24
NAME_WIDTH, BAR_WIDTH, VALUE_WIDTH = 134, 130, 90  # The sum fits four frames of 84 pixels.
COLUMN_WIDTH = NAME_WIDTH + BAR_WIDTH + VALUE_WIDTH
MAX_ROW_HEIGHT, MAX_TILE_HEIGHT = 30, 120

MAX_FRAMES, MAX_ROWS, MAX_COLUMNS = 4, 18, 2
BACKGROUND_COLOR, BAR_BACKGROUND_COLOR, BAR_COLOR = (22, 25, 31), (40, 45, 54), (92, 132, 184)
TEXT_COLOR, HEADING_COLOR = (226, 230, 236), (150, 158, 170)
SELECTED_COLOR, SELECTED_ROW_COLOR = (255, 200, 64), (70, 58, 26)
FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45


def add_panel(
    rgb_frame: np.ndarray,
    frame_stack: np.ndarray,
    values: np.ndarray,
    action_names: Sequence[str],
    action: int,
    value_label: str,
) -> np.ndarray:
    """Returns the scaled `rgb_frame` with the panel. The height and width are even, and depend only on input shapes.

    `rgb_frame` is uint8 [height, width, 3]. `frame_stack` is uint8 [stack, height, width, 3], oldest first, or empty.
    `values` is [actions], with the heading `value_label`. The row of `action` is highlighted.
    """
    scaled_frame = _scale_frame(rgb_frame)
    column_count = min(math.ceil(len(values) / MAX_ROWS), MAX_COLUMNS)
    height = _round_up_to_even(max(MIN_CANVAS_HEIGHT, len(scaled_frame)))
    left = _round_up_to_even(scaled_frame.shape[1])
    canvas = np.zeros((height, left + MARGIN + column_count * (COLUMN_WIDTH + MARGIN), 3), np.uint8)
    cv2.rectangle(canvas, (left, 0), (canvas.shape[1], height), BACKGROUND_COLOR, cv2.FILLED)
    _draw_image(canvas, scaled_frame, 0, (height - len(scaled_frame)) // 2)

    left, top = left + MARGIN, GAP
    if frame_stack.size:
        top = _draw_frame_stack(canvas, frame_stack, left, top)
    _draw_values(canvas, np.asarray(values, float), action_names, action, value_label, left, top, column_count)
    return canvas


def _scale_frame(rgb_frame: np.ndarray) -> np.ndarray:
    """Upscales by an integer factor, which keeps pixels uniform, or downscales a frame that is too tall."""
    height, width = rgb_frame.shape[:2]
    if height > MAX_CANVAS_HEIGHT:
        size = (max(1, width * MIN_CANVAS_HEIGHT // height), MIN_CANVAS_HEIGHT)
        return cv2.resize(rgb_frame, size, interpolation=cv2.INTER_AREA)
    factor = max(1, min(MAX_CANVAS_HEIGHT // height, 2 * MAX_CANVAS_HEIGHT // width))
    return cv2.resize(rgb_frame, (factor * width, factor * height), interpolation=cv2.INTER_NEAREST)


def _draw_frame_stack(canvas: np.ndarray, frame_stack: np.ndarray, left: int, top: int) -> int:
    """Draws the newest frames of `frame_stack`, and returns the y coordinate below them."""
    frames = frame_stack[-MAX_FRAMES:]
    heading = "Agent sees" + (", newest on the right" if len(frames) > 1 else "")
    _draw_text(canvas, heading, left, top, HEADING_HEIGHT, HEADING_COLOR)
    frame_count, height, width = frames.shape[:3]
    factor = min(MAX_TILE_HEIGHT / height, ((COLUMN_WIDTH + GAP) // frame_count - GAP) / width)
    size = max(1, int(width * factor)), max(1, int(height * factor))
    for index, frame in enumerate(frames):
        # Nearest-neighbor downscaling could drop small sprites.
        tile = cv2.resize(frame, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_NEAREST)
        _draw_image(canvas, tile, left + index * (size[0] + GAP), top + HEADING_HEIGHT)
    return top + HEADING_HEIGHT + size[1] + GAP


def _draw_values(
    canvas: np.ndarray,
    values: np.ndarray,
    names: Sequence[str],
    action: int,
    value_label: str,
    left: int,
    top: int,
    column_count: int,
) -> None:
    visible_actions = np.arange(len(values))
    heading = f"{value_label}, bars from lowest to highest"
    if len(values) > column_count * MAX_ROWS:
        visible_actions = np.sort(np.lexsort((-values, visible_actions != action))[: column_count * MAX_ROWS])
        heading = f"{value_label}, the highest of {len(values)}"
    _draw_text(canvas, heading, left, top, HEADING_HEIGHT, HEADING_COLOR)
    top += HEADING_HEIGHT

    # Values are often nearly equal, so the bar scale and the number of decimals follow their range.
    finite_values = values[visible_actions][np.isfinite(values[visible_actions])]
    low, high = (finite_values.min(), finite_values.max()) if finite_values.size else (0.0, 0.0)
    decimals = min(max(3, 1 - math.floor(math.log10(high - low))), 6) if high > low else 3
    row_count = math.ceil(len(visible_actions) / column_count)
    row_height = min(MAX_ROW_HEIGHT, (len(canvas) - top - GAP) // row_count)
    for position, index in enumerate(visible_actions.tolist()):
        x, y = left + position // row_count * (COLUMN_WIDTH + MARGIN), top + position % row_count * row_height
        value, is_selected = values[index], index == action
        if is_selected:
            _fill_rectangle(canvas, x - GAP, y, COLUMN_WIDTH + 2 * GAP, row_height, SELECTED_ROW_COLOR)
        inset = row_height // 5
        _fill_rectangle(canvas, x + NAME_WIDTH, y + inset, BAR_WIDTH, row_height - 2 * inset, BAR_BACKGROUND_COLOR)
        if math.isfinite(value):
            fraction = (value - low) / (high - low) if high > low else 0.5
            length = 3 + round(fraction * (BAR_WIDTH - 3))
            bar_color = SELECTED_COLOR if is_selected else BAR_COLOR
            _fill_rectangle(canvas, x + NAME_WIDTH, y + inset, length, row_height - 2 * inset, bar_color)
        color = SELECTED_COLOR if is_selected else TEXT_COLOR
        _draw_text(canvas, _truncate_name(names[index]), x, y, row_height, color)
        value_text = f"{value:.{decimals}f}"
        if _measure_text_width(value_text) >= VALUE_WIDTH:
            value_text = f"{value:.6g}" if abs(value) < 1e6 else f"{value:.1e}"
        _draw_text(canvas, value_text, x + COLUMN_WIDTH - _measure_text_width(value_text), y, row_height, color)


@functools.lru_cache(maxsize=1024)
def _truncate_name(name: str) -> str:
    """Replaces the middle of `name` with ".." if it is wider than NAME_WIDTH."""
    text, end_length = name, min(len(name) // 2, 20)
    while end_length and _measure_text_width(text) > NAME_WIDTH - GAP:
        text, end_length = f"{name[:end_length]}..{name[-end_length:]}", end_length - 1
    return text


def _measure_text_width(text: str) -> int:
    return cv2.getTextSize(text, FONT, FONT_SCALE, 1)[0][0]


def _draw_text(canvas: np.ndarray, text: str, x: int, y: int, line_height: int, color: Color) -> None:
    cv2.putText(canvas, text, (x, y + line_height // 2 + 4), FONT, FONT_SCALE, color, 1, cv2.LINE_AA)


def _fill_rectangle(canvas: np.ndarray, x: int, y: int, width: int, height: int, color: Color) -> None:
    cv2.rectangle(canvas, (x, y), (x + width - 1, y + height - 1), color, cv2.FILLED)


def _draw_image(canvas: np.ndarray, image: np.ndarray, x: int, y: int) -> None:
    canvas[y : y + image.shape[0], x : x + image.shape[1]] = image


def _round_up_to_even(size: int) -> int:
    return size + size % 2
