"""Trains Stable-Baselines3 with RL Zoo's tuned hyperparameters until a target score, and saves the model.

Runs in the peer's environment, without `drqn`. Takes one JSON object, and prints one.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

RECENT_EPISODE_COUNT = 20  # As in drqn's --target_score.
EVALUATION_ENV_COUNT = 20
LARGE_DQN = {
    "n_timesteps": 100_000,
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
LONG_PPO = {"n_timesteps": 1_000_000, "n_envs": 16, "n_epochs": 4}
# From hyperparams/dqn.yml and ppo.yml of RL Baselines3 Zoo, without the values that are defaults.
HYPERPARAMETERS: dict[tuple[str, str], dict[str, Any]] = {
    ("dqn", "CartPole-v1"): {
        "n_timesteps": 50_000,
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("dqn", "Acrobot-v1"): LARGE_DQN,
    ("dqn", "LunarLander-v3"): LARGE_DQN,
    ("ppo", "CartPole-v1"): {
        "n_timesteps": 100_000,
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": lambda remaining_fraction: 1e-3 * remaining_fraction,
        "clip_range": lambda remaining_fraction: 0.2 * remaining_fraction,
    },
    ("ppo", "Acrobot-v1"): LONG_PPO | {"normalize": True, "n_steps": 256, "gae_lambda": 0.94},
    ("ppo", "LunarLander-v3"): LONG_PPO | {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "ent_coef": 0.01},
    ("ppo", "minigrid:MiniGrid-DoorKey-5x5-v0"): {
        "n_timesteps": 100_000,
        "n_envs": 8,
        "normalize": True,
        "n_steps": 128,
        "learning_rate": 2.5e-4,
    },
}


class TargetCallback(BaseCallback):
    """Evaluates when the recent episodes reach the stop score, and then at growing step counts, until the target."""

    def __init__(self, request: SimpleNamespace) -> None:
        super().__init__()
        self.evaluation_scores: list[float] = []
        self.evaluation_seconds = 0.0
        self.evaluated_steps = 0
        self._request = request
        self._deadline = time.monotonic() + request.timeout
        self._scores: list[float] = []

    def evaluate_model(self) -> float:
        start_time, request = time.monotonic(), self._request
        seed = request.evaluation_seed + EVALUATION_ENV_COUNT * len(self.evaluation_scores)
        envs = create_envs(request.env_name, EVALUATION_ENV_COUNT, seed)
        if normalized_envs := self.model.get_vec_normalize_env():
            envs = VecNormalize(envs, training=False)
            envs.obs_rms = normalized_envs.obs_rms
        self.evaluation_scores.append(
            statistics.fmean(evaluate_policy(self.model, envs, request.episodes, return_episode_rewards=True)[0])
        )
        self.evaluated_steps = self.num_timesteps
        self.evaluation_seconds += time.monotonic() - start_time
        return self.evaluation_scores[-1]

    def _on_step(self) -> bool:
        if self._is_evaluation_due() and self.evaluate_model() >= self._request.target_score:
            return False
        return time.monotonic() - self.evaluation_seconds < self._deadline

    def _is_evaluation_due(self) -> bool:
        if self.evaluated_steps:
            return self.num_timesteps >= self._request.step_factor * self.evaluated_steps
        new_scores = [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        self._scores = (self._scores + new_scores)[-RECENT_EPISODE_COUNT:]
        return len(self._scores) == RECENT_EPISODE_COUNT and statistics.fmean(self._scores) >= self._request.stop_score


def create_envs(env_name: str, env_count: int, seed: int) -> VecEnv:
    def create_env() -> gymnasium.Env:
        env = gymnasium.make(env_name)
        if env_name.startswith("minigrid:"):
            from minigrid.wrappers import FlatObsWrapper

            return FlatObsWrapper(env)
        return env

    return make_vec_env(create_env, env_count, seed)


def train_model(request: SimpleNamespace) -> dict[str, Any]:
    options = dict(HYPERPARAMETERS[request.algorithm, request.env_name])
    step_count, envs = options.pop("n_timesteps"), create_envs(request.env_name, options.pop("n_envs", 1), request.seed)
    if options.pop("normalize", False):
        envs = VecNormalize(envs)
    model = {"dqn": DQN, "ppo": PPO}[request.algorithm]("MlpPolicy", envs, seed=request.seed, device="cpu", **options)
    callback = TargetCallback(request)
    model.learn(step_count, callback, log_interval=None)
    if callback.evaluated_steps < model.num_timesteps:
        callback.evaluate_model()
    model.save(Path(request.directory, "model"))
    return {"steps": model.num_timesteps, "scores": callback.evaluation_scores, "seconds": callback.evaluation_seconds}


if __name__ == "__main__":
    torch.set_num_threads(1)  # The networks are small.
    print(json.dumps(train_model(SimpleNamespace(**json.loads(sys.argv[1])))))
