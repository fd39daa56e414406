"""Measures checkpoint size, memory, resuming, saving and throughput with a full replay buffer of Breakout frames.

Each measurement resumes a separate copy of the filled run, so that the measurements are independent.
"""

import argparse
import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import harness
import psutil
from harness import (
    Row,
    Settings,
    compute_ratios,
    format_median_and_range,
    get_constant_epsilon_settings,
    parse_positive_int,
    print_progress,
)

from drqn.config import Config
from drqn.storage.checkpoint import read_saved_steps

NO_UPDATES = {"train_start": 10**12}
SMALL_STEP_COUNT = 1_000  # In a nearly empty replay buffer.
WINDOW_STEPS = 500  # Memory is the median over this many steps.
WARMUP_UPDATES = 100  # TensorFlow's memory grows during the first updates.


class MemorySample(NamedTuple):
    steps: int
    resident_bytes: int


class Benchmark:
    def __init__(self, options: argparse.Namespace, temporary_directory: Path) -> None:
        self.options = options
        self._temporary_directory = temporary_directory
        self._common_settings = {"log_dir": temporary_directory / "logs", "device": options.device}
        self.full_run = self.fill_replay("full", options.mem_size, options.mem_size, options.directory)

    def fill_replay(self, name: str, mem_size: int, steps: int, model_dir: Path | None = None) -> Path:
        """Takes `steps` random steps without updates, and returns the run directory. An existing run is resumed."""
        print_progress(f"Filling {steps:,} of {mem_size:,} steps")
        settings = {"run_name": f"{name}-{mem_size}", "model_dir": model_dir or self._temporary_directory, "seed": 1}
        settings |= {"mem_size": mem_size, "steps": steps, **NO_UPDATES, **get_constant_epsilon_settings(1)}
        return Path(harness.run_command(self._common_settings | settings)["run"])

    @contextlib.contextmanager
    def copy_run(self, source_run: Path, steps: int, **overrides: object) -> Iterator[tuple[Path, Settings]]:
        """Yields a temporary copy of `source_run`, and the settings that train it for `steps` more steps."""
        start_step = read_saved_steps(source_run)
        with tempfile.TemporaryDirectory(dir=self._temporary_directory) as parent:
            run_directory = Path(shutil.copytree(source_run, Path(parent) / source_run.name))
            if hasattr(os, "sync"):
                os.sync()  # Otherwise the first checkpoint would wait for the copy to be flushed.
            settings = {"restore": run_directory, "steps": start_step + steps, "train_start": start_step}
            settings |= {**get_constant_epsilon_settings(0.02), "log_dir": Path(parent) / "logs"}
            yield run_directory, self._common_settings | settings | overrides


def sample_memory(run_directory: Path, settings: Settings) -> list[MemorySample]:
    """Runs the command, and polls its resident memory and its logged step count."""
    samples = []
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(harness.build_command(settings), stdout=output, stderr=subprocess.STDOUT)
        try:
            while process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    samples.append(MemorySample(harness.read_logged_steps(run_directory), process.memory_info().rss))
                time.sleep(0.02)
        finally:
            if process.poll() is None:
                process.kill()
        if status := process.wait():
            output.seek(0)
            sys.exit(f"The run exited with status {status}:\n{output.read().decode(errors='replace')[-3000:]}")
    return samples


def compute_median_memory(samples: list[MemorySample], start_step: int) -> float:
    steps = range(start_step, start_step + WINDOW_STEPS)
    return statistics.median(sample.resident_bytes for sample in samples if sample.steps in steps)


def format_peak_memory(samples: list[MemorySample]) -> str:
    return f"{max(sample.resident_bytes for sample in samples) / 1e9:.2f} GB"


def sample_training_memory(
    benchmark: Benchmark, source_run: Path, steps: int, train_freq: int
) -> tuple[list[MemorySample], int]:
    """Trains for a warm-up and `steps` more steps. Returns the samples, and the step at which the warm-up ends."""
    warmup_steps = WARMUP_UPDATES * train_freq
    # The second window keeps the final checkpoint out of the last measured window.
    total_steps = warmup_steps + steps + 2 * WINDOW_STEPS
    with benchmark.copy_run(source_run, total_steps, train_freq=train_freq, test_step=WINDOW_STEPS) as copied_run:
        return sample_memory(*copied_run), read_saved_steps(source_run) + warmup_steps


def measure_checkpoint_size(benchmark: Benchmark) -> Iterator[Row]:
    # Trains first, so that the optimizer's slots are not all zero.
    with benchmark.copy_run(benchmark.full_run, 64) as (run_directory, settings):
        harness.run_command(settings)
        total_megabytes, replay_megabytes = (
            sum(path.stat().st_size for path in (run_directory / "checkpoint").glob(pattern)) / 1e6
            for pattern in ("*", "replay-*")
        )
    yield Row("Checkpoint size", f"{total_megabytes:,.0f} MB", f"of which replay {replay_megabytes:,.0f} MB")


def measure_memory(benchmark: Benchmark) -> Iterator[Row]:
    # The reference run has a small capacity, so the result does not depend on when pages become resident.
    small_run = benchmark.fill_replay("small", SMALL_STEP_COUNT, SMALL_STEP_COUNT)
    train_freq = Config().train_freq
    samples, start_step = sample_training_memory(benchmark, benchmark.full_run, 0, train_freq)
    full_bytes = compute_median_memory(samples, start_step)
    small_bytes = compute_median_memory(*sample_training_memory(benchmark, small_run, 0, train_freq))
    yield Row(
        "Memory per stored step",
        f"{(full_bytes - small_bytes) / (benchmark.options.mem_size - SMALL_STEP_COUNT) / 1e3:.2f} KB",
        f"{full_bytes / 1e9:.3f} GB resident; {small_bytes / 1e9:.3f} GB with mem_size={SMALL_STEP_COUNT}",
    )
    yield Row("Peak resident memory while resuming, training and saving", format_peak_memory(samples))


def measure_resume(benchmark: Benchmark) -> Iterator[Row]:
    process_seconds, reported_seconds = [], []
    for _ in range(benchmark.options.repeats):
        with benchmark.copy_run(benchmark.full_run, 1, **NO_UPDATES) as (_, settings):
            start_time = time.perf_counter()
            reported_seconds.append(harness.run_command(settings)["seconds"])
            process_seconds.append(time.perf_counter() - start_time)
    yield Row(
        "Resume from cached files, with one step, a checkpoint and exit",
        format_median_and_range(process_seconds, "{:.1f} s"),
        f"{format_median_and_range(reported_seconds, '{:.1f} s')} as reported by the run",
    )


def measure_checkpoint_stall(benchmark: Benchmark) -> Iterator[Row]:
    interval = benchmark.options.interval or benchmark.options.mem_size // 5
    start_step = read_saved_steps(benchmark.full_run)
    # Ends after the last periodic checkpoint, which would otherwise also be the final one.
    end_step = (math.ceil(start_step / interval) + benchmark.options.repeats) * interval + 64
    # Random actions and infrequent updates add timesteps quickly.
    overrides = {"checkpoint_freq": interval, "train_freq": max(1, interval // 10), **get_constant_epsilon_settings(1)}
    with benchmark.copy_run(benchmark.full_run, end_step - start_step, **overrides) as (run_directory, settings):
        samples = sample_memory(run_directory, settings)
        steps, seconds = (harness.read_column(run_directory / "checkpoints.csv", name) for name in ("steps", "seconds"))
    stall_seconds = [
        duration
        for previous_step, step, duration in zip(steps, steps[1:], seconds[1:], strict=False)
        if start_step < step < end_step and step - previous_step >= 0.9 * interval
    ]
    if not stall_seconds:
        sys.exit(f"Time-based checkpoints were saved before --interval={interval} was reached. Decrease it.")
    yield Row(
        "Stall of a periodic checkpoint",
        format_median_and_range(stall_seconds, "{:.2f} s"),
        f"{len(stall_seconds)} checkpoints of {interval:,} new steps; peak memory {format_peak_memory(samples)}",
    )


def measure_throughput(benchmark: Benchmark) -> Iterator[Row]:
    empty_run = benchmark.fill_replay("empty", benchmark.options.mem_size, SMALL_STEP_COUNT)
    full_rates, empty_rates = [], []
    for _ in range(benchmark.options.repeats):
        for source_run, rates in ((benchmark.full_run, full_rates), (empty_run, empty_rates)):
            with benchmark.copy_run(source_run, benchmark.options.speed_steps) as (_, settings):
                rates.append(harness.run_command(settings)["steps_per_second"])
            print_progress(f"{source_run.name}: {rates[-1]:,.1f} steps/s")
    yield Row(
        "Throughput, full ÷ nearly empty",
        format_median_and_range(compute_ratios(full_rates, empty_rates), "{:.1%}"),
        f"{format_median_and_range(full_rates)} steps/s; nearly empty {format_median_and_range(empty_rates)}",
    )


def measure_memory_growth(benchmark: Benchmark) -> Iterator[Row]:
    steps, train_freq = benchmark.options.growth_steps, benchmark.options.growth_train_freq
    samples, start_step = sample_training_memory(benchmark, benchmark.full_run, steps, train_freq)
    start_bytes, end_bytes = (compute_median_memory(samples, step) for step in (start_step, start_step + steps))
    yield Row(
        f"Growth of resident memory in {steps:,} steps",
        f"{end_bytes / start_bytes - 1:+.2%}",
        f"{start_bytes / 1e9:.3f} to {end_bytes / 1e9:.3f} GB; peak {format_peak_memory(samples)}; "
        f"{train_freq} steps per update",
    )


SECTIONS = {
    "size": measure_checkpoint_size,
    "memory": measure_memory,
    "resume": measure_resume,
    "stall": measure_checkpoint_stall,
    "speed": measure_throughput,
    "growth": measure_memory_growth,
}


def main() -> None:
    defaults = Config()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--directory", type=Path, help="a directory in which to keep the filled run for reuse")
    parser.add_argument("--mem_size", type=parse_positive_int, default=defaults.replay_capacity, help="in steps")
    parser.add_argument("--repeats", type=parse_positive_int, default=3, help="measurements per row")
    parser.add_argument("--interval", type=parse_positive_int, help="steps between checkpoints, else mem_size / 5")
    parser.add_argument("--speed_steps", type=parse_positive_int, default=2_400, help="steps per run in speed")
    parser.add_argument("--growth_steps", type=parse_positive_int, default=100_000, help="steps in growth")
    parser.add_argument(
        "--growth_train_freq", type=parse_positive_int, default=defaults.train_freq, help="steps per update in growth"
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="for training")
    options = harness.parse_with_sections(parser, SECTIONS)
    if options.mem_size < 2 * SMALL_STEP_COUNT:
        parser.error(f"--mem_size must be at least {2 * SMALL_STEP_COUNT}.")
    if options.directory:
        options.directory.mkdir(parents=True, exist_ok=True)
    # Prefers --directory, because the system's temporary directory may be a tmpfs.
    with tempfile.TemporaryDirectory(prefix="drqn-replay-", dir=options.directory) as temporary_directory:
        benchmark = Benchmark(options, Path(temporary_directory))
        print(f"Device: {options.device}. Replay: {options.mem_size:,} steps.")
        harness.print_table(row for name in options.sections for row in SECTIONS[name](benchmark))


if __name__ == "__main__":
    main()
