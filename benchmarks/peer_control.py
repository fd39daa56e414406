"""Times Stable-Baselines3's PPO or DDPG with drqn's settings. Runs in the peer's environment, without `drqn`.

Takes the settings, with `seconds` and `core_count`, as one JSON object, and prints steps per second.
"""

import json
import sys
from types import SimpleNamespace

import numpy as np
import torch
from peer_dqn import ThroughputCallback
from stable_baselines3 import DDPG, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise


def measure_rate(settings: SimpleNamespace) -> float | None:
    torch.set_num_threads(settings.core_count)
    envs = make_vec_env(settings.env_name, settings.num_envs, seed=0)
    common_options = {
        "learning_rate": settings.learning_rate,
        "batch_size": settings.batch_size,
        "gamma": settings.gamma,
        "policy_kwargs": {"net_arch": settings.dense_layers + settings.head_layers, "activation_fn": torch.nn.ReLU},
        "device": "cpu",
        "seed": 0,
    }
    if settings.agent == "ppo":
        model = PPO(
            "MlpPolicy",
            envs,
            n_steps=settings.rollout_steps,
            n_epochs=settings.epochs,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            ent_coef=settings.entropy_weight,
            **common_options,
        )
    else:
        model = DDPG(
            "MlpPolicy",
            envs,
            buffer_size=settings.mem_size,
            learning_starts=settings.train_start,
            train_freq=1,
            gradient_steps=settings.num_envs // settings.train_freq,
            n_steps=settings.n_step,
            action_noise=NormalActionNoise(np.zeros(1), np.full(1, settings.action_noise)),
            **common_options,
        )
    callback = ThroughputCallback(settings.seconds)
    model.learn(10**9, callback=callback, log_interval=None)
    return callback.steps_per_second


if __name__ == "__main__":
    print(measure_rate(SimpleNamespace(**json.loads(sys.argv[1]))))
