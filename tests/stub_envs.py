"""Minimal `VectorEnv` subclasses that replace the emulator in tests."""

import numpy as np

from drqn.envs.base import EnvOutput, VectorEnv
from drqn.specs import EnvSpec


class StubEnv(VectorEnv):
    """Subclasses implement `simulate_step`, which writes `frames` in place and returns (rewards, lives, game_over).

    `episode_step` is the step index within each env's episode, and `action_history` records every batch of actions.
    """

    def __init__(self, options, count, rng, action_names=("NOOP", "FIRE")):
        super().__init__(options, count, rng)
        self.spec = EnvSpec((options.screen_height, options.screen_width), action_names)
        self.episode_step = np.zeros(count, int)
        self.action_history = []

    def _start(self):
        self.action_history.append(np.zeros(self.env_count, int))
        return self._recv(np.ones(self.env_count, bool))

    def _send(self, actions, restart):
        self.action_history.append(actions.copy())

    def _recv(self, restart):
        self.episode_step = (self.episode_step + 1) * ~restart
        frames = np.ones((self.env_count, *self.spec.frame_shape), np.uint8)
        outputs = self.simulate_step(frames, self.action_history[-1])
        rewards, lives, game_over = (np.broadcast_to(output, self.env_count) for output in outputs)
        return EnvOutput(frames, rewards, rewards, lives, game_over)

    def render_frame(self):
        return np.full((20, 16, 3), (200, 40, 10 * self.episode_step[0] % 256), np.uint8)

    def close(self):
        pass


class CueEnv(StubEnv):
    """The first frame marks the left or right `side`. After `delay` steps, the action equal to `side` has reward 1."""

    def __init__(self, *args, delay=0, **kwargs):
        super().__init__(*args, **kwargs)
        self.delay = delay
        self.side = np.zeros(self.env_count, int)

    def simulate_step(self, frames, actions):
        is_first = self.episode_step == 0
        self.side = np.where(is_first, self._rng.integers(2, size=self.env_count), self.side)
        frames[is_first & (self.side == 0), :4, :4] = 255
        frames[is_first & (self.side == 1), :4, 4:] = 255
        frames[self.episode_step == self.delay, 4:] = 255
        game_over = self.episode_step > self.delay
        return 1.0 * (game_over & (actions == self.side)), 1, game_over


class ScriptedEnv(StubEnv):
    """Emits `rewards` in order, and loses a life at `life_loss_steps`. Frames encode the step and the last action."""

    def __init__(self, *args, rewards=(5, 10, 30), life_loss_steps=(), **kwargs):
        super().__init__(*args, **kwargs)
        self.rewards = np.array([0.0, *rewards])
        self.life_loss_steps = np.array(life_loss_steps)

    def simulate_step(self, frames, actions):
        frames[:, 0, 0] = self.episode_step
        frames[:, 0, 1] = actions
        lives = 9 - (self.episode_step[:, None] >= self.life_loss_steps).sum(axis=1)
        return self.rewards[self.episode_step], lives, self.episode_step == len(self.rewards) - 1


class EndlessEnv(StubEnv):
    """Never terminates, and always has reward 0."""

    def simulate_step(self, frames, actions):
        return 0.0, 1, False
