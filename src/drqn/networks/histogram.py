"""A value as a histogram, so that learning it is classification: HL-Gauss (Farebrother et al. 2024)."""

import math

import numpy as np
import tensorflow as tf

SIGMA_IN_BINS = 0.75  # Standard deviation of the Gaussian around a target.


class Histogram:
    """Bins are evenly spaced in a value's square root (Pohlen et al. 2018): narrow near zero, and wide at the limits.

    The value is the histogram's expectation, and the target distribution of a return has exactly that return as its
    expectation. So the cross-entropy's minimum is the expected return, whatever the returns' distribution.
    """

    def __init__(self, bin_count: int, limit: float) -> None:
        roots = np.linspace(-1, 1, bin_count) * (math.sqrt(limit + 1) - 1)
        support = roots * (np.abs(roots) + 2)
        self._support = support.astype(np.float32)
        self._smoothing = _create_smoothing_matrix(support).astype(np.float32)

    def compute_value(self, logits: tf.Tensor) -> tf.Tensor:
        """[..., bins] to [...]"""
        return tf.reduce_sum(tf.nn.softmax(logits) * self._support, axis=-1)

    def compute_target_probs(self, values: tf.Tensor) -> tf.Tensor:
        """[...] to [..., bins]: linear interpolation between the two nearest bins, then smoothing."""
        above = tf.clip_by_value((values[..., None] - self._support[:-1]) / np.diff(self._support), 0, 1)
        edge = tf.ones_like(above[..., :1])
        two_hot = tf.concat([edge, above], axis=-1) - tf.concat([above, 0 * edge], axis=-1)
        return tf.reduce_sum(two_hot[..., None] * self._smoothing, axis=-2)


def _create_smoothing_matrix(support: np.ndarray) -> np.ndarray:
    """[bins, bins]. Row i is a Gaussian over bin indices, shifted so that its expectation is `support[i]`."""
    indices = np.arange(len(support))
    variance = SIGMA_IN_BINS**2 - 1 / 12  # Interpolation adds 1/6, of which 1/12 stands for the width of a bin.
    low, high = indices - 10.0, indices + 10.0
    for _ in range(40):  # Bisection.
        means = (low + high) / 2
        probs = np.exp(-np.square(indices - means[:, None]) / (2 * variance))
        probs /= probs.sum(axis=1, keepdims=True)
        is_too_high = probs @ support > support
        low, high = np.where(is_too_high, low, means), np.where(is_too_high, means, high)
    return probs * (probs > 1e-8)  # Denormal numbers are slow.


class TransformedMeanHistogram:
    """The histogram of format version 1, which averages in square-root space and so undervalues rare large returns."""

    def __init__(self, bin_count: int, limit: float) -> None:
        self._max_root = math.sqrt(limit + 1) - 1
        self._width = 2 * self._max_root / (bin_count - 1)
        self._centers = np.linspace(-self._max_root, self._max_root, bin_count, dtype=np.float32)
        self._edges = np.append(self._centers, self._centers[-1] + self._width) - self._width / 2

    def compute_value(self, logits: tf.Tensor) -> tf.Tensor:
        root = tf.reduce_sum(tf.nn.softmax(logits) * self._centers, axis=-1)
        return root * (tf.abs(root) + 2)

    def compute_target_probs(self, values: tf.Tensor) -> tf.Tensor:
        roots = tf.clip_by_value(tf.sign(values) * (tf.sqrt(tf.abs(values) + 1) - 1), -self._max_root, self._max_root)
        cdf = tf.math.erf((self._edges - roots[..., None]) / (SIGMA_IN_BINS * self._width * math.sqrt(2)))
        return (cdf[..., 1:] - cdf[..., :-1]) / (cdf[..., -1:] - cdf[..., :1])
