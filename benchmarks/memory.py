"""Trains --preset=memory on partially observable environments, and plays each run's last model for 200 episodes.

Each run has one core. Its result is added to --results when it ends, and a repeated command skips the recorded runs.
It needs: pip install popgym minigrid sb3-contrib
"""

import argparse
import contextlib
import io
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import harness

import drqn
from drqn.storage.files import write_atomically

EPISODE_COUNT = 200
EVALUATION_SEED_OFFSET = 1000
TARGET_SCORE = 0.9
TARGET_INTERVAL, TARGET_EPISODE_COUNT = 10_000, 32  # Steps between greedy evaluations, and episodes in each.
PEER_TIMEOUT = 150  # In CPU seconds.
# PPO with a GRU after 15 million steps, as Cherepanov et al. (RATE) report it.
PUBLISHED_SCORES = {
    "RepeatPreviousMedium": -0.39,
    "RepeatPreviousHard": -0.48,
    "RepeatFirstMedium": 1.0,
    "CountRecallEasy": 0.22,
    "AutoencodeEasy": -0.26,
    "MineSweeperEasy": 0.28,
    "BattleshipEasy": -0.35,
    "HigherLowerEasy": 0.51,
    "MultiarmedBanditEasy": 0.62,
    "NoisyPositionOnlyCartPoleMedium": 0.57,
}
COLUMNS = ("Benchmark", "Seeds", "Score", "Range", "Success", "Published", "Steps", "CPU seconds")
# An LSTM or a GRU is faster on several short sequences than on one long one.
CORE_SETTINGS = {"steps": 200_000, "states_to_update": 256, "batch_size": 4, "min_history": 64}
MINIGRID_SETTINGS = {"env_name": "minigrid:MiniGrid-MemoryS7-v0", "steps": 2_000_000}
EXPLORATION_SETTINGS = {
    "steps": 1_500_000,
    "epsilon_hold": 1,
    "epsilon_schedule": "0:1,100000:0.5,1500000:0.3",
    "learning_rate_schedule": "0:2e-3,1500000:3e-4",
}
MEASURED_KEYS = ("score", "success", "steps", "cpu_seconds")


def measure_preset(settings: harness.Settings, seed: int) -> harness.Result:
    with tempfile.TemporaryDirectory() as directory:
        run = drqn.train(preset="memory", seed=seed, threads=1, model_dir=directory, log_dir=directory, **settings)
        result = {"steps": run.steps, "cpu_seconds": time.process_time()}
        return result | play_episodes(run.model, {"env_name": settings["env_name"]}, seed)


def measure_time_to_target(settings: harness.Settings, seed: int) -> harness.Result:
    evaluation = {"eval_freq": TARGET_INTERVAL, "eval_episodes": TARGET_EPISODE_COUNT}
    return measure_preset({**settings, **evaluation, "on_evaluation": lambda row: row["score"] >= TARGET_SCORE}, seed)


def measure_random_policy(settings: harness.Settings, seed: int) -> harness.Result:
    return {"steps": 0, "cpu_seconds": 0} | play_episodes(None, {**settings, "policy": "random"}, seed)


def measure_peer(settings: harness.Settings, seed: int) -> harness.Result:
    from memory_peer import PeerRun

    run = PeerRun(settings["env_name"], seed)
    while time.process_time() < PEER_TIMEOUT:
        run.train(TARGET_INTERVAL)
        if statistics.fmean(run.play(TARGET_EPISODE_COUNT, run.step_count)) >= TARGET_SCORE:
            break
    result = {"steps": run.step_count, "cpu_seconds": time.process_time()}
    return result | summarize_scores(run.play(EPISODE_COUNT, EVALUATION_SEED_OFFSET + seed))


def play_episodes(model_path: str | None, settings: harness.Settings, seed: int) -> harness.Result:
    options = {"episodes": EPISODE_COUNT, "seed": EVALUATION_SEED_OFFSET + seed, "threads": 1, "render": False}
    return summarize_scores(drqn.play(model_path, **settings, **options).scores)


def summarize_scores(scores: list[float]) -> harness.Result:
    return {"score": statistics.fmean(scores), "success": statistics.fmean(score > 0 for score in scores)}


class Benchmark(NamedTuple):
    settings: harness.Settings
    measure: Callable[[harness.Settings, int], harness.Result] = measure_preset


def get_popgym_settings(name: str) -> dict[str, Any]:
    return {"env_name": f"popgym:popgym-{name}-v0"}


def get_tmaze_settings(**env_kwargs: Any) -> dict[str, Any]:
    return {"env_name": "drqn/TMaze-v0", "env_kwargs": env_kwargs}


CONTROL_ENVS = {f"RepeatPrevious{level}": get_popgym_settings(f"RepeatPrevious{level}") for level in ("Medium", "Hard")}
CONTROL_ENVS["T-maze 100"] = get_tmaze_settings(length=100)
SECTIONS = {
    "popgym": {name: Benchmark(get_popgym_settings(name)) for name in PUBLISHED_SCORES},
    "tmaze": {
        "T-maze 100": Benchmark(get_tmaze_settings(length=100)),
        "T-maze 100, walk": Benchmark(get_tmaze_settings(length=100, walk=True)),
        "T-maze 1000": Benchmark(get_tmaze_settings(length=1000)),
    },
    "control": {
        f"{name}, {label}": benchmark
        for name, settings in CONTROL_ENVS.items()
        for label, benchmark in (
            ("no core", Benchmark(settings | {"network_type": "dqn"})),
            ("random", Benchmark(settings, measure_random_policy)),
        )
    },
    "speed": {
        f"{name} to {TARGET_SCORE}": Benchmark(get_popgym_settings(name), measure_time_to_target)
        for name in ("RepeatPreviousEasy", "RepeatFirstEasy")
    },
    "peer": {
        f"{name} to {TARGET_SCORE}, RecurrentPPO": Benchmark(get_popgym_settings(name), measure_peer)
        for name in ("RepeatPreviousEasy", "RepeatFirstEasy")
    },
    "minigrid": {
        "MemoryS7": Benchmark(MINIGRID_SETTINGS),
        "MemoryS7, more exploration": Benchmark(MINIGRID_SETTINGS | EXPLORATION_SETTINGS),
    },
    "cores": {
        f"{name}, {core}": Benchmark(get_popgym_settings(name) | CORE_SETTINGS | {"core": core})
        for name in ("RepeatPreviousMedium", "MultiarmedBanditEasy")
        for core in ("lru", "gru", "lstm")
    },
}


def run_benchmark(section: str, name: str, seed: int) -> harness.Result:
    """Runs in a new process, so that its CPU time includes the imports."""
    settings, measure = SECTIONS[section][name]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return {"name": name, "seed": seed} | measure(settings, seed)


def run_missing_benchmarks(options: argparse.Namespace, results: list[harness.Result]) -> None:
    recorded = {(result["name"], result["seed"]) for result in results}
    executor = ProcessPoolExecutor(options.jobs, max_tasks_per_child=1)
    futures = [
        executor.submit(run_benchmark, section, name, seed)
        for seed in options.seeds
        for section in options.sections
        for name in SECTIONS[section]
        if (name, seed) not in recorded
    ]
    try:
        for future in as_completed(futures):
            results.append(future.result())
            write_atomically(options.results, json.dumps(results, indent=1).encode())
            harness.print_progress(str(results[-1]))
    finally:
        executor.shutdown(cancel_futures=True)


def generate_rows(options: argparse.Namespace, results: list[harness.Result]) -> Iterator[list[str]]:
    by_key = {(result["name"], result["seed"]): result for result in results}
    for section in options.sections:
        for name in SECTIONS[section]:
            yield format_results(name, [by_key[name, seed] for seed in options.seeds], PUBLISHED_SCORES.get(name))
        if section == "popgym":
            means = [
                {key: statistics.fmean(by_key[name, seed][key] for name in PUBLISHED_SCORES) for key in MEASURED_KEYS}
                for seed in options.seeds
            ]
            yield format_results("Mean of the ten", means, statistics.fmean(PUBLISHED_SCORES.values()))


def format_results(name: str, results: list[harness.Result], published_score: float | None) -> list[str]:
    scores, successes, steps, seconds = ([result[key] for result in results] for key in MEASURED_KEYS)
    return [
        name,
        str(len(results)),
        f"{statistics.fmean(scores):.2f}",
        f"{min(scores):.2f} to {max(scores):.2f}",
        f"{statistics.fmean(successes):.1%}" if name.startswith(("T-maze", "Memory")) else "",
        "" if published_score is None else f"{published_score:.2f}",
        f"{statistics.fmean(steps):,.0f}",
        f"{statistics.fmean(seconds):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=harness.parse_seeds, default=[1, 2, 3], help="comma-separated (default: 1,2,3)")
    parser.add_argument("--jobs", type=harness.parse_positive_int, default=1, help="concurrent runs (default: 1)")
    parser.add_argument("--results", type=Path, default=Path("memory.json"), help="JSON file (default: memory.json)")
    options = harness.parse_with_sections(parser, SECTIONS)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.results.read_bytes()) if options.results.exists() else []
    run_missing_benchmarks(options, results)
    harness.print_table(generate_rows(options, results), COLUMNS)


if __name__ == "__main__":
    main()
