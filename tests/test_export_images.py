"""An export's frames equal those of the observation adapters, bit for bit, in every runtime."""

import cv2
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from drqn.envs.observation_adapter import _resize_image
from drqn.exports.formats import FORMATS, silence_converters
from drqn.exports.images import convert_to_grayscale, resize_images

# One for each of OpenCV's algorithms and rounding rules.
RESIZES = {
    "area": ((210, 160, 4), (42, 42)),
    "blocks": ((24, 12, 3), (8, 6)),
    "halving": ((32, 32, 6), (16, 16)),
    "enlarging": ((33, 47, 3), (84, 40)),
}


def create_images(shape, batch_size=1):
    return np.random.default_rng(0).integers(256, size=(batch_size, *shape), dtype=np.uint8)


def test_grayscale_equals_opencv():
    images = create_images((500, 500, 3))
    actual = convert_to_grayscale(tf.constant(images, tf.float32))[0, ..., 0]
    assert_array_equal(actual, cv2.cvtColor(images[0], cv2.COLOR_RGB2GRAY))


def test_resize_equals_opencv_for_random_shapes():
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape, channel_count = rng.integers(1, 50, 2), rng.integers(1, 8)
        source_shape = shape * rng.integers(1, 5, 2) if rng.random() < 0.3 else rng.integers(3, 130, 2)
        images, shape = create_images((*source_shape, channel_count)), tuple(shape.tolist())
        actual = resize_images(tf.constant(images, tf.float32), shape)[0]
        assert_array_equal(actual, _resize_image(images[0], shape), f"{images.shape} to {shape}")


class ResizingPolicy:
    """Has the interface of `PolicyGraph` that the formats use."""

    state_size = 1

    def __init__(self):
        self.network = self

    def create_signature(self, batch_size):
        return {name: tf.TensorSpec((batch_size, *shape), tf.uint8, name) for name, (shape, _) in RESIZES.items()}

    def step(self, inputs):
        images = {name: tf.cast(tensor, tf.float32) for name, tensor in inputs.items()}
        resized = {f"resized_{name}": resize_images(images[name], shape) for name, (_, shape) in RESIZES.items()}
        return resized | {"grayscale": convert_to_grayscale(images["enlarging"])}


@pytest.mark.parametrize("format_name", FORMATS)
def test_conversion_keeps_every_pixel(format_name, tmp_path):
    write, load, batch_size = FORMATS[format_name]
    images = {name: create_images(shape, batch_size or 4) for name, (shape, _) in RESIZES.items()}
    with silence_converters():
        write(ResizingPolicy(), batch_size, tmp_path / "export")
        outputs = load(tmp_path / "export")(images)
    assert_array_equal(outputs["grayscale"][0, ..., 0], cv2.cvtColor(images["enlarging"][0], cv2.COLOR_RGB2GRAY))
    for name, (_, shape) in RESIZES.items():
        assert_array_equal(outputs[f"resized_{name}"], [_resize_image(image, shape) for image in images[name]], name)
