"""The sizes of a network's layers, derived once for the builder and for memory estimates. No TensorFlow."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

ImageShape = tuple[int, int, int]  # Height, width, channels.
LSTM_GATE_COUNT = 4
REWARD_FEATURE_COUNT = 2


class ConvSpec(NamedTuple):
    filters: int
    kernel_size: int
    stride: int


class LayerCost(NamedTuple):
    """The cost of one input. Biases are ignored."""

    weight_count: int
    activation_count: int
    multiplication_count: int


def compute_conv_shapes(image_shape: ImageShape, conv_specs: Sequence[ConvSpec]) -> list[ImageShape]:
    """The input's shape, then the output shape of each convolution."""
    shapes = [image_shape]
    for filters, kernel_size, stride in conv_specs:
        height, width = ((size - kernel_size) // stride + 1 for size in shapes[-1][:2])
        shapes.append((height, width, filters))
    return shapes


def compute_conv_costs(image_shape: ImageShape, conv_specs: Sequence[ConvSpec]) -> list[LayerCost]:
    costs, shape_pairs = [], itertools.pairwise(compute_conv_shapes(image_shape, conv_specs))
    for spec, (input_shape, shape) in zip(conv_specs, shape_pairs, strict=True):
        weight_count = spec.kernel_size**2 * input_shape[2] * spec.filters
        costs.append(LayerCost(weight_count, math.prod(shape), weight_count * shape[0] * shape[1]))
    return costs


@dataclasses.dataclass(frozen=True)
class NetworkLayout:
    image_shape: ImageShape | None  # Stacked frames are its channels.
    vector_size: int  # Of the stacked vectors.
    conv_specs: tuple[ConvSpec, ...]
    dense_sizes: tuple[int, ...]
    hidden_sizes: tuple[int, ...]  # Between the core and the head.
    core_size: int = 0
    core_layer_count: int = 0
    core_bypass: bool = False  # The hidden layers also take the encoder's output.
    previous_reward_size: int = 0  # An input of the core.
    previous_action_size: int = 0  # The core's last input.
    critic_action_size: int = 0  # An input of the hidden layers.
    predicts_next_frame: bool = False
    encoder_size: int | None = None  # As the constructed encoder reports it. A custom one may differ from the above.

    @property
    def conv_shapes(self) -> list[ImageShape]:
        return compute_conv_shapes(self.image_shape, self.conv_specs) if self.image_shape else []

    @property
    def encoder_sizes(self) -> tuple[int, ...]:
        """The input of the encoder's dense layers, then each one's output."""
        if self.encoder_size is not None:
            return (self.encoder_size,)
        return (sum(map(math.prod, self.conv_shapes[-1:])) + self.vector_size, *self.dense_sizes)

    @property
    def core_input_sizes(self) -> tuple[int, ...]:
        first_size = self.encoder_sizes[-1] + self.previous_reward_size + self.previous_action_size
        return (first_size, *[self.core_size] * self.core_layer_count)[:-1]

    @property
    def hidden_input_size(self) -> int:
        encoder_size = self.encoder_sizes[-1]
        size = self.core_size + encoder_size * self.core_bypass if self.core_layer_count else encoder_size
        return size + self.critic_action_size

    @property
    def head_input_size(self) -> int:
        return (self.hidden_input_size, *self.hidden_sizes)[-1]

    @property
    def next_frame_size(self) -> int:
        """Only a network with a core predicts it, so the image is a single frame."""
        return math.prod(self.image_shape) if self.image_shape and self.predicts_next_frame else 0

    def estimate_cost(self, head_output_size: int) -> LayerCost:
        """Counts any core as an LSTM, which is the largest built-in one."""
        costs = [LayerCost(0, math.prod(self.image_shape or (0,)), 0)]
        costs += compute_conv_costs(self.image_shape, self.conv_specs) if self.image_shape else []
        matrices = [
            *itertools.pairwise(self.encoder_sizes),
            *((size + self.core_size, LSTM_GATE_COUNT * self.core_size) for size in self.core_input_sizes),
            (self.core_size, self.next_frame_size),
            *itertools.pairwise((self.hidden_input_size, *self.hidden_sizes, head_output_size)),
        ]
        costs += [LayerCost(inputs * outputs, outputs, inputs * outputs) for inputs, outputs in matrices]
        # A core also keeps its gates after their activation functions, and its output.
        costs.append(LayerCost(0, (LSTM_GATE_COUNT + 1) * self.core_size * self.core_layer_count, 0))
        return LayerCost(*map(sum, zip(*costs, strict=True)))
