"""Creates layers with a network's initializer, precision and layout, each with its own seed."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from drqn.networks.layers import MLP, Convolution, DenseBlock, Linear
from drqn.networks.layout import ConvSpec, ImageShape
from drqn.runtime.device import Device
from drqn.runtime.seeding import draw_seed

INITIAL_STD = 0.02


@dataclasses.dataclass
class LayerFactory:
    rng: np.random.Generator = dataclasses.field(default_factory=np.random.default_rng)
    device: Device = dataclasses.field(default_factory=Device)
    initializer: str = "he"  # Or "normal", with standard deviation INITIAL_STD.
    layer_norm: bool = False
    noisy: bool = False
    _noise_ids: Iterator[int] = dataclasses.field(default_factory=itertools.count, init=False)

    @property
    def dtype(self) -> str:
        return "mixed_bfloat16" if self.device.mixed_precision else "float32"

    @property
    def is_sharded(self) -> bool:
        """Whether layers split large operations among the cores. XLA and GPUs parallelize by themselves."""
        return not self.device.use_xla

    def create_convolution(self, input_shape: ImageShape, spec: ConvSpec) -> Convolution:
        """It takes images in the device's layout."""
        is_channels_first = self.device.layout == "NCHW"
        layer = Convolution(
            *spec,
            data_format="channels_first" if is_channels_first else "channels_last",
            kernel_initializer=self._create_initializer(keras.initializers.TruncatedNormal, he_mode="fan_in"),
            dtype=self.dtype,
        )
        layer.build((None, input_shape[2], *input_shape[:2]) if is_channels_first else (None, *input_shape))
        return layer

    def create_mlp(self, input_size: int, sizes: Sequence[int]) -> MLP:
        blocks = []
        for block_input_size, size in itertools.pairwise([input_size, *sizes]):
            # The kernel is transposed, so Keras's fan-out is its input size.
            initializer = self._create_initializer(keras.initializers.RandomNormal, he_mode="fan_out")
            linear = Linear(block_input_size, size, initializer, self._get_next_noise_id(), self.dtype, self.is_sharded)
            blocks.append(DenseBlock(linear, self.layer_norm, self.dtype))
        return MLP(blocks, (input_size, *sizes)[-1])

    def create_output_layer(self, input_size: int, output_size: int, allow_noise: bool = True) -> Linear:
        """Always float32, and initially small, so that early outputs are near zero."""
        initializer = keras.initializers.RandomNormal(stddev=INITIAL_STD, seed=draw_seed(self.rng))
        noise_id = self._get_next_noise_id() if allow_noise else None
        return Linear(input_size, output_size, initializer, noise_id, is_sharded=self.is_sharded)

    def _create_initializer(self, normal_type: Any, he_mode: str) -> Any:
        seed = draw_seed(self.rng)
        if self.initializer == "he":
            return keras.initializers.VarianceScaling(2.0, he_mode, seed=seed)
        return normal_type(stddev=INITIAL_STD, seed=seed)

    def _get_next_noise_id(self) -> int | None:
        return next(self._noise_ids) if self.noisy else None
