"""Repeatedly kills a small run with SIGKILL, and verifies that it resumes with one continuous curve."""

import argparse
import contextlib
import itertools
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import harness
from harness import parse_positive_int, print_progress
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drqn.storage.checkpoint import read_saved_steps

ENV_COUNT = 8
CHECKPOINT_INTERVAL = 5 * ENV_COUNT
RUN_SETTINGS = {
    "run_name": "killed",
    "device": "cpu",
    "num_envs": ENV_COUNT,
    "screen_height": 24,
    "screen_width": 24,
    "conv_layers": "4x4x4",
    "dense_layers": 16,
    "batch_size": 8,
    "mem_size": 3 * CHECKPOINT_INTERVAL + 2 * ENV_COUNT,  # Wraps early, and out of phase with the checkpoints.
    "train_start": CHECKPOINT_INTERVAL,
    "max_steps": 40,
    "checkpoint_freq": CHECKPOINT_INTERVAL,
    "test_step": ENV_COUNT,  # One row per vector step records the exact progress of a killed run.
}
STEP_LIMIT = 100_000  # No process reaches it before it is killed, but it bounds an orphaned process.
TIMEOUT_SECONDS = 180
KILL_PHASES = ("during startup", "while writing a file", "during training", "during a checkpoint")


class VerificationError(Exception):
    pass


def verify_condition(condition: object, message: str) -> None:
    if not condition:
        raise VerificationError(message)


class KillResumeHarness:
    """One run directory, and the successive training processes that resume it."""

    def __init__(self, directory: Path, rng: random.Random) -> None:
        self._settings = {**RUN_SETTINGS, **harness.get_directory_settings(directory), "seed": rng.randrange(2**31)}
        self.run_directory: Path = self._settings["model_dir"] / self._settings["run_name"]
        self.log_dir: Path = self._settings["log_dir"]
        self._output_path = directory / "output.txt"
        self._rng = rng
        self._startup_seconds = 4.0  # An estimate, until a startup has been timed.
        self._saved_steps: int | None = None

    def read_output(self) -> str:
        return self._output_path.read_text("utf-8", errors="replace")

    def start_and_kill(self, phase: str) -> tuple[int, bool]:
        """Starts a process and kills it in `phase`. Returns the lost step count, and whether a partial file remains."""
        stale_files = self._list_partial_files()
        with self._start_process((self._saved_steps or 0) + STEP_LIMIT) as process:
            if phase == "during startup":
                # Biased toward long delays, because all short delays end during the TensorFlow import.
                delay = self._rng.triangular(0, self._startup_seconds, self._startup_seconds)
                deadline = time.monotonic() + delay
                self._wait_until(process, lambda: time.monotonic() > deadline or self._has_started(), "start")
            else:
                self._wait_for_training(process)
                time.sleep(self._rng.uniform(0, 1))
                if phase != "during training":
                    self._wait_until(
                        process, lambda: self._list_partial_files() - stale_files, "write a file", poll_interval=0.0002
                    )
                if phase == "during a checkpoint":  # Also between files, and while the old ones are removed.
                    seconds = harness.read_column(self.run_directory / "checkpoints.csv", "seconds") or [0]
                    time.sleep(self._rng.uniform(0, seconds[-1]))
            verify_condition(
                process.poll() is None, f"The process exited with status {process.returncode} before it was killed."
            )
        if self._has_started():
            self._check_resumed()
        return self._check_lost_steps(), bool(self._list_partial_files() - stale_files)

    def train_to_completion(self) -> int:
        """Trains to completion, for long enough that the replay buffer wraps. Returns the final step count."""
        steps = (self._saved_steps or 0) + 4 * CHECKPOINT_INTERVAL
        with self._start_process(steps) as process:
            self._wait_until(process, lambda: process.poll() is not None, "finish")
        verify_condition(process.returncode == 0, f"The final process exited with status {process.returncode}.")
        self._check_resumed()
        verify_condition(read_saved_steps(self.run_directory) == steps, f"The last checkpoint is not at step {steps}.")
        verify_condition(
            list(self.run_directory.parent.glob("*/")) == [self.run_directory], "There is more than one run directory."
        )
        return steps

    @contextlib.contextmanager
    def _start_process(self, steps: int) -> Iterator[subprocess.Popen]:
        """Kills the process when the context exits."""
        with self._output_path.open("wb") as output:
            command = harness.build_command({**self._settings, "steps": steps})
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
            try:
                yield process
            finally:
                process.kill()
                process.wait()

    def _wait_until(
        self, process: subprocess.Popen, condition: Callable[[], object], action: str, poll_interval: float = 0.01
    ) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            status = process.poll()
            if condition():
                return
            verify_condition(status is None, f"The process exited with status {status} before it could {action}.")
            verify_condition(time.monotonic() < deadline, f"The process did not {action} within {TIMEOUT_SECONDS} s.")
            time.sleep(poll_interval)

    def _wait_for_training(self, process: subprocess.Popen) -> None:
        start_time = time.monotonic()
        self._wait_until(process, self._has_started, "start")
        self._startup_seconds = time.monotonic() - start_time
        # Wait past the first update, or most kills would occur while it is being compiled.
        min_steps = max(self._saved_steps or 0, RUN_SETTINGS["train_start"]) + 3 * ENV_COUNT
        self._wait_until(process, lambda: harness.read_logged_steps(self.run_directory) >= min_steps, "train")

    def _has_started(self) -> bool:
        return bool(re.search(r"^Run\s", self.read_output(), re.MULTILINE))

    def _read_checkpoint_steps(self) -> int | None:
        return (
            read_saved_steps(self.run_directory) if (self.run_directory / "checkpoint" / "state.npz").exists() else None
        )

    def _list_partial_files(self) -> set[tuple[Path, int]]:
        """Returns paths with their mtimes, which distinguish new partial files from those of an earlier kill."""
        partial_files = set()
        with contextlib.suppress(FileNotFoundError):  # Renamed concurrently.
            for file in self.run_directory.rglob("*.partial"):
                partial_files.add((file, file.stat().st_mtime_ns))
        return partial_files

    def _check_resumed(self) -> None:
        match = re.search(r"Resuming at step ([\d,]+)\.", self.read_output())
        step = int(match[1].replace(",", "")) if match else 0
        verify_condition(
            step == (self._saved_steps or 0), f"The run resumed at step {step}, expected {self._saved_steps}."
        )

    def _check_lost_steps(self) -> int:
        previous_steps, self._saved_steps = self._saved_steps, self._read_checkpoint_steps()
        if previous_steps is not None:
            verify_condition(self._saved_steps is not None, "The checkpoint is missing.")
            verify_condition(
                self._saved_steps >= previous_steps,
                f"The checkpoint regressed from step {previous_steps} to {self._saved_steps}.",
            )
        lost_steps = harness.read_logged_steps(self.run_directory) - (self._saved_steps or 0)
        verify_condition(lost_steps >= 0, f"summaries.csv ends {-lost_steps} steps before the checkpoint.")
        verify_condition(
            lost_steps <= CHECKPOINT_INTERVAL + ENV_COUNT,
            f"{lost_steps} steps were lost, with a checkpoint every {CHECKPOINT_INTERVAL}.",
        )
        return lost_steps


def check_curve(name: str, steps: list[int], final_step: int) -> None:
    for actual, expected in itertools.zip_longest(steps, range(ENV_COUNT, final_step + 1, ENV_COUNT)):
        verify_condition(actual == expected, f"{name} has step {actual}, expected {expected}.")


def check_tensorboard(log_dir: Path, final_step: int) -> None:
    directories = {file.parent for file in log_dir.rglob("*tfevents*")}
    verify_condition(len(directories) == 1, f"TensorBoard files are in {len(directories)} directories, expected 1.")
    # Keep every event: sampling would make gaps, and purging would hide steps that were written twice.
    events = EventAccumulator(
        str(directories.pop()), size_guidance={"scalars": 0, "tensors": 0}, purge_orphaned_data=False
    ).Reload()
    curves = {tag: [event.step for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    for tag in events.Tags()["tensors"]:  # TensorFlow 2 writes scalars as tensors, like its images.
        if events.SummaryMetadata(tag).plugin_data.plugin_name == "scalars":
            curves[tag] = [event.step for event in events.Tensors(tag)]
    verify_condition(curves, "TensorBoard has no scalars.")
    for tag, steps in curves.items():
        verify_condition(
            steps == sorted(set(steps)), f"TensorBoard's {tag} has steps that are not strictly increasing."
        )
        verify_condition(steps[-1] <= final_step, f"TensorBoard's {tag} has a step after the final step, {final_step}.")
    # Some tags have expected gaps: a score requires a finished episode, and a loss requires an update.
    longest_tag = max(curves, key=lambda tag: len(curves[tag]))
    check_curve(f"TensorBoard's {longest_tag}", curves[longest_tag], final_step)


def run_kill_cycles(kill_harness: KillResumeHarness, kill_count: int) -> str:
    lost_step_counts, partial_file_count = [], 0
    for number, phase in zip(range(1, kill_count + 1), itertools.cycle(KILL_PHASES)):
        lost_steps, has_partial_file = kill_harness.start_and_kill(phase)
        print_progress(f"Kill {number}, {phase}: {lost_steps} steps lost{', partial file left' * has_partial_file}")
        lost_step_counts.append(lost_steps)
        partial_file_count += has_partial_file
    final_step = kill_harness.train_to_completion()
    steps = harness.read_column(kill_harness.run_directory / "summaries.csv", "steps")
    check_curve("summaries.csv", [int(step) for step in steps], final_step)
    check_tensorboard(kill_harness.log_dir, final_step)
    return (
        f"Resumed after all {kill_count} kills, of which {partial_file_count} left a partial file. "
        f"At most {max(lost_step_counts)} steps were lost, with a checkpoint every {CHECKPOINT_INTERVAL}. "
        f"The curve is continuous up to step {final_step:,}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=parse_positive_int, default=50, help="number of kills (default: 50)")
    parser.add_argument("--seed", type=int, help="seed of the run and the delays (default: random)")
    parser.add_argument("--directory", type=Path, help="a new directory in which to keep the run, for debugging")
    options = parser.parse_args()
    if options.directory and options.directory.exists():
        parser.error(f"--directory={options.directory} already exists. Pass a new path.")
    with tempfile.TemporaryDirectory(prefix="drqn-kill-") as temporary_directory:
        directory = options.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        kill_harness = KillResumeHarness(directory, random.Random(options.seed))
        try:
            print(run_kill_cycles(kill_harness, options.kills))
        except VerificationError as error:
            sys.exit(f"The latest process printed:\n{kill_harness.read_output()[-3000:]}\nFAILED: {error}")


if __name__ == "__main__":
    main()
