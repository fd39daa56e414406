"""Measures the time that prioritized sampling adds to an update, on a full replay buffer."""

import time

import numpy as np

from drqn.config import Config
from drqn.replay.buffer import ReplayBuffer
from drqn.replay.samplers import PrioritizedSampler, Sampler, UniformSampler
from drqn.specs import ArraySpec, SequenceSpec

UPDATE_COUNT = 2_000


def measure_priority_overhead(config: Config) -> float:
    """Returns seconds per update. The buffer stores no frames, because both samplers copy them at the same cost."""
    rng, spec = np.random.default_rng(0), SequenceSpec(config.history_len - 1, 1, config.max_n_step)
    replay = ReplayBuffer(config.replay_capacity, config.num_envs, {"first": ArraySpec((), np.dtype(bool))})
    replay.write(0, {"first": rng.random((replay.capacity, replay.env_count)) < 0.001})

    def time_sampler(sampler: Sampler) -> float:
        sampler.sample(config.batch_size)  # Initializes the priorities of the stored timesteps.
        start_time = time.perf_counter()
        for _ in range(UPDATE_COUNT):
            replay.add({"first": np.zeros(replay.env_count, bool)})
            sampler.update_priorities(sampler.sample(config.batch_size), rng.exponential(size=config.batch_size))
        return (time.perf_counter() - start_time) / UPDATE_COUNT

    prioritized_seconds = time_sampler(PrioritizedSampler(replay, spec, rng, 0.5, 0.5))
    return prioritized_seconds - time_sampler(UniformSampler(replay, spec, rng))
