"""Steps one environment in play. With one runner per environment, finished ones are not stepped."""

from collections.abc import Callable

import numpy as np

from drqn.envs.base import VectorEnv
from drqn.scores import EpisodeResult, EpisodeTracker
from drqn.specs import Arrays


class EpisodeRunner:
    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.timestep = env.reset()
        self.step_count = 0
        self.episode_step = 0  # The index of `timestep` in its episode.
        self._tracker = EpisodeTracker(1)

    def send(self, action: np.ndarray) -> None:
        self.env.send(action)

    def recv(self) -> EpisodeResult | None:
        """Returns the episode that this step ends, if any."""
        self.timestep = self.env.recv()
        self.step_count += 1
        self.episode_step = 0 if self.timestep.first[0] else self.episode_step + 1
        return next(iter(self._tracker.observe(self.timestep)), None)


class RecordingEpisodeRunner(EpisodeRunner):
    """Passes each timestep, with the action taken from it, to `on_timestep`."""

    def __init__(self, env: VectorEnv, on_timestep: Callable[[Arrays], None]) -> None:
        super().__init__(env)
        self._on_timestep = on_timestep

    def send(self, action: np.ndarray) -> None:
        super().send(action)
        if not self.timestep.last[0]:
            self._record_timestep(action.copy())

    def recv(self) -> EpisodeResult | None:
        episode = super().recv()
        if episode:
            self._record_timestep(np.zeros(1, np.int32))
        return episode

    def _record_timestep(self, action: np.ndarray) -> None:
        timestep = self.timestep
        columns = {
            "reward": timestep.reward,
            "life_lost": timestep.life_lost,
            "game_over": timestep.last & ~timestep.truncated,
            "first": timestep.first,
            "action": action,
            "action_mask": timestep.action_mask,
        }
        self._on_timestep(self.env.spec.get_observation(timestep) | columns)
