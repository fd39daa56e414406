"""The network of the policy agents."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from drqn.networks.network import Network, NetworkOutput
from drqn.networks.preprocessing import Preprocessor, Tensors
from drqn.networks.weights import NamedWeights, collect_weights, select_trainable


class ActorCritic(Network):
    """Its `values` are the policy's parameters, then the state value.

    The parameters are the logits or, for continuous actions, the means and then the standard deviations.
    Without `critics`, the head's last output is the state value.
    """

    def __init__(
        self, critics: list[Network], critics_take_action: bool, action_std: float, **network_arguments: Any
    ) -> None:
        """`action_std` is constant if the critics take the action, and otherwise a learned weight's initial value."""
        super().__init__(**network_arguments)
        self.critics = critics
        self._critics_take_action = critics_take_action
        self._action_std = action_std
        self.log_std: Any = None
        if self.spec.is_continuous and not critics_take_action:
            initializer = keras.initializers.Constant(math.log(action_std))
            self.log_std = self.add_weight(shape=(self.spec.action_count,), initializer=initializer, name="log_std")

    def call(self, observation: Tensors, has_static_shapes: bool = False, **inputs: Any) -> NetworkOutput:  # type: ignore[override]
        """`has_static_shapes` is named, since Keras rejects `inputs` that mix tensors with other values."""
        output = super().call(observation, has_static_shapes=has_static_shapes, **inputs)
        action_count = self.spec.action_count
        policy, value = output.values[..., :action_count], output.values[..., action_count:]
        if self.critics:
            action = tf.clip_by_value(policy, -1, 1) if self._critics_take_action else None
            value = self.critics[0](observation, action=action).values
        if self.spec.is_continuous:
            std = self._action_std if self.log_std is None else tf.exp(self.log_std)
            policy = tf.concat([policy, tf.zeros_like(policy) + std], axis=-1)
        return output._replace(values=tf.concat([policy, value], axis=-1))

    def compute_action_values(self, observation: Tensors, actions: tf.Tensor) -> tf.Tensor:
        """[critics, time, batch], of the actions as the environment receives them: clipped to their bounds."""
        actions = tf.clip_by_value(actions, -1, 1)
        return tf.stack([critic(observation, action=actions).values[..., 0] for critic in self.critics])

    def split_trainable_weights(self) -> tuple[NamedWeights, NamedWeights]:
        """Returns the trainable weights of the actor, and those of the separate critics."""
        weights = select_trainable(self.get_named_weights())

        def select(predicate: Callable[[str], bool]) -> NamedWeights:
            return {key: weight for key, weight in weights.items() if predicate(key)}

        return select(lambda key: not key.startswith("critic")), select(lambda key: key.startswith("critic"))

    def list_preprocessors(self) -> list[Preprocessor]:
        return [self.preprocessor, *(critic.preprocessor for critic in self.critics)]

    def get_named_weights(self) -> NamedWeights:
        policy_weights = collect_weights({"policy/log_std": self.log_std})
        return policy_weights | super().get_named_weights() | collect_weights({"critic": self.critics})

    def list_action_dependent_keys(self) -> list[str]:
        critic_numbers = range(1, len(self.critics) + 1) if self._critics_take_action else ()
        critic_keys = [f"critic{number}/hidden/dense1/kernel" for number in critic_numbers]
        return [*super().list_action_dependent_keys(), "policy/log_std", *critic_keys]
