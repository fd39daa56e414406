"""Renders a report's estimates as CSV, in full precision."""

import csv
import io

from drqn.reports.content import Report
from drqn.reports.final_scores import describe_protocol
from drqn.reports.summary import compute_estimates
from drqn.reports.text import sanitize_text
from drqn.storage.csv_format import escape_formula

COLUMNS = (
    *("environment", "label", "metric", "source", "normalization", "runs", "min_steps", "max_steps"),
    *("mean", "iqm", "iqm_low", "iqm_high", "protocol"),
)


def render_csv(report: Report) -> bytes:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(COLUMNS)
    source = "evaluation" if report.uses_stored_scores else "training"
    for estimate in compute_estimates(report):
        runs = [
            run
            for comparison in report.comparisons
            for group in comparison.groups
            for run in group.runs
            if estimate.env_title in (None, comparison.title) and group.variant == estimate.variant
        ]
        texts = (estimate.env_title or "all", estimate.variant.label, report.metric.name, source)
        writer.writerow(
            [
                *map(_escape_formula, texts),
                *(estimate.normalization, estimate.run_count, round(estimate.min_steps), round(estimate.max_steps)),
                *(estimate.mean, estimate.interquartile_mean, *(estimate.interval or ("", ""))),
                _escape_formula(describe_protocol(runs)) if report.uses_stored_scores else "",
            ]
        )
    return output.getvalue().encode()


def _escape_formula(text: str) -> str:
    return escape_formula(sanitize_text(text, 2000))
