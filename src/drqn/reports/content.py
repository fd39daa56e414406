"""Reads and groups runs: everything that the renderers of all formats share."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from drqn.errors import BadInput
from drqn.reports.final_scores import find_score_conflict
from drqn.reports.groups import Comparison, add_reference_scores, compare_runs
from drqn.reports.metrics import SCORE, Metric, find_metric
from drqn.reports.options import ReportOptions
from drqn.reports.runs import Run, read_runs
from drqn.reports.text import sanitize_text
from drqn.reports.variants import Variant

EVALUATE_HINT = "Run drqn evaluate on all of them in one command."


@dataclasses.dataclass(frozen=True)
class Report:
    comparisons: list[Comparison]
    options: ReportOptions = dataclasses.field(default_factory=ReportOptions)
    metric: Metric = SCORE
    warnings: list[str] = dataclasses.field(default_factory=list)  # For the console and the footnotes.

    @property
    def runs(self) -> list[Run]:
        return [run for comparison in self.comparisons for run in comparison.runs]

    @property
    def variants(self) -> list[Variant]:
        return sorted({group.variant for comparison in self.comparisons for group in comparison.groups})

    @property
    def uses_stored_scores(self) -> bool:
        return self.comparisons[0].uses_stored_scores

    @property
    def window_size(self) -> int:
        return self.metric.window_size if self.options.smoothing is None else max(1, self.options.smoothing)


def build_report(paths: Sequence[Path], options: ReportOptions, split_by: Collection[str] = ()) -> Report:
    """The settings in `split_by` split groups even if they do not affect learning."""
    metric = find_metric(options.metric, paths)
    if metric != SCORE and options.scores != "auto":
        raise BadInput(f"--scores selects the source of scores, but --metric is {metric.name}. Remove one of them.")
    if options.reference and metric.name not in (SCORE.name, "eval/score"):
        raise BadInput(f"--reference draws scores, but --metric is {metric.name}. Remove one of them.")
    runs = read_runs(paths, metric)
    comparisons = compare_runs(runs, split_by, options.group_by, options.labels)
    if options.reference:
        comparisons = add_reference_scores(comparisons)
    warnings = _list_group_warnings(comparisons)

    was_evaluated = any(run.stored_score or run.has_outdated_score for run in runs)
    if options.scores == "evaluation" or (options.scores == "auto" and metric == SCORE and was_evaluated):
        if not (conflict := find_score_conflict(comparisons)):
            comparisons = [dataclasses.replace(comparison, uses_stored_scores=True) for comparison in comparisons]
        elif options.scores == "evaluation":
            raise BadInput(f"--scores=evaluation needs comparable scores of all runs, but {conflict}. {EVALUATE_HINT}")
        else:
            warnings.append(f"All final scores are from training, because {conflict}. {EVALUATE_HINT}")
    return Report(comparisons, options, metric, warnings)


def _list_group_warnings(comparisons: Sequence[Comparison]) -> list[str]:
    groups = [group for comparison in comparisons for group in comparison.groups]
    warnings = [
        f"Skipped {run.directory}: it is a copy of another run in this report, which has at least as many steps."
        for group in groups
        for run in group.duplicates
    ]
    if pooled_names := dict.fromkeys(name for group in groups for name in group.pooled_names):
        warnings.append(
            f"--group_by pools runs that differ in {', '.join(pooled_names)}, so the intervals cover more than seeds."
        )
    return [sanitize_text(warning, 1000) for warning in warnings]
