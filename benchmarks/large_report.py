"""Times `drqn report` on many long synthetic runs in a temporary directory."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import (
    MAIN_COMMAND,
    Row,
    format_median_and_range,
    parse_positive_int,
    print_progress,
    print_table,
    run_process,
)

from drqn.commands.report import OUTPUT_SUFFIXES
from drqn.config import Config

LOG_INTERVALS = (Config().test_step, Config().eval_freq)
# Runs in a subprocess, so that the measurement includes startup time.
REPORT_COMMAND = [*MAIN_COMMAND, "report"]


def write_synthetic_run(directory: Path, step_count: int, episode_length: int, seed: int, group_index: int) -> None:
    rng = np.random.default_rng(seed)
    episode_count = max(1, step_count // episode_length)
    settings = Config(env_name="Breakout", seed=seed, learning_rate=(group_index + 1) / 10_000).get_model_settings()
    mean_scores = rng.uniform(250, 350) / (1 + np.exp(4 - np.linspace(0, 6 + group_index, episode_count)))
    scores = rng.poisson(mean_scores * rng.uniform(0.2, 1.8, episode_count))
    lengths = 150 + 3 * scores
    lengths = np.ceil(lengths * step_count / lengths.sum())
    steps = lengths.cumsum()
    seconds = steps / rng.uniform(1500, 2000)
    episodes = np.column_stack([steps, seconds, scores, lengths, np.zeros(episode_count)])
    summary_steps, evaluation_steps = (np.arange(interval, step_count + 1, interval) for interval in LOG_INTERVALS)
    summary_seconds, evaluation_seconds = (np.interp(x, steps, seconds) for x in (summary_steps, evaluation_steps))
    evaluation_scores = np.interp(evaluation_steps, steps, mean_scores)
    logs = {
        "games.csv": ("steps,seconds,score,length,truncated", episodes),
        "summaries.csv": (
            "steps,seconds,epsilon",
            np.column_stack([summary_steps, summary_seconds, np.full(len(summary_steps), 0.02)]),
        ),
        "evaluations.csv": (
            "steps,seconds,score,held_out_q",
            np.column_stack([evaluation_steps, evaluation_seconds, evaluation_scores, evaluation_scores]),
        ),
    }
    directory.mkdir(parents=True)
    (directory / "settings.json").write_text(json.dumps(settings), "utf-8")
    for name, (header, rows) in logs.items():
        np.savetxt(directory / name, rows, "%.9g", ",", header=header, comments="")


def time_report(model_dir: Path, output_path: Path, repeats: int) -> Row:
    elapsed_seconds, cpu_seconds = [], []
    for _ in range(repeats):
        start_time, start = time.perf_counter(), os.times()
        run_process([*REPORT_COMMAND, str(model_dir), f"--output={output_path}"])
        end = os.times()
        elapsed_seconds.append(time.perf_counter() - start_time)
        cpu_seconds.append(end.children_user + end.children_system - start.children_user - start.children_system)
    details = f"{format_median_and_range(cpu_seconds)} s of CPU time, {output_path.stat().st_size / 1e6:.2f} MB"
    return Row(f"Seconds for {output_path.name}", format_median_and_range(elapsed_seconds), details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=parse_positive_int, default=200)
    parser.add_argument("--steps", type=parse_positive_int, default=1_000_000, help="steps per run")
    parser.add_argument("--episode_length", type=parse_positive_int, default=200, help="mean steps per episode")
    parser.add_argument("--seeds", type=parse_positive_int, default=5, help="runs per group; 1 gives the most curves")
    parser.add_argument("--repeats", type=parse_positive_int, default=3)
    parser.add_argument("--directory", type=Path, help="a directory in which to keep the reports")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_dir = Path(temporary_directory, "runs")
        print_progress(f"Generating {options.runs} runs of {options.steps:,} steps")
        for seed in range(options.runs):
            run_directory = model_dir / f"run-{seed:03}"
            write_synthetic_run(run_directory, options.steps, options.episode_length, seed, seed // options.seeds)
        output_paths = (Path(options.directory or temporary_directory, f"report{suffix}") for suffix in OUTPUT_SUFFIXES)
        print_table(time_report(model_dir, output_path, options.repeats) for output_path in output_paths)


if __name__ == "__main__":
    main()
