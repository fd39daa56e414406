"""A Gymnasium adapter for a custom simulator. Run from this directory:

drqn --preset=control --env_name=corridor:Corridor-v0
"""

import gymnasium
import numpy as np


class Simulator:
    """An example simulator: a position in [-1, 1], with the goal at 1."""

    def __init__(self, position: float) -> None:
        self.position = position

    def move_by(self, distance: float) -> None:
        self.position = min(max(self.position + distance, -1), 1)


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # Use only np_random, so that --seed makes runs reproducible.
        self.simulator = Simulator(self.np_random.uniform(-1, 0.5))
        return np.float32([self.simulator.position]), {}

    def step(self, action):
        self.simulator.move_by(0.1 if action else -0.1)
        terminated = self.simulator.position == 1
        return np.float32([self.simulator.position]), float(terminated), terminated, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=50)
