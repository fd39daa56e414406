"""A custom intrinsic reward: random network distillation (Burda et al. 2019). Run this file or, from this directory:

drqn --preset=control --env_name=custom_rnd_reward:SparseLake-v0 --reward_scale=1 --gamma=0.95 \
    --intrinsic_reward=custom_rnd_reward:RNDReward
"""

import gymnasium
import keras
import tensorflow as tf

import drqn
from drqn.components import IntrinsicReward, LossOutput, Transitions, compute_masked_mean

# A deterministic 16x16 grid, with episodes of 100 steps. The only reward is 1, in the far corner.
MAP = ["S" + "F" * 15, *["F" * 16] * 14, "F" * 15 + "G"]
gymnasium.register("SparseLake-v0", lambda: gymnasium.make("FrozenLake-v1", desc=MAP, is_slippery=False))


def create_mlp(is_trainable: bool) -> keras.Sequential:
    mlp = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(32)])
    mlp.trainable = is_trainable
    return mlp


class RNDReward(IntrinsicReward):
    """The bonus is the error of predicting a fixed random network, which is largest for rare observations."""

    metric_names = ("rnd_error",)

    def __init__(self, bonus_scale: float = 0.01) -> None:
        super().__init__()
        self.target = create_mlp(is_trainable=False)
        self.predictor = create_mlp(is_trainable=True)
        self._bonus_scale = bonus_scale

    def compute_bonus(self, transitions: Transitions) -> tuple[tf.Tensor, LossOutput]:
        vectors = transitions.next_observation["vector"]  # [time, batch, size]
        errors = tf.reduce_sum(tf.square(self.predictor(vectors) - self.target(vectors)), axis=-1)
        mean_error = compute_masked_mean(errors, transitions.valid_mask)
        bonus = self._bonus_scale * tf.minimum(errors / (mean_error + 1e-8), 10.0)
        return bonus, LossOutput(mean_error, {"rnd_error": mean_error})


if __name__ == "__main__":
    settings = {"preset": "control", "env_name": "SparseLake-v0", "reward_scale": 1, "gamma": 0.95}
    run = drqn.train(intrinsic_reward=RNDReward, steps=20_000, seed=0, **settings)
    result = drqn.play(run.model, render=False, seed=0)  # Play needs no intrinsic reward.
    print(f"Mean return: {result.mean:.2f}. The maximum is 1.")
