"""Collects the activations of the built-in ReLU layers during one forward pass."""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

# For each layer, in the order of the calls: its mean activation per unit in each call, as [units] tensors.
MeanActivations = dict[int, list[tf.Tensor]]

_recording: contextvars.ContextVar[tuple[tf.Graph, MeanActivations] | None] = contextvars.ContextVar(
    "recording", default=None
)


@contextlib.contextmanager
def collect_mean_activations() -> Iterator[MeanActivations]:
    means: MeanActivations = {}
    token = _recording.set((tf.compat.v1.get_default_graph(), means))
    try:
        yield means
    finally:
        _recording.reset(token)


def record_activations(layer: object, activations: tf.Tensor, unit_axis: int = -1) -> tf.Tensor:
    """Returns `activations` unchanged. Outside `collect_mean_activations` it adds no operation."""
    graph, means = _recording.get() or (None, {})
    if graph is tf.compat.v1.get_default_graph():  # A tensor cannot leave a custom component's tf.while_loop.
        rank = activations.shape.rank
        axes = [axis for axis in range(rank) if axis != unit_axis % rank]
        means.setdefault(id(layer), []).append(tf.reduce_mean(tf.cast(activations, tf.float32), axes))
    return activations
