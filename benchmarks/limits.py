"""Upper bounds on throughput: the matrix rate, the emulator's own rate, and the FLOP count of a step."""

import math
import os
import sys
import time

import numpy as np
from ale_py import AtariVectorEnv
from harness import run_process

from drqn.commands.layouts import create_network_layout
from drqn.commands.memory_estimate import estimate_network_cost
from drqn.config import Config
from drqn.runtime.machine import count_usable_cores
from drqn.runtime.streams import suppress_output

ACTION_COUNT = 4  # Of Breakout. With 18 actions, the head is still under 0.1% of the FLOPs.
MATRIX_RATE_SCRIPT = """
import sys, timeit
import numpy as np
from threadpoolctl import threadpool_limits
size = 2048
left, right = np.random.default_rng(0).random((2, size, size), np.float32)
with threadpool_limits(int(sys.argv[1])):
    print(2 * size**3 / min(timeit.repeat(lambda: left @ right, number=1, repeat=9)))
"""


def measure_matrix_rate() -> float:
    """Returns the FLOP/s of the fastest of nine float32 matrix products, on all cores.

    It runs in a subprocess without OPENBLAS_ variables, which are read at import: OPENBLAS_CORETYPE can exclude
    AVX-512, which TensorFlow would still use.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return float(run_process([sys.executable, "-c", MATRIX_RATE_SCRIPT, str(count_usable_cores())], env=environment))


def count_forward_flops(config: Config) -> int:
    """For one observation: one multiplication and one addition per use of a weight."""
    return 2 * estimate_network_cost(config, True, 0, ACTION_COUNT).multiplication_count


def count_training_flops(config: Config) -> float:
    """Per step with one-step returns: action selection, plus 1 / train_freq of an update."""
    layout, forward_flops = create_network_layout(config, True, 0, ACTION_COUNT), count_forward_flops(config)
    input_shape, output_shape = layout.conv_shapes[:2]
    first_layer_flops = 2 * math.prod(output_shape) * layout.conv_specs[0].kernel_size ** 2 * input_shape[2]
    backward_flops = 2 * forward_flops - first_layer_flops  # The gradient of the input frames is not computed.
    training_length = online_length = target_length = 1
    if config.is_recurrent:
        training_length = config.states_to_update
        online_length = config.min_history + training_length
        target_length = online_length + 1
    sample_flops = (online_length + target_length) * forward_flops + training_length * backward_flops
    return forward_flops + sample_flops * config.batch_size / config.train_freq


def measure_emulator_rate(seconds: float) -> float:
    """Returns the steps per second of ALE's vector env on Breakout, on all cores and without an agent."""
    config, core_count = Config(), count_usable_cores()
    env_count = max(config.num_envs, 4 * core_count)
    with suppress_output():
        envs = AtariVectorEnv(
            "breakout",
            env_count,
            num_threads=core_count,
            stack_num=1,
            repeat_action_probability=0.25,
            use_fire_reset=False,
        )
    envs.reset(seed=0)
    rng = np.random.default_rng(0)
    step_count, start_time = 0, time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < seconds:
        # Mostly NOOP, like an untrained model. A random policy resets often, which would lower the limit.
        envs.step(rng.integers(ACTION_COUNT, size=env_count) * (rng.random(env_count) < config.play_epsilon))
        step_count += env_count
    envs.close()
    return step_count / elapsed_seconds
