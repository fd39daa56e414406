"""Atari environments on a pool of ALE emulators."""

import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from gymnasium import spaces

from drqn.envs.atari_games import get_game_info
from drqn.envs.atari_names import PAL_ROMS, identify_rom
from drqn.envs.atari_pools import PoolOutput, get_pool_type
from drqn.envs.base import PAL_FRAME_RATE, EnvOutput, VectorEnv
from drqn.envs.observation_spaces import describe_observation_space
from drqn.envs.options import EnvOptions
from drqn.envs.score_overflow import ScoreOverflowCorrector
from drqn.raw_spaces import RAM_LEAF
from drqn.runtime.seeding import draw_seed
from drqn.specs import EnvSpec


class GymWrapper(VectorEnv):
    """The `VectorEnv` for Atari games."""

    def __init__(self, options: EnvOptions, count: int, rng: np.random.Generator, render_frames: bool = False) -> None:
        super().__init__(options, count, rng)
        pool_type = get_pool_type(options)
        self._emulators = pool_type(options, count)
        self.spec = _create_spec(options, tuple(action.name for action in self._emulators.action_set))
        if identify_rom(options.env_name) in PAL_ROMS:
            self.steps_per_second = PAL_FRAME_RATE / options.frame_skip
        # A pool cannot render, so an RGB emulator replicates env 0 from the same seed and actions.
        self._render_emulator = pool_type(_create_render_options(options), 1) if render_frames else None
        self._rgb_frame = np.empty(0)
        # Seeding reloads the ROM, which is slow, so the first reset overlaps with the TensorFlow import.
        self._executor = ThreadPoolExecutor(1, "initial-reset")
        self._initial_reset: Future[EnvOutput] | None = self._executor.submit(self._reset_emulators, self._draw_seeds())
        if self.thread_budget.is_serial:
            self._initial_reset.result()

    def _start(self) -> EnvOutput:
        initial_reset, self._initial_reset = self._initial_reset, None
        return initial_reset.result() if initial_reset else self._reset_emulators(self._draw_seeds())

    def _draw_seeds(self) -> list[int]:
        return [draw_seed(self._rng) for _ in range(self.env_count)]

    def _reset_emulators(self, seeds: list[int]) -> EnvOutput:
        if self._render_emulator:
            self._rgb_frame = self._render_emulator.reset(seeds[:1])[0][0]
        self._overflow_corrector = ScoreOverflowCorrector(self.env_count)
        return self._convert_output(self._emulators.reset(seeds), is_first=np.ones(self.env_count, bool))

    def _send(self, actions: np.ndarray, restart: np.ndarray) -> None:
        actions = np.where(restart, 0, actions)
        action_count = self.spec.action_count
        if actions.min() < 0 or actions.max() >= action_count:  # ALE deadlocks on an invalid action.
            raise ValueError(f"actions={actions} is out of range: the env has {action_count} actions, numbered from 0.")
        self._emulators.send(actions)
        if self._render_emulator:
            self._render_emulator.send(actions[:1])

    def _recv(self, restart: np.ndarray) -> EnvOutput:
        if self._render_emulator:
            self._rgb_frame = self._render_emulator.recv(restart[:1])[0][0]
        return self._convert_output(self._emulators.recv(restart), is_first=restart)

    def _convert_output(self, output: PoolOutput, is_first: np.ndarray) -> EnvOutput:
        observations, rewards, lives, game_over = output
        rewards = self._overflow_corrector.correct_rewards(rewards, is_first)
        if self.spec.has_frames:
            return EnvOutput(observations, rewards, rewards, lives, game_over)
        frames = np.zeros((self.env_count, 0, 0), np.uint8)
        return EnvOutput(frames, rewards, rewards, lives, game_over, vector=observations.astype(np.float32))

    def render_frame(self) -> np.ndarray:
        return self._rgb_frame

    def close(self) -> None:
        self._executor.shutdown()
        self._emulators.close()
        if self._render_emulator:
            self._render_emulator.close()


def _create_spec(options: EnvOptions, action_names: tuple[str, ...]) -> EnvSpec:
    """RGB and RAM specs describe the observation of ale-py's Gymnasium environment, which `predict` takes."""
    frame_shape = (options.screen_height, options.screen_width)
    if options.obs_type == "ram":
        return EnvSpec((0, 0), action_names, RAM_LEAF.vector_size, observation_leaves=(RAM_LEAF,))
    if options.obs_type == "rgb":
        shape = (*get_game_info(options.env_name).screen_shape, 3)
        leaves = describe_observation_space(spaces.Box(0, 255, shape, np.uint8))
        return EnvSpec(frame_shape, action_names, channel_count=3, observation_leaves=leaves)
    return EnvSpec(frame_shape, action_names)


def _create_render_options(options: EnvOptions) -> EnvOptions:
    height, width = get_game_info(options.env_name).screen_shape
    return dataclasses.replace(options, obs_type="rgb", screen_height=height, screen_width=width)
