"""Renders the report as one self-contained HTML page without scripts."""

from importlib import resources

import jinja2

from drqn.reports import charts
from drqn.reports.content import Report
from drqn.reports.footnotes import list_page_footnotes
from drqn.reports.groups import Comparison
from drqn.reports.metrics import SCORE
from drqn.reports.summary import build_summary_table, compute_estimates
from drqn.reports.tables import build_comparison_tables, build_overview_tables
from drqn.reports.text import sanitize_text


def render_page(report: Report) -> bytes:
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    sections = [
        {
            "title": sanitize_text(comparison.title),
            "chart": _render_chart(report, comparison),
            "tables": build_comparison_tables(comparison),
        }
        for comparison in report.comparisons
    ]
    overview_tables, estimates = build_overview_tables(report.comparisons), compute_estimates(report)
    has_replicates = any(estimate.run_count > 1 for estimate in estimates)
    has_summary = has_replicates or report.metric != SCORE
    return template.render(
        title=sanitize_text(report.options.title or "Training report"),
        sections=sections,
        overview_tables=overview_tables + [build_summary_table(report, estimates)] * has_summary,
        run_count=len(report.runs),
        footnotes=list_page_footnotes(report, estimates, overview_tables),
    ).encode()


def _render_chart(report: Report, comparison: Comparison) -> str:
    """Returns an <svg> element, whose text matplotlib has escaped."""
    with charts.apply_style():
        document = charts.encode_figure(charts.draw_page_chart(report, comparison), "svg").decode()
    return document[document.index("<svg") :]
