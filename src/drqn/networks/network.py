"""The network of every agent: preprocessor, encoder, optional core, hidden layers, head."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from drqn.networks.cores import Core
from drqn.networks.encoders import Encoder
from drqn.networks.heads import Head
from drqn.networks.layers import MLP, Linear, enable_noise
from drqn.networks.preprocessing import Preprocessor, Tensors, compute_nonblank_mask
from drqn.networks.weights import NamedWeights, collect_weights
from drqn.specs import EnvSpec


class NetworkOutput(NamedTuple):
    values: tf.Tensor  # [time, batch, outputs]. In Q-learning, the Q-values.
    head_output: tf.Tensor  # [time, batch, ...]
    features: tf.Tensor  # [time, batch, size]: the core's output or, without a core, the encoder's.
    core_state: tf.Tensor | None  # [batch, *core.state_shape], after the last timestep.


class Network(keras.Model):
    pads_single_image = True  # Only TensorFlow's own runtime needs `_pad_batch`.

    def __init__(
        self,
        spec: EnvSpec,
        stack_size: int,
        preprocessor: Preprocessor,
        encoder: Encoder,
        hidden: MLP,
        head: Head,
        core: Core | None = None,
        auxiliary_heads: Mapping[str, Linear] | None = None,
        core_bypass: bool = False,
        uses_previous_action: bool = False,
        uses_previous_reward: bool = False,
        skips_blank_frames: bool = False,
        requires_static_shapes: bool = False,
    ) -> None:
        """`auxiliary_heads` are saved with the network, by storage key, and applied by loss terms."""
        super().__init__(autocast=False)
        self.spec = spec
        self.stack_size = stack_size
        self.preprocessor = preprocessor
        self.encoder = encoder
        self.core = core
        self.auxiliary_heads = dict(auxiliary_heads or {})
        self.hidden = hidden
        self.head = head
        self._core_bypass = core_bypass
        self._uses_previous_action = uses_previous_action
        self.uses_previous_reward = uses_previous_reward
        self._skips_blank_frames = skips_blank_frames and not spec.vector_size
        self._requires_static_shapes = requires_static_shapes
        self.built = True

    def call(
        self,
        observation: Tensors,
        first: tf.Tensor | None = None,
        previous_action: tf.Tensor | None = None,
        core_state: tf.Tensor | None = None,
        noise_seed: tf.Tensor | None = None,
        action: tf.Tensor | None = None,
        has_static_shapes: bool = False,
        previous_reward: tf.Tensor | None = None,
    ) -> NetworkOutput:
        """`observation` has a uint8 `frame` [time, batch, stack, height, width], a `vector`, or both.

        Only a core needs `first`, `previous_action` and the unscaled `previous_reward`, [time, batch].
        A `core_state` of None is the initial state.
        `noise_seed` enables noisy layers. A critic of actions takes `action`, [time, batch, size].
        With `has_static_shapes`, as XLA needs, blank frames are masked instead of omitted.
        """
        length = next(iter(observation.values())).shape[0]

        def split_time(tensor: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tensor, [length, -1, *tensor.shape[1:]])

        with enable_noise(noise_seed):
            flat_observation = {name: _merge_time(tensor) for name, tensor in observation.items()}
            encoded = self._encode(flat_observation, has_static_shapes or self._requires_static_shapes)
            features, head_inputs = split_time(encoded), [encoded]
            if self.core:
                if self.uses_previous_reward:
                    features = _concat([features, _encode_rewards(tf.where(first, 0.0, previous_reward))])
                if self._uses_previous_action:
                    features = _concat([features, tf.one_hot(previous_action, self.spec.action_count)])
                features, core_state = self.core.unroll(features, first, core_state)
                head_inputs = [_merge_time(features), *head_inputs * self._core_bypass]
            if action is not None:
                head_inputs.append(_merge_time(action))
            head_output = split_time(self.head(self.hidden(_concat(head_inputs))))
        return NetworkOutput(self.head.compute_values(head_output), head_output, features, core_state)

    @property
    def torso(self) -> Encoder:
        """The encoder, under its documented name."""
        return self.encoder

    def list_preprocessors(self) -> list[Preprocessor]:
        return [self.preprocessor]

    def get_named_weights(self) -> NamedWeights:
        parts: dict[str, Any] = {"preprocessor": self.preprocessor, "encoder": self.encoder, "core": self.core}
        return collect_weights(parts | dict(self.auxiliary_heads) | {"hidden": self.hidden, "head": self.head})

    def list_action_dependent_keys(self) -> list[str]:
        """The weights that are meaningless for another set of actions."""
        return [key for key in self.get_named_weights() if key.startswith("head/") or key.endswith("/action_kernel")]

    def compute_feature_maps(self, frames: np.ndarray) -> list[np.ndarray]:
        """The encoder's feature maps, [height, width, channels], for one [stack, height, width] observation."""
        feature_maps = self.encoder.compute_feature_maps(_pad_batch(self.preprocessor.create_image(frames[None])))
        return [np.asarray(feature_map[0], np.float32) for feature_map in feature_maps]

    def _encode(self, observation: Tensors, has_static_shapes: bool) -> tf.Tensor:
        inputs = self.preprocessor(observation)
        if not self._skips_blank_frames:
            return self._run_encoder(inputs)
        is_nonblank = compute_nonblank_mask(observation["frame"][:, 0])
        if has_static_shapes:
            return tf.where(is_nonblank[:, None], self._run_encoder(inputs), 0)
        indices = tf.where(is_nonblank)
        features = self._run_encoder({"image": tf.gather(inputs["image"], indices[:, 0])})
        return tf.scatter_nd(indices, features, [tf.shape(is_nonblank, tf.int64)[0], self.encoder.output_size])

    def _run_encoder(self, inputs: Tensors) -> tf.Tensor:
        if "image" not in inputs or not self.pads_single_image or (inputs["image"].shape[0] or 0) > 1:
            return self.encoder(inputs)
        padded_inputs = {name: _pad_batch(tensor) for name, tensor in inputs.items()}
        return self.encoder(padded_inputs)[: tf.shape(inputs["image"])[0]]


def _encode_rewards(rewards: tf.Tensor) -> tf.Tensor:
    """The sign and the signed logarithm, which are usable at any reward scale."""
    return tf.stack([tf.sign(rewards), tf.sign(rewards) * tf.math.log(1 + tf.abs(rewards))], axis=-1)


def _pad_batch(batch: tf.Tensor) -> tf.Tensor:
    """Pads to two items. To convolve a single image, TensorFlow selects a oneDNN kernel that is 100 times slower."""
    padding = tf.zeros([tf.maximum(0, 2 - tf.shape(batch)[0]), *batch.shape[1:]], batch.dtype)
    return tf.concat([batch, padding], axis=0)


def _merge_time(tensor: tf.Tensor) -> tf.Tensor:
    """[time, batch, ...] to [time * batch, ...]"""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])


def _concat(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Under mixed precision their types may differ."""
    return tf.concat([tf.cast(tensor, tensors[0].dtype) for tensor in tensors], axis=-1)
