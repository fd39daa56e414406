"""The notes of a report, which define its charts and columns."""

from collections.abc import Sequence

from drqn.reports.aggregation import BOOTSTRAP_SAMPLE_COUNT
from drqn.reports.content import Report
from drqn.reports.final_scores import describe_protocol
from drqn.reports.metrics import SCORE
from drqn.reports.summary import Estimate
from drqn.reports.tables import ATARI_5_COLUMNS
from drqn.reports.text import Table, format_range, sanitize_text

INTERVAL_FOOTNOTE = (
    "The interquartile mean (IQM) is over the middle half of the runs. Brackets show its 95% percentile interval from "
    f"{BOOTSTRAP_SAMPLE_COUNT:,} bootstrap samples of each environment's runs (Agarwal et al., NeurIPS 2021)."
)
NORMALIZATION_FOOTNOTES = {
    "human": "Across environments, scores are normalized so that random play is 0 and a human tester is 1.",
    "min_max": "Across environments, each one's lowest run in this report is 0 and its highest is 1.",
    "none": "Across environments, values are not normalized.",
}
GROUP_FOOTNOTE = (
    "A group's final score is the mean of its runs ± their standard deviation. Human-normalized scores put random play "
    "at 0% and a human tester at 100%, using the reference scores that DeepMind publishes in DQN Zoo. They are omitted "
    "if an episode would have ended at a different step under the standard cap of 108,000 frames."
)
AGGREGATE_FOOTNOTE = "Across games, the median is over the per-game means of the human-normalized scores."
ATARI_5_FOOTNOTE = (
    "Atari-5 estimates the median over all 57 games from the final scores of five, with the test or validation games "
    "and the weights of Aitchison et al. (ICML 2023)."
)
REFERENCE_FOOTNOTE = (
    "Horizontal lines are the scores of Dopamine's published runs after the stated number of steps. Those runs have "
    "sticky actions 0.25, and do not treat a lost life as terminal."
)


def describe_final_values(report: Report) -> str:
    if report.uses_stored_scores:
        return (
            f"A run's final score is its latest model's mean in drqn evaluate, with {describe_protocol(report.runs)}."
        )
    name, row_count = sanitize_text(report.metric.name), report.metric.window_size
    source = f"the mean of its last {row_count} training episodes" if row_count > 1 else "its last logged value"
    return f"A run's final {name} is {source}."


def list_table_footnotes(report: Report, estimates: Sequence[Estimate]) -> list[str]:
    footnotes = [describe_final_values(report), *report.warnings, INTERVAL_FOOTNOTE]
    if estimates:
        steps = format_range(min(item.min_steps for item in estimates), max(item.max_steps for item in estimates))
        footnotes.append(f"The runs have {steps} steps.")
    return footnotes + list({NORMALIZATION_FOOTNOTES[item.normalization] for item in estimates if not item.env_title})


def list_page_footnotes(report: Report, estimates: Sequence[Estimate], overview_tables: Sequence[Table]) -> list[str]:
    subject = "the score of training episodes, exploration included" if report.metric == SCORE else report.metric.name
    footnotes = [
        f"Curves show {sanitize_text(subject)}, as a moving average with a window of at least {report.window_size}. "
        "The line is a group's mean, dotted where only some runs have data. The band is its 95% confidence interval "
        "over the runs, by Student's t.",
        " ".join(list_table_footnotes(report, estimates)),
        GROUP_FOOTNOTE,
    ]
    if overview_tables:
        footnotes.append(AGGREGATE_FOOTNOTE)
    if any(column in table.header for table in overview_tables for column in ATARI_5_COLUMNS.values()):
        footnotes.append(ATARI_5_FOOTNOTE)
    if any(comparison.reference_scores for comparison in report.comparisons):
        footnotes.append(REFERENCE_FOOTNOTE)
    return footnotes
