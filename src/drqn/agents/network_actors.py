"""Actors that run a network: on a frame stack, or with a recurrent core."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from drqn.agents.action_selection import ActionSelector
from drqn.agents.actors import Actor
from drqn.networks.network import Network
from drqn.replay.history import History
from drqn.runtime.compilation import compile_function
from drqn.runtime.device import Device
from drqn.runtime.seeding import draw_seed
from drqn.specs import Arrays


class StepFunction:
    """One compiled step of a network, for `env_count` environments or, with None, for any number.

    With `is_inline` it is one XLA operation in the caller's thread, and does not queue behind a running update.
    """

    def __init__(
        self,
        network: Network,
        device: Device,
        env_count: int | None = None,
        is_noisy: bool = False,
        is_inline: bool = False,
    ) -> None:
        self.network = network
        self._is_noisy = is_noisy
        self._executor_type = "SINGLE_THREADED_EXECUTOR" if is_inline and not device.is_gpu else ""
        spec = network.spec
        signature = {
            name: tf.TensorSpec((env_count, network.stack_size, *shape), dtype)
            for name, (shape, dtype) in spec.observation_specs.items()
        }
        if network.core:
            signature["first"] = tf.TensorSpec((env_count,), tf.bool)
            signature["previous_action"] = tf.TensorSpec((env_count, *spec.action_spec.shape), spec.action_spec.dtype)
            signature["core_state"] = tf.TensorSpec((env_count, *network.core.state_shape))
        if network.uses_previous_reward:
            signature["previous_reward"] = tf.TensorSpec((env_count,))
        if is_noisy:
            signature["noise_seed"] = tf.TensorSpec((), tf.int32)

        def step(inputs: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor | None]:
            inputs = {  # Adds a time axis.
                name: tensor if name in ("core_state", "noise_seed") else tensor[None]
                for name, tensor in inputs.items()
            }
            observation = {name: inputs.pop(name) for name in spec.observation_specs}
            output = network(observation, has_static_shapes=is_inline, **inputs)
            return output.values[0], output.core_state

        self.python_function = step
        if env_count is None:  # XLA would compile again for each number of environments.
            device = dataclasses.replace(device, use_xla=False)
        self.concrete_function = compile_function(step, device, is_inline, [signature]).get_concrete_function()

    def __call__(self, inputs: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, Any]:
        """Returns the values and the next core state."""
        if self._is_noisy:
            inputs = inputs | {"noise_seed": np.int32(draw_seed(rng))}
        with tf.experimental.function_executor_type(self._executor_type):
            values, core_state = self.concrete_function({name: tf.constant(value) for name, value in inputs.items()})
        return values.numpy(), core_state


class RecurrentState(NamedTuple):
    """What `Model.predict` carries between calls for a network with a core."""

    core_state: np.ndarray  # float32 [envs, layers, ...], after the latest observation.
    previous_action: np.ndarray  # [envs], or [envs, size] if continuous.


class NetworkActor(Actor):
    def __init__(
        self, step_function: StepFunction, selector: ActionSelector, env_count: int, rng: np.random.Generator
    ) -> None:
        super().__init__(step_function.network.spec, selector, env_count, rng)
        self.step_function = step_function
        self._initialize_state(step_function.network, env_count)

    def _initialize_state(self, network: Any, env_count: int) -> None:
        raise NotImplementedError

    def get_network_inputs(self) -> dict[str, Any]:
        """The step function's inputs at the latest observations."""
        return self.stacked_observation

    @abstractmethod
    def get_episode_state(self) -> tuple[np.ndarray, ...]:
        """All that the actor retains of each environment's episode, as [envs, ...] arrays."""

    @abstractmethod
    def set_episode_state(self, state: Sequence[np.ndarray]) -> None: ...


class FrameStackActor(NetworkActor):
    def _initialize_state(self, network: Any, env_count: int) -> None:
        self._histories = {
            name: History(network.stack_size, env_count, *spec) for name, spec in self.spec.observation_specs.items()
        }

    def observe(self, observation: Arrays, first: np.ndarray) -> None:
        for name, history in self._histories.items():
            history.add(observation[name], first)
            self.stacked_observation[name] = history.frames

    def compute_values(self) -> np.ndarray:
        return self.step_function(self.stacked_observation, self.rng)[0]

    def keep_envs(self, indices: np.ndarray) -> None:
        super().keep_envs(indices)
        for history in self._histories.values():
            history.frames = history.frames[indices]

    def get_episode_state(self) -> tuple[np.ndarray, ...]:
        return tuple(history.frames for history in self._histories.values())

    def set_episode_state(self, state: Sequence[np.ndarray]) -> None:
        for history, frames in zip(self._histories.values(), state, strict=True):
            history.frames = np.asarray(frames, history.frames.dtype)


class RecurrentActor(NetworkActor):
    """The core state advances on every step, whether or not the action is random."""

    def _initialize_state(self, network: Any, env_count: int) -> None:
        self._core_state = network.core.get_initial_state(env_count)  # It stays on the device, unless it is stored.

    def observe(self, observation: Arrays, first: np.ndarray) -> None:
        self.stacked_observation = {name: array[:, None] for name, array in observation.items()}
        previous_action = (self.previous_action.T * ~first).T
        self._extras = {"previous_action": previous_action, "state": self._core_state}
        inputs = {"first": first, "previous_action": previous_action, "core_state": self._core_state}
        if self.step_function.network.uses_previous_reward:
            assert self.previous_reward is not None
            inputs["previous_reward"] = self._extras["previous_reward"] = self.previous_reward.astype(np.float32)
            self.previous_reward = None  # So that a caller cannot reuse it by mistake.
        self._inputs = self.stacked_observation | inputs
        self._values, self._core_state = self.step_function(self._inputs, self.rng)

    def get_network_inputs(self) -> dict[str, Any]:
        return self._inputs

    def compute_values(self) -> np.ndarray:
        return self._values

    def get_extras(self) -> Arrays:
        return super().get_extras() | self._extras

    def keep_envs(self, indices: np.ndarray) -> None:
        super().keep_envs(indices)
        self._core_state = tf.gather(self._core_state, indices)

    def get_episode_state(self) -> RecurrentState:
        return RecurrentState(np.array(self._core_state), self.previous_action)

    def set_episode_state(self, state: Sequence[np.ndarray]) -> None:
        self._core_state = tf.constant(state[0], tf.float32)
        self.previous_action = np.asarray(state[1], self.previous_action.dtype)


def create_network_actor(
    step_function: StepFunction, selector: ActionSelector, env_count: int, rng: np.random.Generator
) -> NetworkActor:
    actor_type = RecurrentActor if step_function.network.core else FrameStackActor
    return actor_type(step_function, selector, env_count, rng)
