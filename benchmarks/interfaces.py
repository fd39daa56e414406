"""Times start-up, play, evaluation and video, each with a small and a large workload. speed.py runs it."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness
from harness import Row, Settings, format_median_and_range

from drqn.commands.resolve import resolve_new_run_config

DQN_MODEL = harness.ROOT / "pretrained_models" / "pong-dqn.keras"
DRQN_MODEL = harness.ROOT / "pretrained_models" / "pong-flicker-drqn.keras"
EVALUATION_STEP = 256
SIZES = ("small", "large")


class Timing(NamedTuple):
    seconds: float
    details: str = ""


def time_process(arguments: Sequence[str], expected_status: int, settings: Settings, directory: Path) -> Timing:
    start_time = time.perf_counter()
    harness.run_process(arguments, expected_status)
    return Timing(time.perf_counter() - start_time)


def time_first_step(overrides: Settings, settings: Settings, directory: Path) -> Timing:
    """With max_steps=1, the first step ends an episode, and so writes the first row of games.csv."""
    steps = 2 * resolve_new_run_config(dict(overrides)).num_envs
    settings = {**settings, **overrides, **harness.get_directory_settings(directory)}
    command = harness.build_command({**settings, "run_name": "startup", "max_steps": 1, "steps": steps})
    log_path, output_path = settings["model_dir"] / "startup" / "games.csv", directory / "output.txt"
    start_time = time.perf_counter()
    with output_path.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        while process.poll() is None and not log_path.exists():
            time.sleep(0.01)
        seconds = time.perf_counter() - start_time
    if process.returncode or not log_path.exists():
        sys.exit(f"The run failed with status {process.returncode}:\n{output_path.read_text(errors='replace')}")
    return Timing(seconds, f"{time.perf_counter() - start_time:.1f} s with the final checkpoint and exit")


def time_play(overrides: Settings, settings: Settings, directory: Path) -> Timing:
    """Times the whole command. A `video` override is a file name in `directory`."""
    settings = {**settings, "train": False, "render": False, "net_path": DQN_MODEL, **overrides}
    if "video" in settings:
        settings["video"] = directory / settings["video"]
    start_time = time.perf_counter()
    result = harness.run_command(settings)
    seconds = time.perf_counter() - start_time
    details = f"{result['steps']:,} steps at {result['steps_per_second']:,.0f} steps/s"
    if "video" in settings:
        details += f"; {settings['video'].stat().st_size / 1e6:.1f} MB"
    return Timing(seconds, details)


def time_evaluation(overrides: Settings, settings: Settings, directory: Path) -> Timing:
    """The evaluation directly follows the summary of the same step, and both log the elapsed time."""
    intervals = dict.fromkeys(("steps", "test_step", "eval_freq"), EVALUATION_STEP)
    settings = {**settings, **harness.get_directory_settings(directory), "net_path": DQN_MODEL}
    run_directory = Path(harness.run_command({**settings, **intervals, **overrides})["run"])
    start, end = (harness.read_column(run_directory / name, "seconds") for name in ("summaries.csv", "evaluations.csv"))
    return Timing(end[0] - start[0], "the run's first evaluation, which includes tracing")


# By size, then by row name. Each function takes the common settings and an empty directory.
WORKLOADS: dict[str, dict[str, Callable[[Settings, Path], Timing]]] = {
    "small": {
        "Python alone": partial(time_process, [sys.executable, "-c", "pass"], 0),
        "`-h`": partial(time_process, [*harness.MAIN_COMMAND, "-h"], 0),
        "An invalid flag": partial(time_process, [*harness.MAIN_COMMAND, "--batch_size=0"], 2),
        "Start-up to the first step, `fast`": partial(time_first_step, {"preset": "fast"}),
        "Play, 1 episode of 100 steps": partial(time_play, {"episodes": 1, "max_steps": 100}),
        "Evaluation, 1 episode of 100 steps": partial(time_evaluation, {"eval_episodes": 1, "max_steps": 100}),
        "Video, MP4 of 100 steps": partial(time_play, {"episodes": 1, "max_steps": 100, "video": "video.mp4"}),
    },
    "large": {
        "Start-up to the first step, default settings": partial(time_first_step, {}),
        "Start-up to the first step, `fast` DRQN": partial(time_first_step, {"preset": "fast", "network_type": "drqn"}),
        "Play, 30 Pong episodes": partial(time_play, {"episodes": 30}),
        "Play, 30 Pong episodes, DRQN": partial(time_play, {"episodes": 30, "net_path": DRQN_MODEL}),
        "Evaluation, 8 Pong episodes": partial(time_evaluation, {"eval_episodes": 8}),
        "Video, MP4 of a Pong episode": partial(time_play, {"episodes": 1, "video": "video.mp4"}),
        "Video, MP4 with the panel": partial(time_play, {"episodes": 1, "video": "video.mp4", "panel": True}),
        "Video, GIF of a Pong episode": partial(time_play, {"episodes": 1, "video": "video.gif"}),
    },
}


def measure_interfaces(sizes: Sequence[str], settings: Settings, repeats: int) -> Iterator[Row]:
    """A row's details are those of its last repeat."""
    for size in sizes:
        for name, time_workload in WORKLOADS[size].items():
            timings = []
            for _ in range(repeats):
                with tempfile.TemporaryDirectory(prefix="drqn-interface-") as directory:
                    timings.append(time_workload(settings, Path(directory)))
            yield Row(
                name, format_median_and_range([timing.seconds for timing in timings], "{:.2f} s"), timings[-1].details
            )
