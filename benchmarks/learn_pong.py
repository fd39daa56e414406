"""Times whole commands that train on Pong to a target score with --preset=fast. Use an idle machine."""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import harness
import limits

REFERENCE_GFLOPS = 156  # The matrix rate that durations are scaled to.
VARIANTS = {
    "dqn": {"target_score": 18},
    "drqn": {"network_type": "drqn", "target_score": 18},
    "flicker": {"network_type": "drqn", "flicker": 0.5, "target_score": 17},
}
COLUMNS = ("Run", "Seconds", f"Seconds at {REFERENCE_GFLOPS} GFLOP/s", "Steps", "Details")


class Measurement(NamedTuple):
    """Every field is infinite if the run did not reach its target."""

    seconds: float
    scaled_seconds: float
    steps: float

    def format_cells(self) -> list[str]:
        return [f"{value:,.0f}" if math.isfinite(value) else "not reached" for value in self]


def measure_variant(name: str, options: argparse.Namespace, directory: Path) -> Iterator[list[str]]:
    settings = {"preset": "fast", "env_name": "Pong", **VARIANTS[name], **harness.get_directory_settings(directory)}
    if options.steps:
        settings["steps"] = options.steps
    measurements = []
    for seed in options.seeds:
        gflops = limits.measure_matrix_rate() / 1e9
        start_time = time.perf_counter()
        result = harness.run_command({**settings, "seed": seed, "run_name": f"{name}-{seed}"})
        seconds = time.perf_counter() - start_time
        details = f"{gflops:.0f} GFLOP/s"
        if result["reached_target"]:
            measurements.append(Measurement(seconds, seconds * gflops / REFERENCE_GFLOPS, result["steps"]))
        else:
            measurements.append(Measurement(math.inf, math.inf, math.inf))
            details += f"; score {result['score']} after {result['steps']:,} steps and {seconds:,.0f} s"
        yield [f"{name}, seed {seed}", *measurements[-1].format_cells(), details]
    medians = Measurement(*map(statistics.median, zip(*measurements, strict=True)))
    yield [f"**{name}, median**", *medians.format_cells(), "of each column"]
    slowest_index = measurements.index(max(measurements))
    yield [f"**{name}, slowest**", *measurements[slowest_index].format_cells(), f"seed {options.seeds[slowest_index]}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=harness.parse_seeds, default="1,2,3,4,5", help="(default: %(default)s)")
    parser.add_argument("--steps", type=harness.parse_positive_int, help="step limit of a run (default: the preset's)")
    parser.add_argument("--directory", type=Path, help="a new directory in which to keep the runs")
    options = harness.parse_with_sections(parser, VARIANTS)
    if options.directory and options.directory.exists():
        parser.error(f"--directory={options.directory} already exists, so its runs would be resumed. Pass a new path.")
    with tempfile.TemporaryDirectory(prefix="drqn-pong-") as temporary_directory:
        directory = options.directory or Path(temporary_directory)
        rows = (row for name in options.sections for row in measure_variant(name, options, directory))
        harness.print_table(rows, COLUMNS)


if __name__ == "__main__":
    main()
