"""sb3-contrib's RecurrentPPO, the peer of memory.py."""

import functools

import gymnasium
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

ENV_COUNT = 32
# RL Zoo has no values for POPGym. These have the preset's discount, a small network and large batches, for speed.
HYPERPARAMETERS = {
    "n_steps": 64,
    "batch_size": 512,
    "n_epochs": 5,
    "learning_rate": 2e-3,
    "gamma": 0.95,
    "gae_lambda": 0.8,
    "policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [64]},
}


class PeerRun:
    def __init__(self, env_name: str, seed: int) -> None:
        torch.set_num_threads(1)
        self._env_name = env_name
        envs = VecNormalize(self._create_envs(seed), norm_obs=False, gamma=HYPERPARAMETERS["gamma"])
        self._model = RecurrentPPO("MlpLstmPolicy", envs, seed=seed, device="cpu", **HYPERPARAMETERS)

    @property
    def step_count(self) -> int:
        return self._model.num_timesteps

    def train(self, step_count: int) -> None:
        self._model.learn(step_count, log_interval=None, reset_num_timesteps=False)

    def play(self, episode_count: int, seed: int) -> list[float]:
        """The scores of the most probable actions."""
        return evaluate_policy(self._model, self._create_envs(seed), episode_count, return_episode_rewards=True)[0]

    def _create_envs(self, seed: int) -> VecEnv:
        return make_vec_env(functools.partial(gymnasium.make, self._env_name), ENV_COUNT, seed)
