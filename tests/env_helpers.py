"""Helpers that create and step vector environments in tests."""

import numpy as np

from drqn.commands.env_options import create_env_options, resolve_env_settings
from drqn.config import Config
from drqn.envs.factory import create_envs
from drqn.specs import TimeStep


def create_test_envs(count=1, rng=0, render_frames=False, **settings):
    options = create_env_options(resolve_env_settings(Config(**settings)))
    return create_envs(options, count, np.random.default_rng(rng), render_frames)


def step_envs(envs, action=0):
    envs.send(np.full(envs.env_count, action))
    return envs.recv()


def stack_timesteps(timesteps):
    """Returns one TimeStep whose fields have the leading axes [time, env]."""
    return TimeStep(*map(np.array, zip(*timesteps, strict=True)))


def run_actions(envs, actions):
    """Resets `envs` and steps them with `actions`. Returns len(actions) + 1 stacked timesteps."""
    return stack_timesteps([envs.reset(), *(step_envs(envs, action) for action in actions)])


def run_episode(envs, action=0, max_timesteps=5000):
    """Repeats `action` until the episode of env 0 ends. Returns the stacked timesteps."""
    timesteps = [envs.reset()]
    while not timesteps[-1].last[0]:
        assert len(timesteps) < max_timesteps
        timesteps.append(step_envs(envs, action))
    return stack_timesteps(timesteps)
