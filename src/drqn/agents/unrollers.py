"""Run a network on a sampled batch: as transitions between frame stacks, or as sequences through a core.

An unroller computes all that an update might use. TensorFlow prunes the rest.
"""

import functools
from abc import ABC, abstractmethod
from typing import NamedTuple

import tensorflow as tf

from drqn.networks.network import Network, NetworkOutput
from drqn.networks.preprocessing import Tensors
from drqn.specs import EnvSpec, SequenceSpec


class UnrollOutput(NamedTuple):
    trained: NetworkOutput  # At the trained timesteps.
    next_head_output: tf.Tensor  # At the timesteps after the first trained one, without gradient.


class Unroller(ABC):
    sequence_spec: SequenceSpec

    @abstractmethod
    def unroll(self, network: Network, batch: Tensors, noise_seed: tf.Tensor, n_step: tf.Tensor) -> UnrollOutput: ...

    @abstractmethod
    def gather_next_timesteps(self, batch: Tensors, name: str, n_step: tf.Tensor) -> tf.Tensor:
        """The column `name` at the timesteps of `next_head_output`."""


class TransitionUnroller(Unroller):
    """Without `needs_intermediate_values`, the only next timestep is the one at which the n-step return ends."""

    def __init__(self, stack_size: int, max_n_step: int, needs_intermediate_values: bool = False) -> None:
        self.sequence_spec = SequenceSpec(burn_in=stack_size - 1, training_length=1, bootstrap_steps=max_n_step)
        self._distances = list(range(1 if needs_intermediate_values else max_n_step, max_n_step + 1))

    def unroll(self, network: Network, batch: Tensors, noise_seed: tf.Tensor, n_step: tf.Tensor) -> UnrollOutput:
        observation, next_observation = self.stack_observations(network.spec, batch, n_step)
        next_head_output = network(next_observation, noise_seed=noise_seed).head_output
        return UnrollOutput(network(observation, noise_seed=noise_seed), tf.stop_gradient(next_head_output))

    def stack_observations(self, spec: EnvSpec, batch: Tensors, n_step: tf.Tensor) -> tuple[Tensors, Tensors]:
        """The stack at the trained timestep, and those from which its return bootstraps."""
        distances = self._compute_distances(batch, n_step)
        observation = self._gather_stacks(spec, batch, tf.zeros_like(distances[:1]))
        return observation, self._gather_stacks(spec, batch, distances)

    def gather_next_timesteps(self, batch: Tensors, name: str, n_step: tf.Tensor) -> tf.Tensor:
        times = self.sequence_spec.burn_in + self._compute_distances(batch, n_step)
        batch_size = times.shape[1]
        return tf.gather(
            tf.reshape(batch[name], [-1, *batch[name].shape[2:]]), times * batch_size + tf.range(batch_size)
        )

    def _compute_distances(self, batch: Tensors, n_step: tf.Tensor) -> tf.Tensor:
        """[time, batch] steps from the trained timestep. An episode's last timestep replaces all later ones."""
        valid_count = tf.reduce_sum(tf.cast(batch["valid_mask"][self.sequence_spec.burn_in :], tf.int32), axis=0)
        return tf.minimum(tf.constant(self._distances)[:, None], tf.minimum(valid_count, tf.cast(n_step, tf.int32)))

    def _gather_stacks(self, spec: EnvSpec, batch: Tensors, start_times: tf.Tensor) -> Tensors:
        """[time, batch] indices of each stack's oldest frame to [time, batch, stack, ...]"""
        batch_size = start_times.shape[1]
        times = start_times[..., None] + tf.range(self.sequence_spec.burn_in + 1)
        flat_indices = times * batch_size + tf.range(batch_size)[:, None]
        return {
            name: tf.gather(tf.reshape(batch[name], [-1, *shape]), flat_indices)
            for name, (shape, _) in spec.observation_specs.items()
        }


class SequenceUnroller(Unroller):
    def __init__(self, sequence_spec: SequenceSpec) -> None:
        self.sequence_spec = sequence_spec

    def gather_next_timesteps(self, batch: Tensors, name: str, n_step: tf.Tensor) -> tf.Tensor:
        return batch[name][self.sequence_spec.burn_in + 1 :]

    def unroll(self, network: Network, batch: Tensors, noise_seed: tf.Tensor, n_step: tf.Tensor) -> UnrollOutput:
        unroll_part = functools.partial(_unroll_timesteps, network, batch, noise_seed)
        burn_in, training_length, bootstrap_steps = self.sequence_spec
        core_state = tf.cast(batch["state"][0], tf.float32) if "state" in batch else None
        if burn_in:
            core_state = tf.stop_gradient(unroll_part(0, burn_in, core_state).core_state)
        trained = unroll_part(burn_in, training_length, core_state)
        bootstrap = unroll_part(burn_in + training_length, bootstrap_steps, trained.core_state)
        return UnrollOutput(trained, tf.stop_gradient(tf.concat([trained.head_output[1:], bootstrap.head_output], 0)))


class EpisodeUnroller(SequenceUnroller):
    """For an `EpisodeSampler`'s sequences, whose bootstrap steps are only padding."""

    def __init__(self, training_length: int, max_n_step: int) -> None:
        super().__init__(SequenceSpec(0, training_length, max_n_step))

    def unroll(self, network: Network, batch: Tensors, noise_seed: tf.Tensor, n_step: tf.Tensor) -> UnrollOutput:
        trained = _unroll_timesteps(network, batch, noise_seed, 0, self.sequence_spec.training_length, None)
        padding = tf.zeros((self.sequence_spec.bootstrap_steps, *trained.head_output.shape[1:]))
        return UnrollOutput(trained, tf.stop_gradient(tf.concat([trained.head_output[1:], padding], axis=0)))


def _unroll_timesteps(
    network: Network, batch: Tensors, noise_seed: tf.Tensor, start: int, length: int, core_state: tf.Tensor | None
) -> NetworkOutput:
    times = slice(start, start + length)
    return network(
        {name: batch[name][times, :, None] for name in network.spec.observation_specs},
        first=batch["first"][times],
        previous_action=batch["previous_action"][times],
        previous_reward=batch["previous_reward"][times] if network.uses_previous_reward else None,
        core_state=core_state,
        noise_seed=noise_seed,
    )
