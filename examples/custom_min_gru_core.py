"""A custom core: a minGRU (Feng et al. 2024), on CartPole without velocities. Run this file or, from this directory:

drqn --network_type=drqn --env_name=hidden_cartpole:HiddenCartPole-v0 --core=custom_min_gru_core:MinGRUCore
"""

import keras
import tensorflow as tf

import drqn
from drqn.components import Core


class MinGRUCore(Core):
    def __init__(self, units: int) -> None:  # `units` is --lstm_size.
        super().__init__()
        self.state_shape = (units,)
        self.dense = keras.layers.Dense(2 * units)

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        gate, candidate = tf.split(self.dense(inputs), 2, axis=1)
        state += tf.sigmoid(gate) * (candidate - state)
        return state, state


if __name__ == "__main__":
    settings = {"env_name": "hidden_cartpole:HiddenCartPole-v0", "core": MinGRUCore}
    run = drqn.train(preset="control", network_type="drqn", steps=30_000, seed=0, **settings)
    result = drqn.play(run.model, render=False, seed=0, **settings)  # A model file holds no code.
    print(f"Mean return: {result.mean:.0f}. A random policy gets about 22.")
