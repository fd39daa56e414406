"""The panel with the frame stack and per-action values."""

import numpy as np
import pytest

from drqn.rendering import panel
from drqn.rendering.panel import add_panel

ATARI_FRAME = np.random.default_rng(0).integers(0, 256, (210, 160, 3), np.uint8)
EMPTY_FRAME_STACK = np.zeros((1, 0, 0), np.uint8)


def draw_panel(values, action=0, rgb_frame=ATARI_FRAME, frame_stack=EMPTY_FRAME_STACK):
    return add_panel(
        rgb_frame, frame_stack, np.array(values, np.float32), ["DOWNRIGHTFIRE"] * len(values), action, "Values"
    )


def measure_bars(image):
    """Returns (length, is_highlighted) for each bar, from top to bottom."""
    left = image.shape[1] - panel.MARGIN - panel.VALUE_WIDTH - panel.BAR_WIDTH
    area = image[panel.GAP + panel.HEADING_HEIGHT :, left : left + panel.BAR_WIDTH]
    unselected, selected = (
        (area == color).all(axis=-1).sum(axis=1) for color in (panel.BAR_COLOR, panel.SELECTED_COLOR)
    )
    tops = np.flatnonzero(np.diff(np.sign(unselected + selected), prepend=0) > 0)
    return [(unselected[top] + selected[top], selected[top] > 0) for top in tops]


@pytest.mark.parametrize("size", [(210, 160), (250, 160), (224, 320), (400, 600), (501, 333), (1080, 1920), (7, 7)])
@pytest.mark.parametrize(
    ("stack_shape", "action_count"), [((4, 84, 84), 18), ((1, 0, 0), 2), ((64, 10, 300), 19), ((1, 1, 1), 126)]
)
def test_output_size_is_even_and_independent_of_values(size, stack_shape, action_count):
    rgb_frame, frame_stack = np.zeros((*size, 3), np.uint8), np.zeros((*stack_shape, 3), np.uint8)
    first = draw_panel(np.zeros(action_count), 0, rgb_frame, frame_stack)
    second = draw_panel(np.linspace(-1e9, 1e9, action_count), action_count - 1, rgb_frame, frame_stack)
    height, width, channels = first.shape
    assert (second.shape, second.dtype) == (first.shape, np.uint8)
    assert (height % 2, width % 2, channels) == (0, 0, 3)
    assert 480 <= height <= 540


def test_rgb_frame_and_frame_stack_are_not_interpolated():
    frame_stack = np.random.default_rng(1).integers(0, 256, (4, 84, 84, 3), np.uint8)
    result = draw_panel([0, 1], frame_stack=frame_stack)
    assert np.array_equal(result[30:450, :320], ATARI_FRAME.repeat(2, axis=0).repeat(2, axis=1))
    top, right = panel.GAP + panel.HEADING_HEIGHT, result.shape[1] - panel.MARGIN
    assert np.array_equal(result[top : top + 84, right - 84 : right], frame_stack[-1])


def test_bars_distinguish_close_values_and_highlight_selected_action():
    lengths, highlighted = zip(*measure_bars(draw_panel([-5.0002, -5.0, -5.0001], action=2)), strict=True)
    assert lengths == pytest.approx([3, panel.BAR_WIDTH, panel.BAR_WIDTH / 2], abs=3)
    assert highlighted == (False, False, True)


def test_labels_distinguish_close_values():
    label_region = np.s_[:, -panel.MARGIN - panel.VALUE_WIDTH :]
    assert not np.array_equal(
        draw_panel([1.00001, 1.00002])[label_region], draw_panel([1.00002, 1.00001])[label_region]
    )


def test_selected_action_is_visible_when_rows_are_limited():
    assert (draw_panel(np.arange(126), action=0)[:, 320:] == panel.SELECTED_ROW_COLOR).all(axis=-1).any()


def test_non_finite_values_have_no_bar():
    assert len(measure_bars(draw_panel([np.nan, 1, np.inf, 2]))) == 2
    assert not measure_bars(draw_panel([np.nan, np.nan]))
