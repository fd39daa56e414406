"""Measures the steps per second of --preset=fast against a git revision, and on 1, 2, 4, ... cores.

Both revisions use their own preset, with epsilon at its final value from the start. They must have the same network,
and train on the same number of samples per step. Use an idle machine.
"""

import argparse
import contextlib
import io
import json
import math
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import harness
import limits
import psutil
from harness import Result, Row, compute_ratios, format_median_and_range, parse_names, parse_positive_int

from drqn.commands.resolve import resolve_new_run_config
from drqn.config import Config
from drqn.config.declaration import Scope
from drqn.config.settings import SETTINGS
from drqn.errors import BadInput
from drqn.runtime.machine import count_usable_cores

NETWORK_TYPES = ("dqn", "drqn")
TRAIN_START = 1_024
MIN_TIMED_STEPS = 512
ESTIMATED_RATE_PER_CORE = 400  # In steps per second. It only determines the length of a first run.
UPDATE_COUNT_TOLERANCE = 0.1


class Variant(NamedTuple):
    name: str
    checkout: Path
    core_count: int


def extract_revision(revision: str, directory: Path) -> Path:
    archive_path, checkout = directory / "baseline.zip", directory / "baseline"
    command = ["git", "archive", f"--output={archive_path}", "--end-of-options", revision, "main.py", "src"]
    harness.run_process(command, cwd=harness.ROOT)
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(checkout)
    return checkout


@contextlib.contextmanager
def restrict_cores(core_count: int) -> Iterator[None]:
    """Sets this process's CPU affinity, which its children inherit."""
    if core_count == count_usable_cores():
        yield
        return
    process = psutil.Process()
    allowed_cores = process.cpu_affinity()
    process.cpu_affinity(allowed_cores[:core_count])
    try:
        yield
    finally:
        process.cpu_affinity(allowed_cores)


def count_stored_weights(model_path: str) -> int:
    with zipfile.ZipFile(model_path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        sizes: list[int] = []
        file.visititems(lambda _, item: sizes.append(item.size) if isinstance(item, h5py.Dataset) else None)
    return sum(sizes)


def read_workload(result: Result) -> dict[str, Any]:
    """Returns a finished run's network settings, weight count and samples per step."""
    settings = json.loads(json.dumps(Config().get_model_settings()))  # For the settings that a revision lacks.
    settings |= json.loads(Path(result["run"], "settings.json").read_bytes())
    expected_updates = (result["steps"] - settings["train_start"]) / settings["train_freq"]
    if not math.isclose(result["updates"], expected_updates, rel_tol=UPDATE_COUNT_TOLERANCE, abs_tol=2):
        sys.exit(f"{result['run']} made {result['updates']} updates, but train_freq requires {expected_updates:.0f}.")
    training_length = settings["states_to_update"] if settings["network_type"] == "drqn" else 1
    # value_limit scales the head's output, and older revisions save it as null.
    names = [
        name for name in Config().values(Scope.NETWORK) if not SETTINGS[name].is_internal and name != "value_limit"
    ]
    return {name: settings[name] for name in names} | {
        "weight_count": count_stored_weights(result["model"]),
        "samples_per_step": settings["batch_size"] * training_length / settings["train_freq"],
    }


class Benchmark:
    def __init__(self, seconds: float, device: str) -> None:
        self.workloads: dict[tuple[str, str], dict[str, Any]] = {}  # By network type and game.
        self._meter = harness.ThroughputMeter(seconds)
        self._device = device

    def measure_rate(self, variant: Variant, network_type: str, game: str, seed: int) -> float:
        settings = {"preset": "fast", "network_type": network_type, "env_name": game, "seed": seed}
        settings |= harness.get_constant_epsilon_settings(resolve_new_run_config(settings).epsilon_end)
        settings |= {"train_start": TRAIN_START, "device": self._device}

        def run_steps(steps: int) -> tuple[int, float]:
            steps = max(steps, MIN_TIMED_STEPS)
            with tempfile.TemporaryDirectory(prefix="drqn-fast-") as directory, restrict_cores(variant.core_count):
                directories = harness.get_directory_settings(Path(directory))
                result = harness.run_command(
                    {**settings, **directories, "steps": TRAIN_START + steps}, variant.checkout
                )
                self._verify_workload(variant, (network_type, game), read_workload(result))
            return steps, result["steps_per_second"]

        estimated_rate = ESTIMATED_RATE_PER_CORE * min(variant.core_count, 2)
        return self._meter.measure_rate(f"{network_type.upper()}, {variant.name}", run_steps, estimated_rate)

    def _verify_workload(self, variant: Variant, key: tuple[str, str], workload: dict[str, Any]) -> None:
        expected = self.workloads.setdefault(key, workload)
        if names := [name for name in expected if workload[name] != expected[name]]:
            differences = "; ".join(f"{name}={workload[name]}, expected {expected[name]}" for name in names)
            sys.exit(f"Workload mismatch for {' on '.join(key)} in {variant.name}: {differences}.")


def create_ratio_row(name: str, rates: Sequence[float], references: Sequence[float]) -> Row:
    details = " against ".join(format_median_and_range(values, "{:,.0f}") for values in (rates, references))
    return Row(name, format_median_and_range(compute_ratios(rates, references), "{:.2f}×"), f"{details} steps/s")


def measure_network(options: argparse.Namespace, network_type: str, baseline: Variant | None) -> Iterator[Row]:
    core_count, title = count_usable_cores(), network_type.upper()
    smaller_counts = [2**power for power in range((core_count - 1).bit_length())] if "cores" in options.sections else []
    variants = [
        Variant(f"{count} core{'s' * (count > 1)}", harness.ROOT, count) for count in (*smaller_counts, core_count)
    ]
    single_core, all_cores = variants[0], variants[-1]
    benchmark, rates = Benchmark(options.seconds, options.device), defaultdict(list)
    run_order = [*variants, baseline] if baseline else variants.copy()
    for game in options.games:
        harness.print_progress(f"{title} on {game}")
        for seed in range(1, options.repeats + 1):
            run_order.reverse()  # Balances drift in the machine's speed.
            for variant in run_order:
                rates[variant].append(benchmark.measure_rate(variant, network_type, game, seed))
        if baseline:
            game_rates = (rates[variant][-options.repeats :] for variant in (all_cores, baseline))
            row = create_ratio_row(f"{title} on {game} ÷ {baseline.name}", *game_rates)
            workload = benchmark.workloads[network_type, game]
            suffix = f"; {workload['weight_count']:,} weights, {workload['samples_per_step']:g} samples per step"
            yield row._replace(details=row.details + suffix)
    if baseline:
        yield create_ratio_row(f"**{title} on all games ÷ {baseline.name}**", rates[all_cores], rates[baseline])
    for variant in variants[1:]:
        yield create_ratio_row(f"**{title} on {variant.name} ÷ 1 core**", rates[variant], rates[single_core])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default="b1328f4", help="the git revision to compare with (default: %(default)s)")
    parser.add_argument("--games", type=parse_names, default="Seaquest,Qbert,Phoenix", help="(default: %(default)s)")
    parser.add_argument("--network_type", choices=NETWORK_TYPES, help="(default: both)")
    parser.add_argument("--seconds", type=parse_positive_int, default=10, help="timed duration of a run (default: 10)")
    parser.add_argument("--repeats", type=parse_positive_int, default=1, help="runs per game and variant (default: 1)")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="(default: cpu)")
    options = harness.parse_with_sections(parser, ("baseline", "cores"))
    if "cores" in options.sections and not hasattr(psutil.Process, "cpu_affinity"):
        parser.error("The section cores needs CPU affinity, which this platform lacks. Select the section baseline.")
    try:
        for game in options.games:
            resolve_new_run_config({"preset": "fast", "env_name": game})
    except BadInput as error:
        parser.error(f"--games: {error}")
    with tempfile.TemporaryDirectory(prefix="drqn-baseline-") as directory:
        baseline = None
        if "baseline" in options.sections:
            baseline = Variant(
                options.baseline, extract_revision(options.baseline, Path(directory)), count_usable_cores()
            )
        print(f"Device: {options.device}. Matrix rate: {limits.measure_matrix_rate() / 1e9:.0f} GFLOP/s.")
        network_types = [options.network_type] if options.network_type else NETWORK_TYPES
        harness.print_table(row for name in network_types for row in measure_network(options, name, baseline))


if __name__ == "__main__":
    main()
