"""Occlusion saliency: the change in the action values when one image region is replaced by the background."""

import functools
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from drqn.agents.network_actors import NetworkActor

REGIONS_PER_AXIS = 14
MASK_SIGMA_IN_REGIONS = 0.7


class OcclusionSaliency:
    """The background is the mean of the frames so far, or zeros for a grid, whose codes have no mean.

    Blurring a region instead would alter static edges, which a network never sees in training and reacts to the most.
    """

    def __init__(self) -> None:
        self._background = np.zeros((), np.float32)
        self._frame_count = 0

    def compute_map(self, actor: "NetworkActor") -> np.ndarray:
        """[rows, columns]: each region's effect on the first environment's latest action values, as a Euclidean norm.

        Call it once per step. All frames of a stack are occluded. A core has its state from before the latest frame.
        """
        spec = actor.spec
        inputs = {name: np.asarray(array)[:1] for name, array in actor.get_network_inputs().items()}
        frames = inputs.pop("frame")
        stack = frames.reshape(-1, *spec.frame_shape, spec.channel_count).astype(np.float32)
        is_nonblank = np.asarray(stack.any(axis=(1, 2, 3), keepdims=True))  # Blank frames stay blank.
        if is_nonblank[-1] and not spec.is_grid:
            self._frame_count += 1
            self._background = self._background + (stack[-1] - self._background) / self._frame_count

        masks = _create_masks(spec.frame_shape, spec.is_grid)
        changes = masks.reshape(-1, 1, *spec.frame_shape, 1) * ((self._background - stack) * is_nonblank)
        occluded = np.rint(stack + changes).astype(np.uint8).reshape(-1, *frames.shape[1:])
        is_changed = (occluded != frames).reshape(len(occluded), -1).any(axis=1)
        frames = np.concatenate([frames, occluded[is_changed]])

        batch = {name: np.repeat(array, len(frames), axis=0) for name, array in inputs.items()}
        # A separate generator, so that the episodes do not change.
        values, _ = actor.step_function(batch | {"frame": frames}, np.random.default_rng(0))
        values = actor.selector.compute_display_values(values)
        saliency = np.zeros(len(occluded))
        saliency[is_changed] = np.linalg.norm(values[1:] - values[0], axis=1)
        return saliency.reshape(masks.shape[:2])


@functools.cache
def _create_masks(frame_shape: tuple[int, int], is_grid: bool) -> np.ndarray:
    """[rows, columns, height, width], from 0 to 1: a Gaussian around each region's center, or a grid's regions."""
    profiles = []
    for size in frame_shape:
        region_count = min(size, REGIONS_PER_AXIS)
        positions = (np.arange(size) + 0.5) * region_count / size  # In regions.
        offsets = positions - np.arange(region_count)[:, None]
        profiles.append(offsets // 1 == 0 if is_grid else np.exp(-0.5 * ((offsets - 0.5) / MASK_SIGMA_IN_REGIONS) ** 2))
    return np.einsum("ry,cx->rcyx", *profiles).astype(np.float32)
