"""Measures throughput against Stable-Baselines3 and this machine's limits, and prints a Markdown table.

Runs alternate with their references. Use an idle machine. See also fast_preset.py and full_replay.py.
"""

import argparse
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import harness
import interfaces
import limits
import peer
import sampling
from harness import Result, Row, Settings, compute_ratios, format_median_and_range, parse_positive_int, print_progress

from drqn.commands.resolve import PLAY_ENV_COUNTS, resolve_new_run_config
from drqn.runtime.machine import count_usable_cores

EPSILON = 0.02
SHORT_RUN = {"train_start": 1_000, "mem_size": 10_000}  # For drqn and for the peer.
MIN_UPDATES = 4
ESTIMATED_EFFICIENCY = 0.7  # A fraction of the limit. It only determines the length of a first run.
MAX_PLAY_STEPS = 500  # Per episode, because an untrained model may never launch the ball.

ORIGINAL = {"preset": "original"}
DRQN = {**ORIGINAL, "network_type": "drqn"}
RETRO = {"gym": "retro", "env_name": "Airstriker-Genesis"}
SIZE_VARIANTS: dict[str, Settings] = {
    "DQN, batch 32": {**ORIGINAL, "batch_size": 32},
    "DQN, batch 256": {**ORIGINAL, "batch_size": 256},
    "DQN, 1 env": {**ORIGINAL, "num_envs": 1},
    "DQN, 64 envs": {**ORIGINAL, "num_envs": 64},
    "DQN, 120×160 frames": {**ORIGINAL, "screen_height": 120, "screen_width": 160},
    "DRQN, training length 40": {**DRQN, "states_to_update": 40},
    "DQN, Airstriker": {**ORIGINAL, **RETRO},
    "DRQN, Airstriker": {**DRQN, **RETRO},
}

# Agent, env and steps. PPO's runs end with an update, so that they include as many rollouts as updates.
CONTROL_RUNS = [("ppo", "CartPole-v1", 65_552), ("ppo", "Pendulum-v1", 65_552), ("ddpg", "Pendulum-v1", 10_000)]


class Benchmark:
    """Makes timed runs of about `--seconds` each."""

    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options = options
        self.common_settings = {"device": options.device, "seed": 1}
        self.training_settings = self.common_settings | harness.get_directory_settings(directory)
        self._meter = harness.ThroughputMeter(options.seconds)

    def measure_training_rate(
        self, name: str, overrides: Settings, limit: float, run: Callable[[Settings], Result] = harness.run_command
    ) -> float:
        """Returns steps per second, as `limit` is."""
        config = resolve_new_run_config(dict(overrides))
        min_steps = MIN_UPDATES * max(config.train_freq, config.num_envs)
        settings = {**self.training_settings, **SHORT_RUN, **harness.get_constant_epsilon_settings(EPSILON)}

        def run_steps(steps: int) -> tuple[int, float]:
            steps = max(steps, min_steps)
            return steps, run({**settings, **overrides, "steps": SHORT_RUN["train_start"] + steps})["steps_per_second"]

        return self._meter.measure_rate(name, run_steps, ESTIMATED_EFFICIENCY * limit)

    def measure_play_rate(self, model_path: str, limit: float) -> float:
        """Returns steps per second, as `limit` is."""
        env_count = PLAY_ENV_COUNTS["atari"]
        settings = {"train": False, "net_path": model_path, "render": False, "max_steps": MAX_PLAY_STEPS}

        def run_steps(steps: int) -> tuple[int, float]:
            episode_count = env_count * math.ceil(steps / MAX_PLAY_STEPS / env_count)
            result = harness.run_command({**self.common_settings, **settings, "episodes": episode_count})
            return result["steps"], result["steps_per_second"]

        return self._meter.measure_rate("Play", run_steps, ESTIMATED_EFFICIENCY * limit)

    def create_limit_row(self, name: str, rates: Sequence[float], matrix_rates: Sequence[float], flops: float) -> Row:
        if self.options.device != "cpu":  # The matrix rate is measured on the CPU.
            return Row(f"{name}, steps/s", format_median_and_range(rates))
        max_rates = [matrix_rate / flops for matrix_rate in matrix_rates]
        return Row(
            f"{name} ÷ arithmetic limit",
            format_median_and_range(compute_ratios(rates, max_rates), "{:.0%}"),
            f"{format_median_and_range(rates)} steps/s; limit {format_median_and_range(max_rates)}; "
            f"{flops / 1e9:.3f} GFLOP per step; "
            f"{format_median_and_range([rate / 1e9 for rate in matrix_rates], '{:.0f}')} GFLOP/s",
        )


def measure_dqn(benchmark: Benchmark) -> Iterator[Row]:
    options = benchmark.options
    peer_python = options.peer_python or peer.get_cached_python()
    peer_settings = {**SHORT_RUN, "epsilon": EPSILON, "device": options.device, "seconds": options.seconds}
    peer_settings["core_count"] = count_usable_cores()
    runners = {"DQN, command line": harness.run_command, "DQN, Python API": harness.run_api}
    all_variants = peer.DEFAULT_VARIANTS | peer.TUNED_VARIANTS
    flops = limits.count_training_flops(resolve_new_run_config(ORIGINAL))
    rates, matrix_rates = defaultdict(list), defaultdict(list)
    for _ in range(options.repeats):
        for (name, run), variants in zip(runners.items(), (peer.DEFAULT_VARIANTS, peer.TUNED_VARIANTS), strict=True):
            matrix_rates[name].append(limits.measure_matrix_rate())
            rates[name].append(benchmark.measure_training_rate(name, ORIGINAL, matrix_rates[name][-1] / flops, run))
            for variant, settings in variants.items():
                rates[variant].append(peer.measure_rate(peer_python, "peer_dqn.py", peer_settings | settings))
                print_progress(f"Stable-Baselines3, {variant}: {rates[variant][-1]:,.1f} steps/s")

    for name in runners:
        for label, variants in (("fastest", all_variants), ("fastest untuned", peer.DEFAULT_VARIANTS)):
            fastest = max(variants, key=lambda variant: statistics.median(rates[variant]))
            yield Row(
                f"{name} ÷ Stable-Baselines3's {label}",
                format_median_and_range(compute_ratios(rates[name], rates[fastest]), "{:.2f}×"),
                f"{format_median_and_range(rates[name])} steps/s; {fastest}: {format_median_and_range(rates[fastest])}",
            )
        yield benchmark.create_limit_row(name, rates[name], matrix_rates[name], flops)
    for variant in all_variants:
        yield Row(f"Stable-Baselines3, {variant}, steps/s", format_median_and_range(rates[variant]))


def measure_drqn(benchmark: Benchmark) -> Iterator[Row]:
    yield measure_efficiency(benchmark, "DRQN", DRQN, benchmark.options.repeats)


def measure_control(benchmark: Benchmark) -> Iterator[Row]:
    """Both sides use the control preset's settings. The peer is timed with one thread and with all."""
    options = benchmark.options
    peer_python = options.peer_python or peer.get_cached_python()
    for agent, env_name, steps in CONTROL_RUNS:
        settings = {"preset": "control", "agent": agent, "env_name": env_name}
        peer_settings = resolve_new_run_config(settings).get_model_settings() | {"seconds": options.seconds}
        rates, peer_rates = [], defaultdict(list)
        for _ in range(options.repeats):
            result = harness.run_command({**benchmark.training_settings, **settings, "steps": steps, "eval_freq": 0})
            rates.append(result["steps_per_second"])
            for core_count in sorted({1, count_usable_cores()}):
                peer_settings["core_count"] = core_count
                peer_rates[core_count].append(peer.measure_rate(peer_python, "peer_control.py", peer_settings))
        core_count = max(peer_rates, key=lambda count: statistics.median(peer_rates[count]))
        yield Row(
            f"{agent.upper()} on {env_name} ÷ Stable-Baselines3's fastest",
            format_median_and_range(compute_ratios(rates, peer_rates[core_count]), "{:.2f}×"),
            f"{format_median_and_range(rates, '{:,.0f}')} steps/s; "
            f"threads {core_count}: {format_median_and_range(peer_rates[core_count], '{:,.0f}')}",
        )


def measure_priorities(benchmark: Benchmark) -> Iterator[Row]:
    """Times the samplers in isolation, because their cost is below the variance of whole runs."""
    for name, overrides in {"the default DQN": {}, "--preset=fast": {"preset": "fast"}}.items():
        config = resolve_new_run_config(overrides)
        update_rate_estimate, overheads, update_seconds = 25, [], []
        for _ in range(benchmark.options.repeats):
            overheads.append(sampling.measure_priority_overhead(config))
            rate = benchmark.measure_training_rate(name, overrides, update_rate_estimate * config.train_freq)
            update_seconds.append(config.train_freq / rate)
        yield Row(
            f"Prioritized sampling ÷ training time of {name}",
            format_median_and_range(compute_ratios(overheads, update_seconds), "{:.1%}"),
            f"{format_median_and_range([1000 * seconds for seconds in overheads], '{:.2f}')} ms per update",
        )


def measure_sizes(benchmark: Benchmark) -> Iterator[Row]:
    for name, overrides in SIZE_VARIANTS.items():
        if overrides.get("gym") != "retro" or sys.platform != "win32":
            yield measure_efficiency(benchmark, name, overrides, benchmark.options.size_repeats)


def measure_efficiency(benchmark: Benchmark, name: str, overrides: Settings, repeats: int) -> Row:
    flops = limits.count_training_flops(resolve_new_run_config(dict(overrides)))
    rates, matrix_rates = [], []
    for _ in range(repeats):
        matrix_rates.append(limits.measure_matrix_rate())
        rates.append(benchmark.measure_training_rate(name, overrides, matrix_rates[-1] / flops))
    return benchmark.create_limit_row(name, rates, matrix_rates, flops)


def measure_play(benchmark: Benchmark) -> Iterator[Row]:
    model_path = harness.run_command({**benchmark.training_settings, **ORIGINAL, **SHORT_RUN, "steps": 1})["model"]
    # On a GPU the network's cost is ignored, so the emulator is the only limit.
    flops = limits.count_forward_flops(resolve_new_run_config(ORIGINAL)) if benchmark.options.device == "cpu" else 0
    rates, emulator_rates, max_rates = [], [], []
    for _ in range(benchmark.options.repeats):
        emulator_rates.append(limits.measure_emulator_rate(benchmark.options.seconds / 2))
        max_rates.append(1 / (1 / emulator_rates[-1] + flops / limits.measure_matrix_rate()))
        rates.append(benchmark.measure_play_rate(model_path, max_rates[-1]))
    yield Row(
        "Play, DQN ÷ its limit",
        format_median_and_range(compute_ratios(rates, max_rates), "{:.0%}"),
        "{} steps/s; limit {}; emulator alone {}".format(
            *(format_median_and_range(values, "{:,.0f}") for values in (rates, max_rates, emulator_rates))
        ),
    )


def measure_interfaces(benchmark: Benchmark) -> Iterator[Row]:
    options = benchmark.options
    sizes = [options.interface_size] if options.interface_size else interfaces.SIZES
    return interfaces.measure_interfaces(sizes, benchmark.common_settings, options.repeats)


SECTIONS = {
    "dqn": measure_dqn,
    "drqn": measure_drqn,
    "priorities": measure_priorities,
    "control": measure_control,
    "play": measure_play,
    "interfaces": measure_interfaces,
    "sizes": measure_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=parse_positive_int, default=3, help="runs per row (default: 3)")
    parser.add_argument("--size_repeats", type=parse_positive_int, default=1, help="the same in sizes (default: 1)")
    parser.add_argument("--seconds", type=parse_positive_int, default=12, help="timed duration of a run (default: 12)")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="for both sides (default: cpu)")
    parser.add_argument("--interface_size", choices=interfaces.SIZES, help="workloads of interfaces (default: both)")
    parser.add_argument(
        "--peer_python", type=Path, help="an interpreter with Stable-Baselines3 (default: a cached virtual environment)"
    )
    options = harness.parse_with_sections(parser, SECTIONS)
    if options.peer_python and not options.peer_python.is_file():
        parser.error(f"--peer_python={options.peer_python} is not a file.")
    print(f"Device: {options.device}. Timed duration: {options.seconds} s.")
    with tempfile.TemporaryDirectory(prefix="drqn-speed-") as directory:
        benchmark = Benchmark(options, Path(directory))
        harness.print_table(row for name in options.sections for row in SECTIONS[name](benchmark))


if __name__ == "__main__":
    main()
