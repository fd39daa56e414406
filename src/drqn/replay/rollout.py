"""A rollout is the newest timesteps of a replay buffer that is just large enough for them."""

import numpy as np

from drqn.replay.buffer import ReplayBuffer
from drqn.specs import Arrays, EnvSpec, SequenceSpec


def get_latest_rollout(buffer: ReplayBuffer, spec: EnvSpec, rollout_length: int, stack_size: int) -> Arrays:
    """[rollout_length + 1, env] arrays, with observations stacked as the actor stacked them.

    The last timestep supplies a bootstrap value, and is the first of the next rollout.
    """
    shape = (rollout_length + 1, buffer.env_count)
    offsets, env_indices = np.indices(shape).reshape(2, -1)
    sequence_spec = SequenceSpec(burn_in=stack_size - 1, training_length=1, bootstrap_steps=0)
    sequences = buffer.get_sequences(buffer.end - shape[0] + offsets, env_indices, sequence_spec)
    del sequences["valid_mask"]
    timesteps = {
        name: column.swapaxes(0, 1) if name in spec.observation_specs else column[-1]
        for name, column in sequences.items()
    }
    return {name: column.reshape(*shape, *column.shape[1:]) for name, column in timesteps.items()}
