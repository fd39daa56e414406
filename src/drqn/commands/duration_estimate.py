"""Estimates how long Q-learning on an emulator's frames takes on this CPU."""

import time

import numpy as np

from drqn.commands.memory_estimate import estimate_network_cost
from drqn.config import Config
from drqn.specs import EnvSpec

MATRIX_SIZE = 512
EFFICIENCY = 0.6  # The fraction of the matrix rate that training reaches.
FLOPS_PER_EMULATOR_FRAME = 7e6  # The arithmetic that takes as long.
BACKWARD_PASS_COST = 1.7  # In forward passes. The first layer needs no gradient of its input.


def measure_matrix_rate(core_count: int) -> float:
    """Returns FLOP/s, from a few small products. It takes about 20 ms."""
    from threadpoolctl import threadpool_limits

    matrix, durations = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32), []
    with threadpool_limits(1):
        for _ in range(5):
            start_time = time.perf_counter()
            matrix @ matrix
            durations.append(time.perf_counter() - start_time)
    return core_count * 2 * MATRIX_SIZE**3 / min(durations)


def estimate_seconds(config: Config, spec: EnvSpec, step_count: int, matrix_rate: float) -> float:
    """Returns the duration of `step_count` steps from the start of a run."""
    forward_flops = 2 * estimate_network_cost(config, spec.frame_layout, spec.vector_size, spec.action_count)[2]
    pass_count = 2 + BACKWARD_PASS_COST + config.double_q
    if config.is_recurrent:
        online_length = config.sequence_length - config.max_n_step * (not config.double_q)
        pass_count = config.sequence_length + online_length + BACKWARD_PASS_COST * config.states_to_update
    update_flops = forward_flops * pass_count * config.batch_size
    update_count = max(0, step_count - config.train_start) / config.train_freq
    step_flops = forward_flops + FLOPS_PER_EMULATOR_FRAME * config.frame_skip
    return (update_count * update_flops + step_count * step_flops) / (EFFICIENCY * matrix_rate)


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"about {seconds / unit_seconds:,.0f} {unit}"
    return "under 2 minutes"
