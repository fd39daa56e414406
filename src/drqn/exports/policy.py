"""One deterministic step of `predict` as a pure TensorFlow function, with all episode state in one tensor."""

import math
from typing import Any

import tensorflow as tf

from drqn.exports.actions import ActionGraph
from drqn.exports.inputs import get_input_dtype
from drqn.exports.observations import ObservationGraph, flatten_batch
from drqn.networks.network import Network
from drqn.networks.operations import mask_action_values
from drqn.networks.preprocessing import Tensors
from drqn.raw_spaces import ACTION_MASK_KEY


class PolicyGraph:
    """The state is float32 [batch, state_size]. Its first element is 0 at an episode's start, and 1 afterwards."""

    def __init__(self, network: Network, observations: ObservationGraph, value_scale: float = 1.0) -> None:
        """The output `values` are the network's, divided by `value_scale`."""
        self.network = network
        self.observations = observations
        self.value_scale = value_scale
        self.spec = spec = network.spec
        self._actions = ActionGraph(spec)
        self.mask_names = []  # Of the inputs that, flattened and concatenated, are the action mask.
        if spec.action_mask_source == "info":
            self.mask_names = [ACTION_MASK_KEY]
        elif spec.action_mask_source == "observation":
            self.mask_names = [name for name, leaf in observations.inputs.items() if leaf.path[0] == ACTION_MASK_KEY]
        sizes = {"has_started": 1}
        if network.core:
            sizes |= {"core_state": math.prod(network.core.state_shape), "previous_action": not spec.is_continuous}
        for name, (shape, _) in spec.observation_specs.items():
            sizes[name] = (network.stack_size - 1) * math.prod(shape)
        self._state_sizes = {name: int(size) for name, size in sizes.items() if size}
        self.state_size = sum(self._state_sizes.values())

    def create_signature(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        specs: dict[str, Any] = {
            name: (leaf.shape, get_input_dtype(leaf)) for name, leaf in self.observations.inputs.items()
        }
        if self.spec.action_mask_source == "info":
            specs[ACTION_MASK_KEY] = ((sum(self._actions.space.value_counts),), tf.bool)
        if self.network.uses_previous_reward:
            specs["reward"] = ((), tf.float32)
        specs["state"] = ((self.state_size,), tf.float32)
        return {name: tf.TensorSpec((batch_size, *shape), dtype, name) for name, (shape, dtype) in specs.items()}

    def step(self, inputs: Tensors) -> Tensors:
        """Returns `action`, `next_state` and `values`: the Q-values, logits or means, [batch, actions]."""
        state = dict(zip(self._state_sizes, tf.split(inputs["state"], [*self._state_sizes.values()], 1), strict=True))
        is_first = state["has_started"] < 0.5
        next_state = {"has_started": tf.maximum(state["has_started"], 1)}

        stack_size, stacks = self.network.stack_size, {}
        for name, newest in self.observations.convert(inputs).items():
            stack = newest
            if stack_size > 1:
                stack = tf.concat([tf.where(is_first, tf.tile(newest, [1, stack_size - 1]), state[name]), newest], 1)
                next_state[name] = stack[:, newest.shape[1] :]
            stacks[name] = tf.reshape(stack, [-1, stack_size, *self.spec.observation_specs[name].shape])[None]

        core_inputs = self._create_core_inputs(state, is_first) if self.network.core else {}
        if self.network.uses_previous_reward:
            core_inputs["previous_reward"] = inputs["reward"][None]
        # Not ActorCritic.call, which would also run the critics.
        output = Network.call(self.network, stacks, has_static_shapes=True, **core_inputs)
        if self.network.core:
            next_state["core_state"] = flatten_batch(output.core_state)

        values = output.values[0, :, : self.spec.action_count]
        mask = self._create_mask(inputs)
        if self.spec.is_continuous:
            action = self._actions.scale_means(values)
        else:
            indices = tf.argmax(mask_action_values(values, mask), axis=1, output_type=tf.int32)
            action = self._actions.decode_indices(indices)
            next_state["previous_action"] = tf.cast(indices, tf.float32)[:, None]
        return {
            "action": action,
            "next_state": tf.concat([next_state[name] for name in self._state_sizes], axis=1),
            "values": mask_action_values(values / self.value_scale, mask),
        }

    def _create_core_inputs(self, state: Tensors, is_first: tf.Tensor) -> Tensors:
        assert self.network.core
        inputs = {
            "first": tf.reshape(is_first, [1, -1]),
            "core_state": tf.reshape(state["core_state"], [-1, *self.network.core.state_shape]),
        }
        if "previous_action" in state:
            inputs["previous_action"] = tf.reshape(tf.cast(state["previous_action"], tf.int32), [1, -1])
        return inputs

    def _create_mask(self, inputs: Tensors) -> tf.Tensor | None:
        parts = [flatten_batch(tf.cast(inputs[name], tf.float32)) for name in self.mask_names]
        return self._actions.convert_masks(tf.concat(parts, axis=1)) if parts else None
