"""Partially observable CartPole: the observation omits both velocities. Run from this directory:

drqn --preset=control --network_type=drqn --env_name=hidden_cartpole:HiddenCartPole-v0
"""

import gymnasium
from gymnasium.spaces import Box

POSITION_INDICES = [0, 2]  # The cart position and the pole angle.


def create_env(render_mode: str | None = None) -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1", render_mode=render_mode)
    high = env.observation_space.high[POSITION_INDICES]
    return gymnasium.wrappers.TransformObservation(
        env, lambda observation: observation[POSITION_INDICES], Box(-high, high)
    )


gymnasium.register("HiddenCartPole-v0", create_env)
