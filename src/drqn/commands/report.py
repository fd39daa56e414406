"""The report command. NumPy and matplotlib are imported only after the options are validated."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from drqn.commands.paths import RUNS_PARAMETER, PathLike, Paths, parse_path, parse_paths
from drqn.errors import BadInput, RunFailed, suggest_match
from drqn.reports.options import CURVE_OPTIONS, REPORT_OPTIONS, ReportOptions
from drqn.runtime.console import print_message
from drqn.storage import files

if TYPE_CHECKING:
    from drqn.reports.content import Report

DEFAULT_OUTPUT = "report.html"
FIGURE_SUFFIXES, TABLE_SUFFIXES = (".pdf", ".svg", ".png"), (".csv", ".tex")
OUTPUT_SUFFIXES = (".html", *FIGURE_SUFFIXES, *TABLE_SUFFIXES)
RUN_LOG_NAMES = ("games", "summaries", "evaluations", "checkpoints")


@overload
def report(runs: Paths, output: PathLike = ..., **options: Any) -> Path: ...
@overload
def report(runs: Paths, output: list[Any] | tuple[PathLike, ...], **options: Any) -> list[Path]: ...
def report(runs: Paths, output: Paths = DEFAULT_OUTPUT, **options: Any) -> Path | list[Path]:
    """Compares the runs at any depth under `runs`, and returns the path of `output`, or a list for a list.

    The extension selects a web page (.html), a figure (.pdf, .svg, .png) or a table (.csv, .tex). `options` are the
    flags of `drqn report`: group_by, metric, x_axis, smoothing, scores, normalization, title, y_label and reference;
    and `labels`, which maps a group's value of the grouping setting to its label.
    """
    run_paths, report_options = parse_paths(runs, RUNS_PARAMETER), _parse_options(options)
    output_paths = [validate_output(path, "output") for path in parse_paths(output, "--output")]

    from drqn.reports.content import build_report

    write_report(build_report(run_paths, report_options), output_paths)
    unused_flags = [f"--{name}" for name in CURVE_OPTIONS if getattr(report_options, name)]
    if unused_flags and all(path.suffix.lower() in TABLE_SUFFIXES for path in output_paths):
        print_message(f"A table has no curves, so it does not depend on {' or '.join(unused_flags)}.")
    return output_paths[0] if isinstance(output, str | os.PathLike) else output_paths


def validate_output(output: PathLike, flag: str) -> Path:
    path = parse_path(output, f"--{flag}")
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise BadInput(f"--{flag} must name a file that ends in {', '.join(OUTPUT_SUFFIXES)}, not {path!s:.300}.")
    files.validate_writable(path, flag)
    is_log_name = path.name.lower().replace(".pending", "").removesuffix(".csv") in RUN_LOG_NAMES
    if is_log_name and (path.parent / "settings.json").exists():
        raise BadInput(f"--{flag}={path} would replace a run's log. Choose another name.")
    return path


def write_report(content: "Report", output_paths: Sequence[Path]) -> None:
    from drqn.reports.footnotes import describe_final_values

    rendered = {path: _render_report(content, path.suffix.lower()) for path in output_paths}
    for warning in content.warnings:
        print_message(warning)
    if any(path.suffix.lower() in TABLE_SUFFIXES for path in output_paths):
        print_message(describe_final_values(content))
    for path, data in rendered.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(path, data)
        except OSError as error:
            raise RunFailed(f"Cannot write {path}: {error.strerror}. Choose another output path.") from None


def _render_report(content: "Report", suffix: str) -> bytes:
    from drqn.reports.csv_table import render_csv
    from drqn.reports.figure import render_figure
    from drqn.reports.latex import render_latex
    from drqn.reports.page import render_page

    if suffix in FIGURE_SUFFIXES:
        return render_figure(content, suffix.removeprefix("."))
    return {".html": render_page, ".csv": render_csv, ".tex": render_latex}[suffix](content)


def _parse_options(options: Mapping[str, Any]) -> ReportOptions:
    known_names = [*REPORT_OPTIONS, "labels"]
    if unknown_name := next((name for name in options if name not in known_names), None):
        hint = suggest_match(unknown_name, known_names) or f" The options are {', '.join(known_names)}."
        raise BadInput(f"report has no option {unknown_name!r:.80}.{hint}")
    values = {name: value for name, value in options.items() if value is not None}
    labels = values.pop("labels", {})
    if not isinstance(labels, Mapping) or not all(isinstance(text, str) and text.strip() for text in labels.values()):
        raise BadInput(f"labels must map values to non-empty texts, such as {{'dqn': 'DQN'}}, not {labels!r:.80}.")
    keys = ("/".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in labels)
    return ReportOptions(
        labels=dict(zip(keys, labels.values(), strict=True)),
        **{name: REPORT_OPTIONS[name].read(value) for name, value in values.items()},
    )
