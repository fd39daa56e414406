"""Demonstrations as a second replay buffer, which fills a fraction of each batch (Hester et al. 2018)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from drqn.replay.buffer import ReplayBuffer
from drqn.replay.samplers import Sample, Sampler
from drqn.specs import Arrays, ArraySpec


def create_demonstration_buffer(
    recording: Arrays,
    columns: Mapping[str, ArraySpec],
    sequence_length: int,
    life_ends_return: bool = True,
    life_cost: float = 0.0,
) -> ReplayBuffer:
    """All episodes as one environment's, with the rewards and discounts of this run's life-loss settings."""
    step_count = len(recording["first"])
    timesteps = recording | {
        "reward": recording["reward"] - life_cost * recording["life_lost"],
        "discount": ~(recording["game_over"] | (recording["life_lost"] & life_ends_return)),
        "previous_action": np.roll(recording["action"], 1) * ~recording["first"],
        "previous_reward": recording["reward"],
    }
    if "state" in columns:  # `DemonstrationStateRefresher` computes them.
        timesteps["state"] = np.broadcast_to(np.float16(0), (step_count, *columns["state"].shape))
    # Episodes without a transition at both ends put the first and last timesteps in as many sequences as the others.
    buffer = ReplayBuffer(step_count + 2 * sequence_length, 1, columns)
    padding = buffer.read(0, sequence_length) | {"first": np.ones((sequence_length, 1), bool)}
    for part in (padding, {name: timesteps[name][:, None] for name in columns}, padding):
        buffer.write(buffer.end, part)
    return buffer


class MixedSampler(Sampler):
    """Its batches have the online sequences first, and `is_demonstration` [batch]."""

    def __init__(self, online: Sampler, demonstrations: Sampler, demonstration_fraction: float) -> None:
        self._online = online
        self._demonstrations = demonstrations
        self._fraction = demonstration_fraction

    def is_ready(self) -> bool:
        return True

    def sample(self, batch_size: int) -> Sample:
        # Before the agent has acted, as in pre-training, the batch is all demonstrations.
        online_size = batch_size - max(1, round(batch_size * self._fraction)) if self._online.is_ready() else 0
        parts = [self._demonstrations.sample(batch_size - online_size).batch]
        start_indices = env_indices = np.zeros(0, np.int64)
        if online_size:
            online_part, start_indices, env_indices = self._online.sample(online_size)
            # Importance weights are scaled below 1, which must not raise the demonstrations' fraction of the loss.
            parts[0]["weight"] *= online_part["weight"].mean()
            parts.insert(0, online_part)
        batch = {
            name: np.concatenate([part[name] for part in parts], axis=0 if name == "weight" else 1) for name in parts[0]
        }
        return Sample(batch | {"is_demonstration": np.arange(batch_size) >= online_size}, start_indices, env_indices)

    def update_priorities(self, sample: Sample, td_errors: Any) -> None:
        if len(sample.start_indices):
            self._online.update_priorities(sample, td_errors)

    def get_state(self) -> dict[str, Any]:
        return self._online.get_state()  # Both samplers use one generator.

    def set_state(self, state: dict[str, Any]) -> None:
        self._online.set_state(state)
