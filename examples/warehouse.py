"""A robot must reach a parcel on a square floor. The observation is a dictionary, and has an action mask."""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = {"UP": (-1, 0), "DOWN": (1, 0), "LEFT": (0, -1), "RIGHT": (0, 1)}


class Warehouse(gymnasium.Env):
    def __init__(self, size=7):
        self.size = size
        self.moves = np.array(list(MOVES.values()))
        self.action_space = spaces.Discrete(len(MOVES))
        position_space = spaces.Box(0, size - 1, (2,))
        mask_space = spaces.MultiBinary(len(MOVES))
        self.observation_space = spaces.Dict(robot=position_space, parcel=position_space, action_mask=mask_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        indices = self.np_random.choice(self.size**2, 2, replace=False)
        self.robot, self.parcel = np.transpose(np.divmod(indices, self.size))
        return self.get_observation(), {}

    def step(self, action):
        self.robot = self.robot + self.moves[action]
        is_success = bool((self.robot == self.parcel).all())
        return self.get_observation(), 1.0 if is_success else -0.1, is_success, False, {"is_success": is_success}

    def get_observation(self):
        destinations = self.robot + self.moves
        mask = ((destinations >= 0) & (destinations < self.size)).all(axis=1)
        return {"robot": np.float32(self.robot), "parcel": np.float32(self.parcel), "action_mask": np.int8(mask)}

    def get_action_meanings(self):
        return list(MOVES)


gymnasium.register("Warehouse-v0", Warehouse, max_episode_steps=30)
