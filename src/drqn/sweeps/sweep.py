"""The sweep command: validates the grid, trains the unfinished trials on Ray, and writes a report."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from drqn.commands import report
from drqn.commands.results import SweepResult
from drqn.errors import Interrupted, RunFailed
from drqn.runtime.console import print_message, print_table
from drqn.runtime.ray_cluster.connection import connect_ray, validate_address
from drqn.runtime.ray_cluster.nodes import list_worker_nodes, validate_shared_paths
from drqn.runtime.signals import StopRequest
from drqn.sweeps import grid, resources
from drqn.sweeps.gpus import remove_unusable_gpus
from drqn.sweeps.identity import INPUT_PATH_SETTINGS
from drqn.sweeps.options import Options
from drqn.sweeps.runner import TrialRunner
from drqn.sweeps.trials import Trial, TrialPlanner, format_settings
from drqn.sweeps.worker import get_log_path


def sweep(flags: Mapping[str, Any], options: Options, started: float) -> SweepResult:
    """`started` is the value of `time.monotonic()` when the command began."""
    trials = TrialPlanner().plan_trials(grid.expand_grid(flags))
    config, unfinished_trials = trials[0].config, [trial for trial in trials if not trial.is_finished]
    validate_address(config.ray_address)
    resources.validate_device(config.device, options.gpus_per_run)
    report_path = report.validate_output(options.report or Path(config.model_dir, report.DEFAULT_OUTPUT), "report")

    runner, signal_number = None, 0
    if options.dry_run:
        _print_trials(trials)
    elif unfinished_trials:
        runner, signal_number = _train_trials(unfinished_trials, len(trials), options)
    else:
        print_message(f"All {len(trials)} runs have already finished.")
    trained_names = {trial.name for trial in runner.finished_trials} if runner else set()
    finished_directories = [trial.directory for trial in trials if trial.is_finished or trial.name in trained_names]
    has_report = bool(finished_directories) and not (signal_number or options.dry_run)
    varied_names = list(dict.fromkeys(name for trial in trials for name in trial.point.varied_settings))
    result = SweepResult(
        runs=[str(trial.directory) for trial in trials],
        finished=list(map(str, finished_directories)),
        failed=runner.errors if runner else {},
        report=str(report_path) if has_report else None,
        aggregates=_report_results(finished_directories, report_path, varied_names) if has_report else [],
        seconds=time.monotonic() - started,
    )
    if signal_number:
        raise Interrupted(signal_number, result)
    return result


def _print_trials(trials: Sequence[Trial]) -> None:
    statuses = [
        "finished" if trial.is_finished else f"at step {trial.saved_steps:,}" if trial.saved_steps else "new"
        for trial in trials
    ]
    name_width, status_width = max(len(trial.name) for trial in trials), max(map(len, statuses))
    for trial, status in zip(trials, statuses, strict=True):
        settings = format_settings({name: getattr(trial.config, name) for name in trial.point.varied_settings})
        gigabytes = trial.estimated_bytes / 1e9
        print_message(f"{trial.name:<{name_width}}  {status:<{status_width}}  {gigabytes:4.1f} GB  {settings}".rstrip())
    remaining_steps = [trial.config.steps - trial.saved_steps for trial in trials if not trial.is_finished]
    print_message(
        f"{len(trials):,} run{'s' * (len(trials) > 1)}, of which {len(remaining_steps):,} to train, "
        f"for {sum(remaining_steps):,} steps in total."
    )


def _train_trials(trials: Sequence[Trial], total_count: int, options: Options) -> tuple[TrialRunner, int]:
    """Returns the runner, and the number of the signal that interrupted it or 0."""
    config, model_dir, log_directory = trials[0].config, trials[0].directory.parent, get_log_path(trials[0]).parent
    with connect_ray(config.ray_address):
        nodes = list_worker_nodes()
        if config.device.lower() != "cpu" and options.gpus_per_run != 0:
            nodes = remove_unusable_gpus(nodes)
        requests = resources.compute_requests(trials, nodes, options)
        input_paths = {
            path: name
            for trial in trials
            for name, path in trial.absolute_paths.items()
            if name in INPUT_PATH_SETTINGS and Path(path).exists()
        }
        validate_shared_paths(nodes, model_dir, input_paths)
        try:
            log_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunFailed(f"Cannot create {log_directory}: {error.strerror}. Choose another --model_dir.") from None
        cpu_count, memory_bytes, gpu_fraction = max(requests)
        print_table(
            {
                "Runs": f"{len(trials):,} to train, {total_count - len(trials):,} already finished",
                "Ray": f"{config.ray_address or 'local'}: nodes {len(nodes)}, "
                f"CPUs {sum(node.cores for node in nodes)}, GPUs {sum(node.gpus for node in nodes)}",
                "Per run": f"CPUs {cpu_count}, GPUs {gpu_fraction:g}, up to {memory_bytes / 1e9:.1f} GB",
                "Directory": model_dir,
                "Output": log_directory,
            }
        )
        runner = TrialRunner(trials, requests, options.retries)
        with StopRequest() as stop_request:
            runner.run_trials(stop_request)
    return runner, stop_request.signal


def _report_results(
    directories: Sequence[Path], report_path: Path, varied_names: Sequence[str]
) -> list[dict[str, Any]]:
    """Writes the report, prints its score tables, and returns `SweepResult.aggregates`."""
    from drqn.reports import aggregation, tables
    from drqn.reports.content import build_report
    from drqn.reports.options import ReportOptions
    from drqn.reports.text import format_table

    split_by = [name for name in varied_names if name not in ("seed", "env_name")]
    content = build_report(directories, ReportOptions(scores="training"), split_by)
    report.write_report(content, [report_path])
    comparisons = content.comparisons
    aggregates = aggregation.compute_aggregates(comparisons)
    for table in (tables.build_per_env_table(comparisons), *tables.build_aggregate_tables(aggregates)):
        print_message("\n".join(["", table.title, *format_table(table)]))
    print_message(f"\nReport: {report_path}")
    return [aggregate.to_dict() for aggregate in aggregates]
