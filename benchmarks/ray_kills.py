"""Sweeps eight runs on two Ray nodes, kills a worker, a node and then the driver, and verifies that all resume."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import MAIN_COMMAND, Row, format_flags, get_directory_settings, print_progress, print_table, read_column
from ray_nodes import kill_process_tree, start_cluster, wait_until

STEPS, SUMMARY_INTERVAL, CHECKPOINT_INTERVAL = 6000, 200, 600
GRID = {
    "env_name": "Pong,Breakout",
    "seed": "1,2,3,4",
    "screen_height": 16,
    "screen_width": 16,
    "conv_layers": "8x4x4",
    "dense_layers": 32,
    "num_envs": 2,
    "max_steps": 500,
    "train_start": 200,
    "batch_size": 8,
    "steps": STEPS,
    "test_step": SUMMARY_INTERVAL,
    "checkpoint_freq": CHECKPOINT_INTERVAL,
    "threads": 1,
}


def read_checkpoint_steps(run_directory: Path) -> int:
    return int(max(read_column(run_directory / "checkpoints.csv", "steps"), default=0))


def find_active_worker(node: psutil.Process, model_dir: Path) -> tuple[psutil.Process, Path] | None:
    """Returns a worker of `node` and its run directory, if that run has a checkpoint before STEPS / 2."""
    for process in node.children(recursive=True):
        try:
            # Ray sets a worker's process title to the task's name.
            run_directory = model_dir / " ".join(process.cmdline()).strip().removeprefix("ray::")
        except psutil.Error:
            continue
        if (
            run_directory.name in {path.name for path in model_dir.glob("*")}
            and 0 < read_checkpoint_steps(run_directory) < STEPS / 2
        ):
            return process, run_directory
    return None


def snapshot_finished_runs(model_dir: Path) -> dict[Path, tuple[int, bytes]]:
    """Returns each finished run's model mtime and checkpoint log, which retraining would change."""
    return {
        run_directory: (
            (run_directory / "model.keras").stat().st_mtime_ns,
            (run_directory / "checkpoints.csv").read_bytes(),
        )
        for run_directory in model_dir.glob("*/")
        if read_checkpoint_steps(run_directory) >= STEPS
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, start_cluster([1, 1]) as cluster:
        start_time, model_dir, (head_node, second_node) = time.monotonic(), Path(directory, "runs"), cluster.raylets
        flags = format_flags(GRID | get_directory_settings(Path(directory)) | {"ray_address": cluster.address})
        sweep_command = [*MAIN_COMMAND, "sweep", *flags]
        kills: dict[str, tuple[Path, int]] = {}

        def kill_during_trial(description: str, node: psutil.Process, target: psutil.Process | None = None) -> None:
            worker, run_directory = wait_until(lambda: find_active_worker(node, model_dir))
            kills[description] = run_directory, read_checkpoint_steps(run_directory)
            kill_process_tree(target or worker)
            print_progress(f"Killed {description}, with {run_directory.name} saved at step {kills[description][1]:,}.")

        driver = psutil.Popen(sweep_command, env=cluster.environment, stdout=subprocess.DEVNULL)
        try:
            kill_during_trial("a worker", head_node)
            wait_until(lambda: len(snapshot_finished_runs(model_dir)) >= 2)
            kill_during_trial("a node", second_node, second_node)
            wait_until(lambda: len(snapshot_finished_runs(model_dir)) >= 4)
            kill_during_trial("the driver", head_node, driver)
        finally:
            kill_process_tree(driver)
        snapshot_before = snapshot_finished_runs(model_dir)
        result = json.loads(
            subprocess.run(sweep_command, env=cluster.environment, stdout=subprocess.PIPE, check=True).stdout
        )

        snapshot_after, seconds = snapshot_finished_runs(model_dir), time.monotonic() - start_time
        logs = {
            run_directory: (model_dir / "sweep_logs" / f"{run_directory.name}.txt").read_text()
            for run_directory in snapshot_after
        }
        retrained_runs = [
            run_directory for run_directory in snapshot_after if logs[run_directory].count("Finished at") != 1
        ]
        retrained_runs += [
            run_directory
            for run_directory in snapshot_before
            if snapshot_before[run_directory] != snapshot_after[run_directory]
        ]
        expected_steps = list(range(SUMMARY_INTERVAL, STEPS + 1, SUMMARY_INTERVAL))
        continuous_runs = [
            run_directory
            for run_directory in snapshot_after
            if read_column(run_directory / "summaries.csv", "steps") == expected_steps
        ]
        rows = [
            Row(
                "Finished",
                f"{len(result['finished'])} of 8",
                f"{len(snapshot_before)} before the driver was killed; {seconds:.0f} s",
            ),
            Row("Combinations of settings in the report", str(len(result["aggregates"]))),
            Row("Retrained", str(len(retrained_runs))),
            Row("With a continuous curve", str(len(continuous_runs))),
        ]
        resumed = []
        for description, (run_directory, step) in kills.items():
            resume_steps = [
                int(text.replace(",", "")) for text in re.findall(r"Resuming at step ([\d,]+)", logs[run_directory])
            ]
            resumed.append(max(resume_steps, default=0) >= step)
            rows.append(
                Row(f"Killing {description}", f"resumed at {resume_steps}", f"{run_directory.name}, saved at {step}")
            )
        print_table(rows)
        sys.exit(bool(retrained_runs) or not all(resumed) or not len(result["finished"]) == len(continuous_runs) == 8)


if __name__ == "__main__":
    main()
