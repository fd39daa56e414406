"""Computes the stored core states of demonstrations, which a recording does not contain."""

from collections.abc import Callable

import numpy as np

from drqn.agents.actors import ActorFactory
from drqn.replay.buffer import ReplayBuffer

SEGMENT_LENGTH = 256  # Demonstrations are split into segments, which the network unrolls in parallel.
BURN_IN_LENGTH = 128
MAX_PARALLEL_SEGMENTS = 256
SAMPLES_PER_REFRESH = 8  # Timesteps trained on, for each timestep of a refresh. It bounds the cost at about 5%.


class DemonstrationStateRefresher:
    """A callback that keeps the states about as recent as those that the actor stores."""

    def __init__(
        self,
        demonstrations: ReplayBuffer,
        create_actor: ActorFactory,
        get_update_count: Callable[[], int],
        timesteps_per_update: int,
    ) -> None:
        self._demonstrations = demonstrations
        self._create_actor = create_actor
        self._get_update_count = get_update_count
        refresh_timesteps = (
            demonstrations.end + min(demonstrations.end, SEGMENT_LENGTH) * 32
        )  # With the calls' overhead.
        self._interval = -(-SAMPLES_PER_REFRESH * refresh_timesteps // timesteps_per_update)
        self._last_period: int | None = None

    def __call__(self) -> None:
        update_count = self._get_update_count()
        # The weights change fastest at first, so the first intervals double up to the full one.
        period = update_count // self._interval + min(update_count, self._interval).bit_length()
        if period != self._last_period:
            self._last_period = period
            self.refresh_states()

    def refresh_states(self) -> None:
        timestep_count = self._demonstrations.end
        starts = np.arange(0, timestep_count, SEGMENT_LENGTH)
        for batch_starts in np.array_split(starts, -(-len(starts) // MAX_PARALLEL_SEGMENTS)):
            actor = self._create_actor(len(batch_starts), np.random.default_rng(0))
            for offset in range(-BURN_IN_LENGTH * (len(starts) > 1), min(timestep_count, SEGMENT_LENGTH)):
                indices = (batch_starts + offset).clip(0, timestep_count - 1)
                timesteps = {name: column[:, 0] for name, column in self._demonstrations.gather(indices).items()}
                actor.previous_action, actor.previous_reward = timesteps["previous_action"], timesteps["reward"]
                actor.observe({name: timesteps[name] for name in actor.spec.observation_specs}, timesteps["first"])
                if offset >= 0:
                    is_valid = batch_starts + offset < timestep_count
                    states = np.asarray(actor.get_extras()["state"])[is_valid, None]
                    self._demonstrations.scatter("state", indices[is_valid], states)
