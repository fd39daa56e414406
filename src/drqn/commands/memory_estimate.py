"""Estimates a job's memory without TensorFlow, so that one that is too large is rejected before it is built."""

import os
import sys

from drqn.commands.layouts import Frames, create_network_layout, get_frame_layout
from drqn.config import Config
from drqn.errors import BadInput
from drqn.networks.layout import LayerCost
from drqn.runtime import machine

TENSORFLOW_BYTES = 700_000_000
# Address space, from the peak of TensorFlow 2.22 on Linux with 2 and 16 threads. Little of it is ever resident.
TENSORFLOW_MAPPED_BYTES = 1_800_000_000
THREAD_STACK_BYTES = 8 * 2**20
MALLOC_ARENA_BYTES, MALLOC_ARENAS_PER_CPU = 64 * 2**20, 8  # glibc reserves an arena per thread, up to this limit.
TRAINING_THREADS, PLAY_THREADS = 20, 6  # In addition to one per core.
FLOAT_BYTES = 4
WEIGHT_COPIES = 14  # Measured: online, target, gradients, the optimizer's slots, and the buffers of a save.
BATCH_COPIES = 4  # The running batch and the next, each on the host and on the device.
FRAME_COPIES_PER_ENV = 4
PRIORITY_BYTES = 9
ASSUMED_ACTION_COUNT = 18
MAX_WEIGHTS = 400_000_000  # Keeps a model file under its size limit.
MAX_LAYERS = 64
ENV_BYTES = {"gym": 1_000_000, "retro": 60_000_000}


def validate_memory(config: Config, available_bytes: int, frames: Frames, vector_size: int = 0) -> None:
    for name in ("conv_layers", "dense_layers", "head_layers"):
        if len(getattr(config, name) or ()) > MAX_LAYERS:
            raise BadInput(f"--{name} can have up to {MAX_LAYERS} layers. Specify fewer.")
    if (weight_count := estimate_network_cost(config, frames, vector_size).weight_count) > MAX_WEIGHTS:
        raise BadInput(
            f"This network has {weight_count:,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Make the screen, --conv_layers, --dense_layers or --lstm_size smaller."
        )
    if (required := TENSORFLOW_BYTES + estimate_working_bytes(config, frames, vector_size)) > available_bytes:
        batch_flags = "--rollout_steps" if config.is_on_policy else "--batch_size, a prioritized --mem_size"
        raise BadInput(
            f"The network, batch and environments need about {required / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:.1f} GB is free. Make {batch_flags}, --num_envs, the screen or the layers smaller."
        )


def validate_address_space(config: Config, frames: Frames, vector_size: int = 0) -> None:
    """Under `ulimit -v`, TensorFlow aborts the process when a mapping fails, so the limit is checked first."""
    if not config.has_network or "tensorflow" in sys.modules:  # Once loaded, it counts as used.
        return
    core_count = config.threads or machine.count_usable_cores()
    thread_count = (TRAINING_THREADS if config.train else PLAY_THREADS) + core_count
    arena_count = min(thread_count, MALLOC_ARENAS_PER_CPU * (os.cpu_count() or 1))
    required = TENSORFLOW_MAPPED_BYTES + thread_count * THREAD_STACK_BYTES + arena_count * MALLOC_ARENA_BYTES
    required += estimate_working_bytes(config, frames, vector_size)
    # A replay buffer on disk is mapped too.
    replay_bytes = config.train * config.replay_capacity * _count_observation_bytes(config, frames, vector_size)
    available = machine.get_usable_address_space()
    if available < min(required + replay_bytes, sys.maxsize):
        alternative = ", or lower --mem_size" if required < available and not config.is_on_policy else ""
        raise BadInput(
            f"TensorFlow and this job need about {(required + replay_bytes) / 1e9:,.1f} GB of address space, "
            f"and ulimit -v leaves {available / 1e9:.1f} GB. Raise that limit{alternative}."
        )


def estimate_working_bytes(config: Config, frames: Frames, vector_size: int) -> int:
    """Everything except TensorFlow itself and the replay buffer."""
    weight_count, activation_count, _ = estimate_network_cost(config, frames, vector_size)
    observation_bytes = _count_observation_bytes(config, frames, vector_size)
    env_count = config.num_envs if config.train else min(config.episodes, config.num_envs)
    env_bytes = ENV_BYTES[config.gym] + FRAME_COPIES_PER_ENV * observation_bytes + FLOAT_BYTES * activation_count
    if not config.train:
        return env_count * env_bytes + 2 * FLOAT_BYTES * weight_count
    pass_count = config.sequence_length if config.is_recurrent else 2 + config.max_n_step * (config.td_lambda < 1)
    batch_size, rollout_bytes = config.batch_size, 0
    if config.is_on_policy:
        rollout_bytes = BATCH_COPIES * config.replay_capacity * config.stack_size * observation_bytes
    if config.agent_spec.trains_on_whole_rollout:
        batch_size = config.update_interval // (pass_count if config.is_recurrent else 1)
    sample_bytes = BATCH_COPIES * config.sequence_length * observation_bytes
    sample_bytes += 2 * FLOAT_BYTES * activation_count * pass_count
    priority_bytes = PRIORITY_BYTES * config.replay_capacity * bool(config.priority_exponent)
    weight_bytes = WEIGHT_COPIES * FLOAT_BYTES * weight_count
    return env_count * env_bytes + weight_bytes + batch_size * sample_bytes + rollout_bytes + priority_bytes


def estimate_network_cost(
    config: Config, frames: Frames, vector_size: int, action_count: int = ASSUMED_ACTION_COUNT
) -> LayerCost:
    """Counts each critic as a copy of the network, and every weight of a noisy network twice."""
    layout = create_network_layout(config, frames, vector_size, action_count)
    cost = layout.estimate_cost((action_count + config.dueling) * (config.value_bins or 1))
    cost = cost._replace(weight_count=cost.weight_count * (1 + config.noisy))
    return LayerCost(*(count * (1 + config.critic_count) for count in cost))


def _count_observation_bytes(config: Config, frames: Frames, vector_size: int) -> int:
    height, width, channel_count, _ = get_frame_layout(config, frames)
    return height * width * channel_count + FLOAT_BYTES * vector_size
