"""Two pools of ALE emulators with one interface. Both apply no-op starts, frame skipping and sticky actions."""

from typing import Any

import ale_py
import cv2
import numpy as np

from drqn.envs.atari_games import get_game_info, is_default_variant
from drqn.envs.atari_names import find_rom_path
from drqn.envs.options import EnvOptions
from drqn.runtime.streams import suppress_output
from drqn.runtime.threads import create_thread_budget

UNLIMITED_STEPS = 2**31 - 1
KEEP_SEED = -1

PoolOutput = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # Observations, rewards, lives and game_over.


def get_pool_type(options: EnvOptions) -> type["ThreadedPool | SerialPool"]:
    is_default = is_default_variant(options.env_name, options.game_mode, options.game_difficulty)
    return ThreadedPool if is_default and options.obs_type != "ram" else SerialPool


class ThreadedPool:
    """`ALEVectorInterface`, the C++ thread pool behind `AtariVectorEnv`. It has no modes, difficulties or RAM."""

    def __init__(self, options: EnvOptions, count: int) -> None:
        rom_path = find_rom_path(options.env_name)
        thread_count = create_thread_budget(options.threads).emulator_threads
        with suppress_output():
            self._pool: Any = ale_py.ALEVectorInterface(
                rom_path=rom_path,
                num_envs=count,
                num_threads=min(count, thread_count),
                frame_skip=options.frame_skip,
                img_height=options.screen_height,
                img_width=options.screen_width,
                grayscale=options.obs_type == "grayscale",
                maxpool=options.max_pool and options.frame_skip > 1,
                noop_max=options.random_start * options.frame_skip + 1,  # Exclusive upper bound, in frames.
                repeat_action_probability=options.sticky_actions or 0.0,
                full_action_space=options.full_action_space,
                stack_num=1,
                use_fire_reset=False,
                episodic_life=False,
                life_loss_info=False,
                reward_clipping=False,
                autoreset_mode="NextStep",
                batch_size=0,  # `recv` returns all envs, in index order.
                thread_affinity_offset=-1,
                max_episode_steps=UNLIMITED_STEPS,  # ALE returns a stale frame at this limit.
            )
        self.action_set = self._pool.get_action_set()
        self._paddle_strength = np.ones(count, np.float32)
        self._game_over = np.zeros(count, bool)
        self._is_step_pending = False

    def reset(self, seeds: list[int]) -> PoolOutput:
        self._discard_pending_step()
        frames, info = self._pool.reset(list(range(len(seeds))), seeds)
        self._game_over = np.zeros(len(seeds), bool)
        return frames[:, 0], np.zeros(len(seeds), int), info["lives"], self._game_over

    def send(self, actions: np.ndarray) -> None:
        self._pool.send(actions, self._paddle_strength)
        self._is_step_pending = True

    def recv(self, restart: np.ndarray) -> PoolOutput:
        self._is_step_pending = False
        frames, reward, game_over, _, info = self._pool.recv()
        # ALE resets terminated episodes automatically. Those truncated by max_steps need an explicit reset.
        truncated_indices = np.flatnonzero(restart & ~self._game_over)
        if truncated_indices.size:
            # `reset` returns all envs; the other entries are unchanged since `recv`.
            frames, info = self._pool.reset(truncated_indices, np.full(truncated_indices.size, KEEP_SEED))
            game_over[truncated_indices] = False
        self._game_over = game_over
        return frames[:, 0], reward, info["lives"], game_over

    def close(self) -> None:
        self._discard_pending_step()
        self._pool = None

    def _discard_pending_step(self) -> None:
        if self._is_step_pending:
            self._is_step_pending = False
            self._pool.recv()


class SerialPool:
    """One `ALEInterface` per env, stepped in the thread that calls `recv`."""

    def __init__(self, options: EnvOptions, count: int) -> None:
        self._emulators = [_Emulator(options) for _ in range(count)]
        self._emulators[0].load_rom(seed=0)
        self.action_set = self._emulators[0].action_set

    def reset(self, seeds: list[int]) -> PoolOutput:
        for emulator, seed in zip(self._emulators, seeds, strict=True):
            emulator.load_rom(seed)
        return _stack_outputs([emulator.reset() for emulator in self._emulators])

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def recv(self, restart: np.ndarray) -> PoolOutput:
        return _stack_outputs(
            [
                emulator.reset() if has_ended else emulator.step(action)
                for emulator, action, has_ended in zip(self._emulators, self._actions, restart, strict=True)
            ]
        )

    def close(self) -> None:
        self._emulators.clear()


def _stack_outputs(outputs: list[tuple[np.ndarray, int, int, bool]]) -> PoolOutput:
    observations, rewards, lives, game_over = map(np.array, zip(*outputs, strict=True))
    return observations, rewards, lives, game_over


class _Emulator:
    def __init__(self, options: EnvOptions) -> None:
        self._options = options
        self._rom_path = str(find_rom_path(options.env_name))
        self._default_difficulty = get_game_info(options.env_name).default_difficulty
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._ale: Any = ale_py.ALEInterface()
        self._ale.setFloat("repeat_action_probability", options.sticky_actions or 0.0)
        self._read_screen = self._ale.getScreenRGB if options.obs_type == "rgb" else self._ale.getScreenGrayscale

    def load_rom(self, seed: int) -> None:
        ale, options = self._ale, self._options
        self._rng = np.random.default_rng(seed)
        ale.setInt("random_seed", seed)
        ale.loadROM(self._rom_path)
        if options.game_mode is not None:
            ale.setMode(options.game_mode)
        if options.game_difficulty not in (None, self._default_difficulty):
            ale.setDifficulty(options.game_difficulty)
        self.action_set = ale.getLegalActionSet() if options.full_action_space else ale.getMinimalActionSet()

    def reset(self) -> tuple[np.ndarray, int, int, bool]:
        ale = self._ale
        ale.reset_game()
        for _ in range(self._rng.integers(self._options.random_start * self._options.frame_skip + 1)):
            ale.act(ale_py.Action.NOOP)
            if ale.game_over():
                ale.reset_game()
        return self._observe(None), 0, ale.lives(), False

    def step(self, action_index: int) -> tuple[np.ndarray, int, int, bool]:
        ale, options, action = self._ale, self._options, self.action_set[action_index]
        reward, previous_screen = 0, None
        for remaining_frames in reversed(range(options.frame_skip)):
            reward += ale.act(action)
            if game_over := ale.game_over():
                break
            if remaining_frames == 1 and options.max_pool and options.obs_type != "ram":
                previous_screen = self._read_screen()
        return self._observe(previous_screen), reward, ale.lives(), game_over

    def _observe(self, previous_screen: np.ndarray | None) -> np.ndarray:
        if self._options.obs_type == "ram":
            return self._ale.getRAM()
        screen = self._read_screen() if previous_screen is None else np.maximum(self._read_screen(), previous_screen)
        size = (self._options.screen_width, self._options.screen_height)
        return cv2.resize(screen, size, interpolation=cv2.INTER_AREA)
