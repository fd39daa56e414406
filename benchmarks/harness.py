"""Shared by the benchmarks: runs the drqn command, reads its logs, and prints Markdown tables."""

import argparse
import csv
import json
import math
import platform
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drqn.runtime.machine import count_usable_cores, supports_bfloat16

ROOT = Path(__file__).resolve().parents[1]
MAIN_COMMAND = [sys.executable, str(ROOT / "main.py")]
API_SCRIPT = """
import dataclasses, json, sys
sys.path.insert(0, sys.argv[1])
import drqn
result = drqn.train(**json.loads(sys.argv[2]))
print("\\n" + json.dumps(dataclasses.asdict(result), default=str))
"""

Settings = Mapping[str, Any]
Result = dict[str, Any]


class Row(NamedTuple):
    name: str
    result: str
    details: str = ""


class ThroughputMeter:
    """Chooses step counts so that each run's timed part takes about `target_seconds`."""

    def __init__(self, target_seconds: float) -> None:
        self._target_seconds = target_seconds
        self._step_counts: dict[str, int] = {}

    def measure_rate(self, name: str, run_steps: Callable[[int], tuple[int, float]], estimated_rate: float) -> float:
        """Returns steps per second. `run_steps` takes a step count, and returns the steps taken and their rate.

        The first run of `name` is sized by `estimated_rate`. A run shorter than half of the target is repeated.
        """
        requested_steps = self._step_counts.get(name) or math.ceil(estimated_rate * self._target_seconds)
        while True:
            step_count, rate = run_steps(requested_steps)
            seconds = step_count / rate
            print_progress(f"{name}: {rate:,.1f} steps/s for {seconds:.1f} s")
            requested_steps = self._step_counts[name] = math.ceil(requested_steps * self._target_seconds / seconds)
            if seconds >= self._target_seconds / 2:
                return rate


def format_flags(settings: Settings) -> list[str]:
    return [*(f"--{name}={value}" for name, value in settings.items()), "--json"]


def build_command(settings: Settings, checkout: Path = ROOT) -> list[str]:
    return [sys.executable, str(checkout / "main.py"), *format_flags(settings)]


def get_directory_settings(parent: Path) -> dict[str, Path]:
    return {"model_dir": parent / "runs", "log_dir": parent / "logs"}


def get_constant_epsilon_settings(epsilon: float) -> dict[str, float]:
    return {"epsilon_start": epsilon, "epsilon_end": epsilon}


def run_process(arguments: Sequence[str], expected_status: int = 0, **options: Any) -> str:
    """Returns the standard output, or exits if the status is not `expected_status`. `options` go to subprocess.run."""
    process = subprocess.run(arguments, capture_output=True, encoding="utf-8", errors="replace", **options)
    if process.returncode != expected_status:
        sys.exit(f"{shlex.join(arguments)}\nexited with status {process.returncode}:\n{process.stderr[-3000:]}")
    return process.stdout


def run_command(settings: Settings, checkout: Path = ROOT) -> Result:
    return json.loads(run_process(build_command(settings, checkout)))


def run_api(settings: Settings) -> Result:
    """Calls drqn.train in a subprocess, because TensorFlow's thread counts can be set only once per process."""
    output = run_process([sys.executable, "-c", API_SCRIPT, str(ROOT / "src"), json.dumps(settings, default=str)])
    return json.loads(output.splitlines()[-1])


def read_complete_lines(log_path: Path) -> list[str]:
    """The log of an active or killed run may be missing, or end with a partial line."""
    try:
        return log_path.read_text("utf-8").split("\n")[:-1]
    except FileNotFoundError:
        return []


def read_column(log_path: Path, name: str) -> list[float]:
    return [float(row[name]) for row in csv.DictReader(read_complete_lines(log_path))]


def read_logged_steps(run_directory: Path) -> int:
    """Returns the step count of the latest summary, or 0 if there is none."""
    rows = read_complete_lines(run_directory / "summaries.csv")[1:]
    return int(rows[-1].partition(",")[0]) if rows else 0


def parse_with_sections(parser: argparse.ArgumentParser, sections: Collection[str]) -> argparse.Namespace:
    """Parses the arguments. The result's `sections` lists the selected names in the order of `sections`."""
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)} (default: all)")
    options = parser.parse_intermixed_args()
    if unknown_names := set(options.sections) - set(sections):
        parser.error(f"Unknown section {min(unknown_names)!r}. Choose from {', '.join(sections)}.")
    options.sections = [name for name in sections if name in (options.sections or sections)]
    return options


def parse_positive_int(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, not {text!r}")
    return int(text)


def parse_names(text: str) -> list[str]:
    """Splits a comma-separated list, and removes duplicates."""
    if not (names := list(dict.fromkeys(text.replace(",", " ").split()))):
        raise argparse.ArgumentTypeError("must list at least one value")
    return names


def parse_seeds(text: str) -> list[int]:
    if not all(name.isdecimal() for name in parse_names(text)):
        raise argparse.ArgumentTypeError(f"must be comma-separated integers, such as 1,2,3, not {text!r}")
    return list(dict.fromkeys(map(int, parse_names(text))))


def compute_ratios(values: Sequence[float], references: Sequence[float]) -> list[float]:
    """Divides each value by the reference measured next to it, which cancels drift in the machine's speed."""
    return [value / reference for value, reference in zip(values, references, strict=True)]


def format_median_and_range(values: Sequence[float], template: str = "{:,.1f}") -> str:
    median, minimum, maximum = (template.format(reduce(values)) for reduce in (statistics.median, min, max))
    return median if len(values) == 1 else f"{median} ({minimum} to {maximum})"


def describe_processor() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    name = match[1] if match else platform.processor() or platform.machine()
    return f"Processor: {name}. Cores: {count_usable_cores()}. Bfloat16: {'yes' if supports_bfloat16() else 'no'}."


def print_progress(text: str) -> None:
    """Prints to standard error, so that standard output contains only the results."""
    print(text, file=sys.stderr, flush=True)


def format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_header(columns: Sequence[str]) -> str:
    return f"{describe_processor()}\n\n{format_row(columns)}\n{'|---' * len(columns)}|"


def print_table(
    rows: Iterable[Sequence[str]], columns: Sequence[str] = ("Measurement", "Median (min to max)", "Details")
) -> None:
    """Prints each row as soon as it is generated, so that a later failure does not lose it."""
    print(format_header(columns), flush=True)
    for row in rows:
        print(format_row(row), flush=True)
