"""Times Stable-Baselines3's DQN on the workload of --preset=original. Runs in the peer's environment, without `drqn`.

Takes the arguments of `measure_rate` as one JSON object, and prints steps per second.
"""

import json
import sys
import time

import ale_py
import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

STEPS_PER_UPDATE = 8

gymnasium.register_envs(ale_py)


class ThroughputCallback(BaseCallback):
    """Times whole iterations of a rollout and an update, from the end of the first update."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._start: tuple[float, int] | None = None
        self.steps_per_second: float | None = None

    def _on_rollout_start(self) -> None:
        if self._start:
            elapsed = time.perf_counter() - self._start[0]
            if elapsed >= self._seconds:
                self.steps_per_second = (self.model.num_timesteps - self._start[1]) / elapsed
        elif self.model._n_updates:
            self._start = time.perf_counter(), self.model.num_timesteps

    def _on_step(self) -> bool:
        return self.steps_per_second is None


def create_envs(env_count: int, use_subprocesses: bool) -> VecEnv:
    # Forked workers need not import PyTorch again. Forking is safe before PyTorch starts its threads.
    options = {"start_method": "fork"} if use_subprocesses and sys.platform == "linux" else {}
    envs = make_atari_env(
        "BreakoutNoFrameskip-v4",
        n_envs=env_count,
        seed=0,
        vec_env_cls=SubprocVecEnv if use_subprocesses else DummyVecEnv,
        vec_env_kwargs=options,
    )
    return VecFrameStack(envs, 4)


def measure_rate(
    *,
    env_count: int,
    seconds: float,
    train_start: int,
    mem_size: int,
    epsilon: float,
    device: str,
    core_count: int,
    is_tuned: bool = False,
    use_subprocesses: bool = False,
) -> float | None:
    """`is_tuned` enables PyTorch's float32 optimizations: fused Adam and the channels-last layout."""
    envs = create_envs(env_count, use_subprocesses)
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("The peer's PyTorch finds no GPU. Set --peer_python to an interpreter with a CUDA build.")
    torch.set_num_threads(min(core_count, torch.get_num_threads()))  # PyTorch ignores cgroup CPU quotas.
    torch.backends.cudnn.benchmark = is_tuned
    model = DQN(
        "CnnPolicy",
        envs,
        batch_size=64,
        train_freq=STEPS_PER_UPDATE // env_count,
        buffer_size=mem_size,
        learning_starts=train_start,
        exploration_initial_eps=epsilon,
        exploration_final_eps=epsilon,
        policy_kwargs={"optimizer_kwargs": {"fused": True}} if is_tuned else None,
        device=device.replace("gpu", "cuda"),
        seed=0,
    )
    if is_tuned:
        model.policy.to(memory_format=torch.channels_last)
    callback = ThroughputCallback(seconds)
    model.learn(10**9, callback=callback, log_interval=None)
    envs.close()
    return callback.steps_per_second


if __name__ == "__main__":
    print(measure_rate(**json.loads(sys.argv[1])))
