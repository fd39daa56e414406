"""Smooths and downsamples logs for plotting. `x_column` is STEPS_COLUMN or SECONDS_COLUMN."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from drqn.reports.runs import SCORE_COLUMN, STEPS_COLUMN
from drqn.scores import RECENT_EPISODE_COUNT

MAX_CURVE_POINTS = 200
MAX_EVALUATION_POINTS = 40
# Runs of equal length begin and end at slightly different points. Up to this fraction of the x range is trimmed.
MAX_TRIMMED_FRACTION = 0.05


class Band(NamedTuple):
    """Pointwise statistics of several runs' curves. Every field has shape [points]."""

    x: np.ndarray
    mean: np.ndarray
    half_width: np.ndarray  # Of the mean's 95% Student's t interval. NaN where too few runs have data.
    minimum: np.ndarray
    maximum: np.ndarray
    has_all_runs: np.ndarray


def smooth_scores(
    episodes: np.ndarray, x_column: int, window_size: int = RECENT_EPISODE_COUNT
) -> tuple[np.ndarray, np.ndarray]:
    """Returns x and y. A point averages the rows since the previous point, and at least `window_size` rows."""
    x = np.maximum.accumulate(episodes[:, x_column])
    end_indices = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], MAX_CURVE_POINTS), side="right"))
    start_indices = np.minimum(np.r_[0, end_indices[:-1]], end_indices - window_size).clip(0)
    prefix_sums = np.r_[0, episodes[:, SCORE_COLUMN].cumsum()]
    return x[end_indices - 1], (prefix_sums[end_indices] - prefix_sums[start_indices]) / (end_indices - start_indices)


def compute_band(episode_logs: Sequence[np.ndarray], x_column: int, window_size: int = RECENT_EPISODE_COUNT) -> Band:
    """Uses the runs that have data at each point, so that no curve is extrapolated."""
    curves = [smooth_scores(episodes, x_column, window_size) for episodes in episode_logs]
    x_ranges = np.array([(x[0], x[-1]) for x, _ in curves])
    if len(curves) == 1:
        grid = curves[0][0]
    else:
        grid = np.union1d(np.linspace(x_ranges.min(), x_ranges.max(), MAX_CURVE_POINTS), x_ranges)
        start, end, tolerance = x_ranges[:, 0].max(), x_ranges[:, 1].min(), MAX_TRIMMED_FRACTION * np.ptp(grid)
        is_trimmed = (grid < start) & (start - grid[0] < tolerance) | (grid > end) & (grid[-1] - end < tolerance)
        grid = grid[~is_trimmed]
    scores = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    run_counts = np.isfinite(scores).sum(axis=0)
    has_data = run_counts > 0
    grid, scores, run_counts = grid[has_data], scores[:, has_data], run_counts[has_data]
    mean, degrees_of_freedom = np.nanmean(scores, 0), np.where(run_counts > 1, run_counts - 1, np.nan)
    variance = np.nansum((scores - mean) ** 2, axis=0) / degrees_of_freedom
    half_width = stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance / run_counts)
    half_width[run_counts < min(3, len(curves))] = np.nan  # With two runs left, it would jump to fill the panel.
    return Band(grid, mean, half_width, np.nanmin(scores, 0), np.nanmax(scores, 0), run_counts == len(curves))


def average_evaluations(evaluation_logs: Sequence[np.ndarray]) -> np.ndarray:
    """Returns [points, LOG_COLUMNS]: the mean per step, or per bin of adjacent steps beyond MAX_EVALUATION_POINTS."""
    rows = np.concatenate(evaluation_logs)
    steps, bin_indices = np.unique(rows[:, STEPS_COLUMN], return_inverse=True)
    if len(steps) > MAX_EVALUATION_POINTS:
        bin_indices = bin_indices * MAX_EVALUATION_POINTS // len(steps)
    return np.stack([np.bincount(bin_indices, column) / np.bincount(bin_indices) for column in rows.T], axis=1)
