"""The interquartile mean of each variant's final values, per env and across envs: the content of a paper's table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drqn.reports.aggregation import ConfidenceInterval, aggregate_scores
from drqn.reports.content import Report
from drqn.reports.groups import Comparison, Group
from drqn.reports.metrics import SCORE
from drqn.reports.text import MISSING_VALUE_TEXT, Row, Table, get_number_format, sanitize_text
from drqn.reports.variants import Variant

AGGREGATE_TITLES = {"human": "All (human-normalized)", "min_max": "All (min-max normalized)", "none": "All"}


class Estimate(NamedTuple):
    env_title: str | None  # None for the aggregate across envs.
    variant: Variant
    normalization: str  # A key of AGGREGATE_TITLES.
    run_count: int
    min_steps: float
    max_steps: float
    mean: float
    interquartile_mean: float
    interval: ConfidenceInterval  # Of the interquartile mean.


class _Sample(NamedTuple):
    """The runs of one group that have a final value."""

    values: np.ndarray
    steps: list[float]


def compute_estimates(report: Report) -> list[Estimate]:
    """A variant has an aggregate only if it covers every env, since other aggregates would not be comparable."""
    normalization = select_normalization(report)
    estimates = []
    normalized_samples: dict[Variant, list[_Sample]] = {variant: [] for variant in report.variants}
    for comparison in report.comparisons:
        groups = sorted(comparison.groups, key=lambda group: group.variant)
        samples = [(group, sample) for group in groups if (sample := _collect_sample(report, comparison, group)).steps]
        for group, sample in samples:
            estimates.append(_compute_estimate(comparison.title, group.variant, "none", [sample]))
            values = sample.values
            if normalization == "human":
                values = np.array(comparison.normalize_scores(group.runs))
            elif normalization == "min_max":
                env_values = np.concatenate([other.values for _, other in samples])
                # If all runs tie, none is better or worse.
                values = (values - env_values.min()) / span if (span := np.ptp(env_values)) else 0 * values + 0.5
            normalized_samples[group.variant].append(sample._replace(values=values))
    return estimates + [
        _compute_estimate(None, variant, normalization, variant_samples)
        for variant, variant_samples in normalized_samples.items()
        if len(variant_samples) == len(report.comparisons) > 1
    ]


def select_normalization(report: Report) -> str:
    if report.options.normalization != "auto":
        return report.options.normalization
    has_human_scores = report.metric == SCORE and all(
        comparison.normalize_scores(comparison.runs) for comparison in report.comparisons
    )
    return "human" if has_human_scores else "min_max"


def build_summary_table(report: Report, estimates: Sequence[Estimate]) -> Table:
    """Uses one row per variant, or one column per variant if that makes the table narrower."""
    cells = {(estimate.variant, estimate.env_title): estimate for estimate in estimates}
    titles: dict[str | None, str] = {item.title: sanitize_text(item.title) for item in report.comparisons}
    if any(estimate.env_title is None for estimate in estimates):
        titles[None] = AGGREGATE_TITLES[select_normalization(report)]
    grid = [["", *titles.values()]]
    for variant in report.variants:
        row_estimates = (cells.get((variant, title)) for title in titles)
        texts = (format_estimate(item.interquartile_mean, item.interval) if item else None for item in row_estimates)
        grid.append([variant.label, *(text or MISSING_VALUE_TEXT for text in texts)])
    if len(titles) > len(report.variants):
        grid = [list(column) for column in zip(*grid, strict=True)]
    return Table(
        f"Interquartile mean of the final {sanitize_text(report.metric.name)}", grid[0], list(map(Row, grid[1:]))
    )


def format_estimate(value: float, interval: ConfidenceInterval) -> str:
    format_spec = get_number_format(max(value, *interval or (0,), key=abs))
    bounds = f" [{interval[0]:{format_spec}}, {interval[1]:{format_spec}}]" if interval else ""
    return f"{value:{format_spec}}{bounds}"


def _collect_sample(report: Report, comparison: Comparison, group: Group) -> _Sample:
    values, steps = [], []
    for run in group.runs:
        if (value := comparison.get_final_score(run) if report.metric == SCORE else run.final_metric) is not None:
            values.append(value)
            steps.append(comparison.get_final_steps(run))
    return _Sample(np.array(values), steps)


def _compute_estimate(env_title: str | None, variant: Variant, normalization: str, samples: list[_Sample]) -> Estimate:
    aggregate = aggregate_scores({}, [sample.values for sample in samples])
    steps = [step_count for sample in samples for step_count in sample.steps]
    mean = float(np.mean([sample.values.mean() for sample in samples]))
    interquartile = aggregate.interquartile_mean, aggregate.interquartile_mean_interval
    return Estimate(env_title, variant, normalization, len(steps), min(steps), max(steps), mean, *interquartile)
