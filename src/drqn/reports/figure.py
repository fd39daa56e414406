"""Renders the curves as a figure for a paper: one panel per env, and one legend."""

import math
import textwrap

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from drqn.reports import charts
from drqn.reports.content import Report
from drqn.reports.text import sanitize_text
from drqn.reports.variants import SINGLE_VARIANT_KEY

# In inches. The saved figure is cropped to its content, so the labels and the legend may lie outside these.
SINGLE_PANEL_SIZE, PANEL_SIZE, PANEL_GAP = (4.2, 2.6), (2.6, 1.9), (0.7, 0.65)
X_AXIS_HEIGHT, TITLE_HEIGHT, CHARACTER_WIDTH = 0.5, 0.35, 0.07
DPI, MAX_PIXELS = 200, 25_000_000


def render_figure(report: Report, image_format: str) -> bytes:
    with charts.apply_style():
        figure = draw_figure(report)
        dpi = min(DPI, math.sqrt(MAX_PIXELS / math.prod(figure.get_size_inches())))
        return charts.encode_figure(figure, image_format, dpi=dpi, bbox_inches="tight", pad_inches=0.05)


def draw_figure(report: Report) -> Figure:
    panel_count = len(report.comparisons)
    column_count = panel_count if panel_count <= 3 else math.ceil(math.sqrt(panel_count))
    row_count = math.ceil(panel_count / column_count)
    (panel_width, panel_height), (x_gap, y_gap) = SINGLE_PANEL_SIZE if panel_count == 1 else PANEL_SIZE, PANEL_GAP
    width, height = column_count * (panel_width + x_gap) - x_gap, row_count * (panel_height + y_gap) - y_gap
    figure = Figure((width, height))
    spacing = {"wspace": x_gap / panel_width, "hspace": y_gap / panel_height}
    grid = figure.add_gridspec(row_count, column_count, left=0, right=1, bottom=0, top=1, **spacing)
    x_axis = charts.create_x_axis(report.options.x_axis or "steps", report.runs)
    for index, comparison in enumerate(report.comparisons):
        axes = figure.add_subplot(grid[index])
        charts.draw_curves(axes, report, comparison, x_axis)
        title = textwrap.fill(sanitize_text(comparison.title, 60), round(panel_width / CHARACTER_WIDTH) - 5)
        axes.set_title(title, fontsize=10, y=1)  # An explicit y skips matplotlib's slow search for a position.
        axes.set_xlabel(x_axis.label if index + column_count >= panel_count else "")
        axes.set_ylabel("" if index % column_count else charts.get_y_label(report))
    figure.align_ylabels()
    if report.options.title:
        figure.suptitle(sanitize_text(report.options.title), y=1 + TITLE_HEIGHT / height, va="bottom", fontsize=11)
    if entries := _create_legend_entries(report, round(width / CHARACTER_WIDTH)):
        column_count = charts.count_legend_columns(entries, round(width / CHARACTER_WIDTH) + 10)
        charts.draw_legend(figure, entries, "upper center", (0.5, -X_AXIS_HEIGHT / height), column_count)
    return figure


def _create_legend_entries(report: Report, max_line_length: int) -> list[charts.LegendEntry]:
    entries = [
        (textwrap.fill(variant.label, max_line_length), Line2D([], [], color=variant.color, linewidth=2.5))
        for variant in report.variants
        if variant.key != SINGLE_VARIANT_KEY or variant.has_custom_label
    ]
    agents = dict.fromkeys(agent for comparison in report.comparisons for agent in comparison.reference_scores)
    styles = zip(agents, charts.REFERENCE_STYLES, strict=False)
    return entries + [(f"{agent} steps", Line2D([], [], **style)) for agent, style in styles]
