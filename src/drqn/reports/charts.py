"""Plots the learning curves of one env, for a figure and for the web page."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from drqn.reports import curves, labels
from drqn.reports.content import Report
from drqn.reports.groups import Comparison
from drqn.reports.metrics import SCORE
from drqn.reports.runs import SCORE_COLUMN, SECONDS_COLUMN, STEPS_COLUMN, Run
from drqn.reports.text import sanitize_text

# In inches. The layout is manual because a matplotlib layout engine would render the figure two more times.
FIGURE_WIDTH, PLOT_HEIGHT, X_AXIS_HEIGHT, LEGEND_LINE_HEIGHT = 11.0, 3.2, 0.65, 0.195
LEGEND_WIDTH_CHARS, LEGEND_HANDLE_CHARS = 150, 10
MAX_BAND_MARGIN = 0.25  # How far a band may extend the y axis, as a fraction of its runs' range.
TEXT_COLOR, MUTED_COLOR = "#24292f", "#6e7781"
EVALUATION_STYLE: dict[str, Any] = {"linestyle": "none", "marker": "D", "markersize": 4, "markerfacecolor": "white"}
REFERENCE_STYLES: list[dict[str, Any]] = [
    {"color": TEXT_COLOR, "linewidth": 0.9, "linestyle": style} for style in ("--", "-.", ":")
]
RC_PARAMS = {
    "text.parse_math": False,  # A run name that contains $ must not be parsed as mathtext.
    "pdf.fonttype": 42,  # TrueType, since publishers reject the default Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "drqn",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": TEXT_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#eaeef2",
    "axes.axisbelow": True,
}
# Without these entries, the same runs give the same bytes.
OMITTED_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("CreationDate",), "png": ()}

LegendEntry = tuple[str, Line2D]


class XAxis(NamedTuple):
    column: int
    divisor: float
    label: str


@contextlib.contextmanager
def apply_style() -> Iterator[None]:
    """Temporarily replaces the caller's matplotlib rcParams."""
    with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def encode_figure(figure: Figure, image_format: str, **savefig_options: Any) -> bytes:
    buffer = io.BytesIO()
    metadata = dict.fromkeys(OMITTED_METADATA[image_format])
    figure.savefig(buffer, format=image_format, metadata=metadata, **savefig_options)
    return buffer.getvalue()


def create_x_axis(name: str, runs: Sequence[Run]) -> XAxis:
    if name == "steps":
        return XAxis(STEPS_COLUMN, 1, "Steps")
    seconds = max(run.seconds for run in runs)
    unit, divisor = ("Hours", 3600) if seconds >= 7200 else ("Minutes", 60) if seconds >= 180 else ("Seconds", 1)
    return XAxis(SECONDS_COLUMN, divisor, f"{unit} of training")


def get_y_label(report: Report) -> str:
    return sanitize_text(report.options.y_label or report.metric.axis_label)


def draw_curves(axes: Axes, report: Report, comparison: Comparison, x_axis: XAxis) -> None:
    for group in comparison.groups:
        if logs := [run.metric_log for run in group.runs if len(run.metric_log)]:
            band = curves.compute_band(logs, x_axis.column, report.window_size)
            _draw_band(axes, band._replace(x=band.x / x_axis.divisor), group.variant.color)
    if not axes.has_data():
        message = "No episode has finished yet" if report.metric == SCORE else "Not logged"
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, message, color=MUTED_COLOR, ha="center", transform=axes.transAxes)
    elif x_axis.column == STEPS_COLUMN:
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for score, style in zip(comparison.reference_scores.values(), REFERENCE_STYLES, strict=False):
        axes.axhline(score, **style)
    axes.update_datalim([(0, 0)], updatey=False)
    axes.set_xlim(left=0)


def _draw_band(axes: Axes, band: curves.Band, color: str) -> None:
    if np.isfinite(band.half_width).any():
        data_limits = axes.dataLim.frozen()
        lower, upper = band.mean - band.half_width, band.mean + band.half_width
        axes.fill_between(band.x, lower, upper, color=color, alpha=0.18, linewidth=0)
        # The interval of two or three runs can be many times wider than their range, and would flatten the curves.
        minimum, maximum = band.minimum.min(), band.maximum.max()
        margin = MAX_BAND_MARGIN * (maximum - minimum)
        y_limits = np.clip([np.nanmin(lower), np.nanmax(upper)], minimum - margin, maximum + margin)
        axes.dataLim.set_points(data_limits.get_points())
        axes.update_datalim(np.column_stack([band.x[[0, -1]], y_limits]))
    if not band.has_all_runs.all():
        axes.plot(band.x, band.mean, color=color, linewidth=1.2, linestyle=":")
    masked_mean = np.where(band.has_all_runs, band.mean, np.nan)
    axes.plot(band.x, masked_mean, color=color, linewidth=1.6, marker="o" if band.has_all_runs.sum() == 1 else "none")


def draw_legend(
    figure: Figure, entries: Sequence[LegendEntry], location: str, anchor: tuple[float, float], column_count: int
) -> None:
    handles = [handle for _, handle in entries]
    options: dict[str, Any] = {"loc": location, "bbox_to_anchor": anchor, "ncols": column_count, "frameon": False}
    # The texts are set afterward, since matplotlib 3.9 drops a label that starts with an underscore.
    legend = figure.legend(handles, [" "] * len(entries), **options)
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(label)


def count_legend_columns(entries: Sequence[LegendEntry], width_in_characters: int = LEGEND_WIDTH_CHARS) -> int:
    return max(1, width_in_characters // (LEGEND_HANDLE_CHARS + max(len(label) for label, _ in entries)))


def draw_page_chart(report: Report, comparison: Comparison) -> Figure:
    """Returns the web page's chart of one env, with its evaluations and its own legend."""
    has_evaluations = report.metric == SCORE and any(len(run.evaluations) for run in comparison.runs)
    entries = _create_page_legend_entries(comparison, has_evaluations)
    column_count = count_legend_columns(entries)
    legend_row_count = math.ceil(sum(label.count("\n") + 1 for label, _ in entries) / column_count)
    height = PLOT_HEIGHT + X_AXIS_HEIGHT + LEGEND_LINE_HEIGHT * legend_row_count + 0.2
    figure, bottom = Figure((FIGURE_WIDTH, height)), height - PLOT_HEIGHT
    gridspec = {"left": 0.07, "right": 0.98, "top": 1 - 0.1 / height, "bottom": bottom / height, "wspace": 0.06}
    x_names = [report.options.x_axis] if report.options.x_axis else ["steps", "time"]
    (all_axes,) = figure.subplots(1, len(x_names), sharey=True, squeeze=False, gridspec_kw=gridspec)
    for axes, x_name in zip(all_axes, x_names, strict=True):
        x_axis = create_x_axis(x_name, comparison.runs)
        for group in comparison.groups if has_evaluations else ():
            if evaluation_logs := [run.evaluations for run in group.runs if len(run.evaluations)]:
                points = curves.average_evaluations(evaluation_logs)
                x, y = points[:, x_axis.column] / x_axis.divisor, points[:, SCORE_COLUMN]
                axes.plot(x, y, color=group.variant.color, zorder=3, **EVALUATION_STYLE)
        draw_curves(axes, report, comparison, x_axis)
        axes.set_xlabel(x_axis.label)
    all_axes[0].set_ylabel(get_y_label(report))
    draw_legend(figure, entries, "upper left", (0.06, (bottom - X_AXIS_HEIGHT + 0.1) / height), column_count)
    return figure


def _create_page_legend_entries(comparison: Comparison, has_evaluations: bool) -> list[LegendEntry]:
    entries = []
    for group in comparison.groups:
        label = textwrap.fill(labels.format_legend_label(comparison, group), LEGEND_WIDTH_CHARS - LEGEND_HANDLE_CHARS)
        entries.append((label, Line2D([], [], color=group.variant.color, linewidth=2.5)))
    if has_evaluations:
        entries.append(("Evaluation", Line2D([], [], color=TEXT_COLOR, **EVALUATION_STYLE)))
    for (agent, score), style in zip(comparison.reference_scores.items(), REFERENCE_STYLES, strict=False):
        entries.append((f"{agent} steps: {score:,g}", Line2D([], [], **style)))
    return entries
