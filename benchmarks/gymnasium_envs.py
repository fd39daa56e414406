"""Times whole commands to a target score on six Gymnasium environments, with no preset, beside Stable-Baselines3.

Training stops when the mean of the last 20 episodes reaches the stop score. The saved model then plays 100 episodes,
which are not timed. If their mean is below the target, training continues to 1.5 times the steps, in further rounds.
It needs: pip install "gymnasium[box2d]" minigrid minatar stable-baselines3
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness

PEER_SCRIPT = Path(__file__).with_name("peer_gymnasium.py")
EPISODE_COUNT = 100
EVALUATION_SEED_OFFSET = 1000
STEP_FACTOR = 1.5
COLUMNS = ("Environment", "Target", "Trainer", "Seconds", "Steps", "Rounds", "Evaluation", "At target")


class Benchmark(NamedTuple):
    env_name: str
    target_score: float
    stop_score: float  # Above the target, since a running mean first crosses a threshold by chance.
    peer_algorithms: tuple[str, ...] = ()  # Those for which RL Zoo has hyperparameters.


BENCHMARKS = {
    "cartpole": Benchmark("CartPole-v1", 475, 490, ("ppo", "dqn")),
    "acrobot": Benchmark("Acrobot-v1", -100, -88, ("ppo", "dqn")),
    "lunarlander": Benchmark("LunarLander-v3", 200, 240, ("ppo", "dqn")),
    "taxi": Benchmark("Taxi-v4", 7, 8),
    "doorkey": Benchmark("minigrid:MiniGrid-DoorKey-5x5-v0", 0.9, 0.95, ("ppo",)),
    "breakout": Benchmark("minatar:MinAtar/Breakout-v1", 15, 22),
}


class Measurement(NamedTuple):
    seconds: float
    steps: int
    evaluation_scores: list[float]  # One per round.


def measure_drqn(timeout: int, benchmark: Benchmark, seed: int, directory: Path) -> Measurement:
    env_settings = {"env_name": benchmark.env_name}
    settings = {"seed": seed, "target_score": benchmark.stop_score} | harness.get_directory_settings(directory)
    seconds, scores = 0.0, []
    while True:
        start_time = time.monotonic()
        result = harness.run_command(env_settings | settings)
        seconds += time.monotonic() - start_time
        play_settings = {"train": False, "net_path": result["model"], "episodes": EPISODE_COUNT, "render": False}
        play_settings["seed"] = EVALUATION_SEED_OFFSET + seed + len(scores)
        scores.append(harness.run_command(env_settings | play_settings)["mean"])
        if scores[-1] >= benchmark.target_score or seconds >= timeout:
            return Measurement(seconds, result["steps"], scores)
        settings = {"restore": result["run"], "target_score": "none", "steps": round(STEP_FACTOR * result["steps"])}


def measure_peer(
    options: argparse.Namespace, algorithm: str, benchmark: Benchmark, seed: int, directory: Path
) -> Measurement:
    request = benchmark._asdict() | {
        "algorithm": algorithm,
        "directory": str(directory),
        "seed": seed,
        "evaluation_seed": EVALUATION_SEED_OFFSET + seed,
        "episodes": EPISODE_COUNT,
        "step_factor": STEP_FACTOR,
        "timeout": options.timeout,
    }
    start_time = time.monotonic()
    output = harness.run_process([options.peer_python, str(PEER_SCRIPT), json.dumps(request)])
    result = json.loads(output.splitlines()[-1])
    return Measurement(time.monotonic() - start_time - result["seconds"], result["steps"], result["scores"])


def generate_rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for benchmark in map(BENCHMARKS.__getitem__, options.sections):
        trainers: dict[str, Callable[[Benchmark, int, Path], Measurement]] = {
            "drqn": partial(measure_drqn, options.timeout)
        }
        trainers |= {name: partial(measure_peer, options, name) for name in benchmark.peer_algorithms}
        for name in filter(trainers.__contains__, options.trainers):
            measurements = []
            for seed in options.seeds:
                with tempfile.TemporaryDirectory() as directory:
                    measurements.append(trainers[name](benchmark, seed, Path(directory)))
                harness.print_progress(f"{benchmark.env_name}, {name}, seed {seed}: {measurements[-1]}")
            yield format_measurements(benchmark, name, measurements)


def format_measurements(benchmark: Benchmark, trainer: str, measurements: list[Measurement]) -> list[str]:
    seconds, steps, round_scores = zip(*measurements, strict=True)
    scores = [values[-1] for values in round_scores]
    return [
        benchmark.env_name.rpartition(":")[2],
        f"{benchmark.target_score:g}",
        trainer if trainer == "drqn" else f"Stable-Baselines3 {trainer.upper()}",
        harness.format_median_and_range(seconds, "{:,.0f}"),
        f"{statistics.median(steps):,.0f}",
        harness.format_median_and_range(list(map(len, round_scores)), "{:g}"),
        harness.format_median_and_range(scores, "{:.3g}"),
        f"{sum(score >= benchmark.target_score for score in scores)} of {len(scores)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=harness.parse_seeds, default=[1], help="comma-separated (default: 1)")
    parser.add_argument(
        "--trainers",
        type=harness.parse_names,
        default=["drqn", "ppo", "dqn"],
        help="any of drqn, and Stable-Baselines3's ppo and dqn (default: all)",
    )
    parser.add_argument("--peer_python", default=sys.executable, help="an interpreter that has Stable-Baselines3")
    parser.add_argument(
        "--timeout", type=harness.parse_positive_int, default=300, help="seconds of training (default: 300)"
    )
    options = harness.parse_with_sections(parser, BENCHMARKS)
    if unknown_names := set(options.trainers) - {"drqn", "ppo", "dqn"}:
        parser.error(f"Unknown trainer {min(unknown_names)!r}. Choose from drqn, ppo, dqn.")
    harness.print_table(generate_rows(options), COLUMNS)


if __name__ == "__main__":
    main()
