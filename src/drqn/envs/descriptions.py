"""Describes how a Gymnasium environment's spaces were interpreted, for the start-up table."""

from drqn.raw_spaces import ObservationLeaf
from drqn.specs import EnvSpec

MAX_LISTED_LEAVES = 8


def format_spec(spec: EnvSpec) -> str:
    """On one line, with the details by which specs of equal sizes can differ."""
    return "; ".join([str(spec), *describe_spaces(spec)])


def describe_spaces(spec: EnvSpec) -> list[str]:
    """Empty for an emulator's grayscale frames, whose spec is a complete description."""
    leaves = sorted(spec.observation_leaves, key=lambda leaf: leaf.encoding != "dropped")
    lines = [f"{leaf.name}: {_describe_leaf(leaf, spec)}" for leaf in leaves[:MAX_LISTED_LEAVES]]
    if len(leaves) > MAX_LISTED_LEAVES:
        lines.append(f"and {len(leaves) - MAX_LISTED_LEAVES} more observation arrays")
    if spec.raw_action_space and len(value_counts := spec.raw_action_space.value_counts) > 1:
        lines.append(f"action: one for each combination of {'x'.join(map(str, value_counts))} values")
    if spec.has_action_mask:
        lines.append(f"action mask: {spec.action_mask_source}['action_mask']")
    return lines


def _describe_leaf(leaf: ObservationLeaf, spec: EnvSpec) -> str:
    if leaf.encoding == "dropped":
        return "text, which is dropped"
    if leaf.encoding == "one_hot":
        return f"discrete, one-hot in {leaf.vector_size} elements of the vector"
    if leaf.encoding == "flat":
        return f"shape {list(leaf.shape)}, {leaf.vector_size} element{'s' * (leaf.vector_size > 1)} of the vector"
    height, width = leaf.frame_shape
    layout = f"{height}x{width} with {len(leaf.low)} channel{'s' * (len(leaf.low) > 1)}"
    values = f"{leaf.dtype} from {min(leaf.low):g} to {max(leaf.high):g}"
    if leaf.encoding == "grid":
        return f"categorical grid of {layout}, {values}, as binary planes"
    is_resized = leaf.encoding == "image" and leaf.frame_shape != spec.frame_shape
    return f"image of {layout}, {values}" + ", resized to {}x{}".format(*spec.frame_shape) * is_resized
