"""Builds the tables of final scores and differing settings, for the web page and the console."""

import statistics
from collections.abc import Sequence

from drqn.reports import labels
from drqn.reports.aggregation import Aggregate, ConfidenceInterval, compute_aggregates
from drqn.reports.groups import Comparison
from drqn.reports.labels import NO_EPISODE_TEXT
from drqn.reports.runs import SCORE_COLUMN, Run
from drqn.reports.text import (
    MAX_TEXT_LENGTH,
    MISSING_VALUE_TEXT,
    Row,
    Table,
    format_range,
    format_setting_value,
    get_number_format,
    sanitize_text,
)

MAX_SETTINGS_COLUMNS = 5  # A wider settings table is split into several.
ATARI_5_COLUMNS = {"test": "Atari-5", "validation": "Atari-5 validation"}


def build_comparison_tables(comparison: Comparison) -> list[Table]:
    return [_build_score_table(comparison), *_build_settings_tables(comparison)]


def build_overview_tables(comparisons: Sequence[Comparison]) -> list[Table]:
    """Returns the aggregate table if some combination of settings covers several games, otherwise []."""
    aggregates = compute_aggregates(comparisons)
    return build_aggregate_tables(aggregates) if any(aggregate.game_count > 1 for aggregate in aggregates) else []


def build_aggregate_tables(aggregates: Sequence[Aggregate]) -> list[Table]:
    """Returns one table with a row per aggregate, or [] if `aggregates` is empty."""
    rows = []
    subsets = [subset for subset in ATARI_5_COLUMNS if any(subset in aggregate.atari_5 for aggregate in aggregates)]
    for aggregate in aggregates:
        median = _format_percentage(aggregate.median, aggregate.median_interval)
        interquartile_mean = _format_percentage(aggregate.interquartile_mean, aggregate.interquartile_mean_interval)
        atari_5 = [
            _format_percentage(*aggregate.atari_5[subset]) if subset in aggregate.atari_5 else MISSING_VALUE_TEXT
            for subset in subsets
        ]
        counts = [str(aggregate.game_count), str(aggregate.run_count)]
        rows.append(Row([aggregate.label, median, interquartile_mean, *atari_5, *counts]))
    header = ["Settings", "Median", "Interquartile mean", *(ATARI_5_COLUMNS[name] for name in subsets), "Games", "Runs"]
    return [Table("Human-normalized scores across games", header, rows)] if rows else []


def build_per_env_table(comparisons: Sequence[Comparison]) -> Table:
    """Returns the console's summary, with one row per group."""
    rows, columns = [], ["Final score", "Human-normalized"]
    for comparison in comparisons:
        title = sanitize_text(comparison.title)
        for group in comparison.groups:
            label, results = group.variant.label, _format_results(comparison, group.runs)
            rows.append(Row([title, label, *map(results.__getitem__, columns), str(len(group.runs))]))
    return Table("Final scores", ["Environment", "Settings", *columns, "Runs"], rows)


def _format_percentage(value: float, interval: ConfidenceInterval) -> str:
    return f"{value:z,.1%}" + (" [{:z,.1%}, {:z,.1%}]".format(*interval) if interval else "")


def _build_score_table(comparison: Comparison) -> Table:
    entries: list[tuple[str, dict[str, str], str | None]] = []  # Label, results by column, and color.
    for group in comparison.groups:
        label = labels.format_group_name(group, MAX_TEXT_LENGTH)
        entries.append((label, _format_results(comparison, group.runs), group.variant.color))
        if len(group.runs) > 1:
            entries += [(sanitize_text(run.name), _format_results(comparison, [run]), None) for run in group.runs]
    columns = [name for name in entries[0][1] if any(results[name] != MISSING_VALUE_TEXT for _, results, _ in entries)]
    rows = [
        Row([label, *(results[column] for column in columns)], color, is_nested=not color)
        for label, results, color in entries
    ]
    return Table("Final scores", ["Run", *columns], rows)


def _format_results(comparison: Comparison, runs: Sequence[Run]) -> dict[str, str]:
    """Returns the text of each score column, for one run or averaged over a group's runs."""
    scores = [score for run in runs if (score := comparison.get_final_score(run)) is not None]
    normalized_scores = comparison.normalize_scores(runs)
    evaluation_curves = [run.evaluations[:, SCORE_COLUMN] for run in runs if len(run.evaluations)]
    steps = [comparison.get_final_steps(run) for run in runs]
    single_run = runs[0] if len(runs) == 1 else None
    count_suffix = f" ({len(scores)} of {len(runs)} runs)" if len(scores) < len(runs) else ""
    return {
        "Final score": _format_mean_and_std(scores) + count_suffix if scores else NO_EPISODE_TEXT,
        "Human-normalized": f"{statistics.fmean(normalized_scores):z,.0%}" if normalized_scores else MISSING_VALUE_TEXT,
        "Last evaluation": _format_mean_and_std([curve[-1] for curve in evaluation_curves]),
        "Best evaluation": _format_mean_and_std([curve.max() for curve in evaluation_curves]),
        **{sanitize_text(key): _format_info(runs, key) for key in comparison.list_info_keys()},
        "Seed": format_setting_value(single_run.settings, "seed") if single_run else "",
        "Episodes": f"{len(single_run.episodes):,}" if single_run else "",
        "Evaluated at": format_range(min(steps), max(steps)) if comparison.uses_stored_scores else MISSING_VALUE_TEXT,
        "Steps": f"{single_run.steps:,.0f}" if single_run else "",
        "Time": _format_duration(round(single_run.seconds)) if single_run else "",
    }


def _format_info(runs: Sequence[Run], key: str) -> str:
    return _format_mean_and_std([run.final_info[key] for run in runs if key in run.final_info])


def _format_mean_and_std(values: Sequence[float]) -> str:
    if not values:
        return MISSING_VALUE_TEXT
    mean = statistics.fmean(values)
    format_spec = get_number_format(mean)
    return f"{mean:{format_spec}}" + (f" ± {statistics.stdev(values):{format_spec}}" if len(values) > 1 else "")


def _format_duration(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _build_settings_tables(comparison: Comparison) -> list[Table]:
    """Uses one row per group, or one column per group if that makes the table narrower."""
    groups, names = comparison.groups, comparison.differing_names
    grid = [["", *map(sanitize_text, names)]]
    grid += [
        [labels.format_group_name(group), *(format_setting_value(group.settings, name) for name in names)]
        for group in groups
    ]
    colors: list[str | None] = [group.variant.color for group in groups]
    if len(groups) < len(names):
        grid, colors = [list(column) for column in zip(*grid, strict=True)], [None] * len(names)
    tables: list[Table] = []
    for start in range(1, len(grid[0]), MAX_SETTINGS_COLUMNS):
        header, *rows = ([row[0], *row[start : start + MAX_SETTINGS_COLUMNS]] for row in grid)
        title = "Settings that differ" + (", continued" if tables else "")
        tables.append(Table(title, header, [Row(cells, color) for cells, color in zip(rows, colors, strict=True)]))
    return tables
