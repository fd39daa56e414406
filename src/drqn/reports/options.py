"""The options of a report, which are both flags and keywords."""

import dataclasses
from collections.abc import Mapping
from functools import partial

from drqn.config.declaration import Scope, collect_settings, declare

SCORE_METRIC = "score"
CURVE_OPTIONS = ("x_axis", "smoothing", "title", "y_label", "reference")

declare_option = partial(declare, "Report", Scope.COMMAND)


@dataclasses.dataclass(frozen=True)
class ReportOptions:
    group_by: tuple[str, ...] = declare_option(
        (), "The settings whose values define the groups; by default every setting that affects learning"
    )
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)  # By `Variant.key`, in display order.
    metric: str = declare_option(
        SCORE_METRIC, "A column of games.csv or summaries.csv, or eval/ and a column of evaluations.csv"
    )
    x_axis: str | None = declare_option(
        None, "Steps or wall-clock time; by default steps, and both in a web page", choices=("steps", "time")
    )
    smoothing: int | None = declare_option(
        None, "Rows in a curve's moving average; by default 20 episodes, or 1 summary or evaluation"
    )
    scores: str = declare_option(
        "auto",
        "The source of final scores; auto uses those of drqn evaluate if all runs have comparable ones",
        choices=("auto", "evaluation", "training"),
    )
    normalization: str = declare_option(
        "auto",
        "Of the aggregate across environments; auto is human-normalized if possible, else min_max",
        choices=("auto", "min_max", "none"),
    )
    title: str | None = declare_option(None, "The heading of a figure or web page")
    y_label: str | None = declare_option(None, "The label of the y axis; by default the metric")
    reference: bool = declare_option(False, "Draw the published scores of Rainbow and DQN as horizontal lines")


REPORT_OPTIONS = collect_settings(ReportOptions)
