"""Measures Ray's overhead in a sweep and with remote envs, and the per-step costs for the model in docs/scaling.md."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from harness import (
    MAIN_COMMAND,
    Row,
    compute_ratios,
    format_flags,
    format_median_and_range,
    get_constant_epsilon_settings,
    get_directory_settings,
    parse_positive_int,
    parse_with_sections,
    print_progress,
    print_table,
    run_command,
)
from ray_nodes import start_cluster

from drqn.commands.env_options import create_env_options, resolve_env_settings
from drqn.commands.layouts import get_replay_columns
from drqn.commands.remote_envs import create_remote_envs
from drqn.config import Config
from drqn.envs.base import VectorEnv
from drqn.envs.factory import create_envs
from drqn.replay.buffer import ReplayBuffer
from drqn.replay.samplers import UniformSampler
from drqn.runtime.machine import count_usable_cores
from drqn.runtime.ray_cluster.connection import connect_ray
from drqn.specs import SequenceSpec

WARMUP_STEPS = 400
MEASUREMENT_SECONDS = 1.0
REPLAY_CAPACITY, REPLAY_ITERATIONS = 80_000, 500  # Much larger than the CPU caches.


def measure_sweep(options: argparse.Namespace) -> Iterator[Row]:
    """Trains two single-threaded runs per core. The sweep's time includes validation, connecting and the report."""
    core_count = count_usable_cores()
    settings = {"env_name": "Pong", "preset": "fast", "steps": options.sweep_steps, "threads": 1}
    seeds, baseline_seconds, sweep_seconds = range(1, 2 * core_count + 1), [], []
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(core_count) as pool:
            start_time = time.monotonic()
            list(
                pool.map(
                    run_command, [settings | get_directory_settings(Path(directory)) | {"seed": seed} for seed in seeds]
                )
            )
            baseline_seconds.append(time.monotonic() - start_time)
        # Start Ray after the baseline, so that its idle processes affect only the sweep's time.
        with tempfile.TemporaryDirectory() as directory, start_cluster([core_count]) as cluster:
            grid = (
                settings
                | get_directory_settings(Path(directory))
                | {"seed": ",".join(map(str, seeds)), "ray_address": cluster.address}
            )
            start_time = time.monotonic()
            arguments = [*MAIN_COMMAND, "sweep", *format_flags(grid)]
            subprocess.run(arguments, env=cluster.environment, capture_output=True, check=True)
            sweep_seconds.append(time.monotonic() - start_time)
        print_progress(f"Without Ray {baseline_seconds[-1]:.1f} s, as a sweep {sweep_seconds[-1]:.1f} s")
    details = f"{format_median_and_range(sweep_seconds)} s against {format_median_and_range(baseline_seconds)} s"
    yield Row(
        "Sweep time, relative to the same runs without Ray",
        format_median_and_range(compute_ratios(sweep_seconds, baseline_seconds), "{:.3f}"),
        details,
    )


def measure_remote_envs(options: argparse.Namespace) -> Iterator[Row]:
    """Trains the default DQN on Breakout with epsilon 0.02, so that the network selects nearly every action."""
    settings = get_constant_epsilon_settings(0.02) | {
        "train_start": WARMUP_STEPS,
        "steps": WARMUP_STEPS + options.remote_steps,
        "seed": 1,
    }
    rates: dict[int, list[float]] = {0: [], 2: []}
    for _ in range(options.repeats):
        for worker_count, samples in rates.items():
            with tempfile.TemporaryDirectory() as directory:
                result = run_command(settings | get_directory_settings(Path(directory)) | {"env_workers": worker_count})
            samples.append(result["steps_per_second"])
            print_progress(f"{worker_count} workers: {samples[-1]:.1f} steps/s, {result['seconds']:.1f} s")
    details = f"{format_median_and_range(rates[2])} against {format_median_and_range(rates[0])} steps/s"
    yield Row(
        "Steps per second with two workers, relative to none",
        format_median_and_range(compute_ratios(rates[2], rates[0]), "{:.3f}"),
        details,
    )


def measure_step_costs(options: argparse.Namespace) -> Iterator[Row]:
    """Measures this process's CPU time, without a learner, to emulate Breakout and to call a remote worker."""
    rng = np.random.default_rng(0)
    with create_envs(create_env_options(resolve_env_settings(Config(threads=1))), 8, rng) as envs:
        yield Row(
            "Emulating a step, µs",
            format_median_and_range(
                [duration / 8 for duration in _time_vector_steps(envs, options.repeats)[0]], "{:.0f}"
            ),
        )
        microseconds = [_time_replay(envs) for _ in range(options.repeats)]
        yield Row("Storing and sampling a step, µs", format_median_and_range(microseconds, "{:.0f}"))
    start_time = time.monotonic()
    with connect_ray(None):
        yield Row("Starting a private Ray cluster, s", f"{time.monotonic() - start_time:.1f}")
        for env_count in (1, 8, 64):
            with create_remote_envs(
                resolve_env_settings(Config(num_envs=env_count, env_workers=1)), rng, False
            ) as envs:
                microseconds, bytes_sent = _time_vector_steps(envs, options.repeats)
            details = f"{bytes_sent:,.0f} bytes per step on loopback"
            yield Row(
                f"Calling a worker with {env_count} envs, µs", format_median_and_range(microseconds, "{:.0f}"), details
            )


def _time_replay(envs: VectorEnv) -> float:
    """Returns CPU microseconds per env step to add one vector step and sample one batch, as the default DQN does."""
    config, rng = Config(), np.random.default_rng(0)
    replay = ReplayBuffer(REPLAY_CAPACITY, envs.env_count, get_replay_columns(config, envs.spec))
    timestep = envs.reset()._asdict() | {"action": 0, "first": False}
    sequence_spec = SequenceSpec(config.history_len - 1, 1, config.n_step)
    for _ in range(replay.capacity):
        replay.add(timestep)
    sampler, start_time = UniformSampler(replay, sequence_spec, rng), time.process_time()
    for _ in range(REPLAY_ITERATIONS):
        replay.add(timestep)
        sampler.sample(config.batch_size)
    return (time.process_time() - start_time) / REPLAY_ITERATIONS / envs.env_count * 1e6


def _time_vector_steps(envs: VectorEnv, repeats: int) -> tuple[list[float], float]:
    """Returns the CPU microseconds per vector step in each repeat, and the loopback bytes sent per env step."""
    rng, microseconds, env_step_count = np.random.default_rng(0), [], 0
    envs.reset()
    bytes_sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    for _ in range(repeats):
        start_time, deadline, vector_step_count = time.process_time(), time.monotonic() + MEASUREMENT_SECONDS, 0
        while time.monotonic() < deadline:
            envs.send(envs.spec.sample_actions(envs.env_count, rng))
            envs.recv()
            vector_step_count += 1
        microseconds.append((time.process_time() - start_time) / vector_step_count * 1e6)
        env_step_count += vector_step_count * envs.env_count
    return microseconds, (psutil.net_io_counters(pernic=True)["lo"].bytes_sent - bytes_sent) / env_step_count


SECTIONS = {"sweep": measure_sweep, "remote": measure_remote_envs, "step": measure_step_costs}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=parse_positive_int, default=3)
    parser.add_argument("--sweep_steps", type=parse_positive_int, default=16_000)
    parser.add_argument("--remote_steps", type=parse_positive_int, default=4_000)
    options = parse_with_sections(parser, SECTIONS)
    print_table(row for name in options.sections for row in SECTIONS[name](options))
