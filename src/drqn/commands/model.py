"""A trained network, for use from Python."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from drqn.agents.predictor import Predictor, State
from drqn.commands.builder import Builder
from drqn.envs.factory import get_env_kind
from drqn.errors import BadInput
from drqn.networks.network import Network


class Model:
    def __init__(self, network: Network, builder: Builder) -> None:
        self.network = network
        self.config = builder.config
        self.action_names = network.spec.action_names
        self._create_actor = builder.build_actor_factory(network)
        self._greedy_selector = builder.build_selector(is_stochastic=False)
        self._stochastic_selector = builder.build_selector(is_stochastic=True)
        is_emulator = get_env_kind(self.config.gym, self.config.env_name) != "gymnasium"
        self._predictor = Predictor(network.spec, self._create_actor, is_emulator)

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: Any = None,
        reward: ArrayLike | None = None,
    ) -> tuple[Any, State]:
        """Returns the action for a raw observation, or the actions for a batch, and the `state` for the next call.

        `state` is a tuple of arrays with a batch axis: the frame stack or, with a core, a named tuple whose
        `core_state` is [batch, layers, ...]. It is reset where `episode_start` is true, or if it is None.
        Unless `deterministic`, a policy is sampled, and Q-learning is epsilon-greedy with `epsilon_end`.
        `action_masks` is for an environment that returns its mask in `info`.
        `reward` is the one that came with the observation. Only a model with `reward_input` uses and requires it.
        """
        selector = self._greedy_selector if deterministic else self._stochastic_selector
        epsilon = 0.0 if deterministic or self.config.has_policy else self.config.epsilon_end
        return self._predictor.predict(observation, state, episode_start, action_masks, reward, selector, epsilon)

    def q_values(
        self,
        frames: ArrayLike | None = None,
        actions: ArrayLike | None = None,
        vectors: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
    ) -> np.ndarray:
        """The Q-values at the last timestep, [batch, actions].

        `frames` is uint8 [batch, time, height, width], and then any channels, from an episode's start. `actions`
        [batch, time] are those taken from each frame, by default 0; the last is not needed, and may be omitted. An
        environment with vector observations takes `vectors`, [batch, time, size], with or instead of `frames`.
        A model with `reward_input` requires `rewards`, those that followed `actions` and with their shape.
        """
        if self.config.has_policy:
            raise BadInput(f"A model of --agent={self.config.agent} has no Q-value per action. Call best_actions.")
        return self._compute_values(frames, actions, vectors, rewards) / (self.config.measured_reward_scale or 1)

    def best_actions(
        self,
        frames: ArrayLike | None = None,
        actions: ArrayLike | None = None,
        vectors: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
    ) -> np.ndarray:
        """The greedy or most probable action at the last timestep: [batch] indices or, if continuous, [batch, size].

        It takes the arguments of `q_values`. Only Q-learning's networks use `actions`.
        """
        values = self._compute_values(frames, None if self.config.has_policy else actions, vectors, rewards)
        return self.network.spec.scale_actions(self._greedy_selector.select_actions(values, np.random.default_rng(0)))

    def _compute_values(
        self, frames: ArrayLike | None, actions: ArrayLike | None, vectors: ArrayLike | None, rewards: ArrayLike | None
    ) -> np.ndarray:
        arguments = {"frame": frames, "vector": vectors}
        arrays = {
            name: self._convert_observations(name, arguments[name]) for name in self.network.spec.observation_specs
        }
        (batch_size, length), *other_shapes = {array.shape[:2] for array in arrays.values()}
        if other_shapes:
            raise BadInput("frames and vectors must have the same batch and time dimensions.")
        action_array = np.zeros((batch_size, length), int) if actions is None else np.asarray(actions)
        action_count = len(self.action_names)
        has_valid_shape = action_array.shape in ((batch_size, length), (batch_size, length - 1))
        if not has_valid_shape or not np.isin(action_array, range(action_count)).all():
            raise BadInput(f"actions must be [{batch_size}, {length}] integers from 0 to {action_count - 1}.")

        previous_rewards = self._convert_rewards(rewards, batch_size, length)
        actor = self._create_actor(batch_size, np.random.default_rng(0))
        for index in range(length):
            if index and actions is not None:
                actor.previous_action = action_array[:, index - 1].astype(np.int32)
            actor.previous_reward = previous_rewards[:, index]
            actor.observe({name: array[:, index] for name, array in arrays.items()}, np.full(batch_size, index == 0))
        return actor.compute_values()

    def _convert_rewards(self, rewards: ArrayLike | None, batch_size: int, length: int) -> np.ndarray:
        """[batch, time]: the reward that came with each observation."""
        if not self.network.uses_previous_reward or length == 1:
            return np.zeros((batch_size, length))
        array = np.asarray(rewards)
        has_valid_shape = array.shape in ((batch_size, length), (batch_size, length - 1))
        if not has_valid_shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise BadInput(
                f"This model has --reward_input, so rewards must be [{batch_size}, {length}] finite numbers."
            )
        return np.pad(array[:, : length - 1], [(0, 0), (1, 0)])

    def _convert_observations(self, name: str, observations: ArrayLike | None) -> np.ndarray:
        array, (shape, dtype) = np.asarray(observations), self.network.spec.observation_specs[name]
        has_valid_dtype = array.dtype == dtype if name == "frame" else array.dtype.kind in "biuf"
        if not has_valid_dtype or array.shape[2:] != shape or not array.size:
            expected = ", ".join(map(str, shape))
            raise BadInput(f"{name}s must be {dtype} [batch, time, {expected}], not {array.dtype} {list(array.shape)}.")
        return array.astype(dtype, copy=False)
