"""Small Gymnasium environments for tests of spaces, masks and misbehavior."""

import contextlib
import copy

import gymnasium
import numpy as np
from env_helpers import create_test_envs
from gymnasium import spaces

from drqn.envs.gymnasium_names import register_factory


class SampledEnv(gymnasium.Env):
    """Returns seeded samples of its observation space for three steps, and rejects an action outside its space."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = copy.deepcopy(
            spaces.Box(0, 1, (1,)) if observation_space is None else observation_space
        )
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.step_count += 1
        return self.observation_space.sample(), 1.0, self.step_count == 3, False, {}


class MaskedEnv(gymnasium.Env):
    """Each step allows two random actions of four, and raises for the others. The last step allows none."""

    action_space = spaces.Discrete(4, start=1)

    def __init__(self, source="info"):
        self.source = source
        self.observation_space = spaces.Box(0, 1, (1,))
        if source == "observation":
            self.observation_space = spaces.Dict(value=self.observation_space, action_mask=spaces.MultiBinary(4))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.create_observation()

    def step(self, action):
        assert self.mask[action - 1], f"action={action} is masked"
        self.step_count += 1
        observation, info = self.create_observation()
        return observation, float(action), self.step_count == 5, False, info

    def create_observation(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0])) * (self.step_count < 5)
        value, mask = np.zeros(1, np.float32), {"action_mask": self.mask}
        return (value, mask) if self.source == "info" else ({"value": value} | mask, {})


@contextlib.contextmanager
def open_envs(factory, count=1, **settings):
    with register_factory(factory) as env_name, create_test_envs(count, env_name=env_name, **settings) as envs:
        yield envs
