"""The defaults of a new run, which depend on its agent and on a Gymnasium environment's spaces."""

from drqn.config.loading import Values, get_table_titles, read_package_file

GRID_FILTER_COUNT, GRID_KERNEL_SIZE = 16, 3
MAX_DENSE_GRID_SIZE = 12
# The other presets define their own rewards and networks, over the Atari defaults.
GYMNASIUM_PRESETS = (None, "control")


def get_agent_defaults(requested: Values) -> Values:
    """The defaults of the requested agent that differ from the Q-learning defaults."""
    return _select_values("agents", requested)


def get_gymnasium_defaults(requested: Values, observation_kind: str) -> Values:
    """`observation_kind` is vector, grid or image."""
    if requested.get("preset") not in GYMNASIUM_PRESETS:
        return {}
    values = _select_values(f"gymnasium/{observation_kind}", requested)
    base = _select_values(f"presets/{values.pop('preset')}", requested) if "preset" in values else {}
    return base | _select_values("gymnasium/common", requested) | values


def get_grid_defaults(requested: Values, grid_shape: tuple[int, ...]) -> Values:
    """A grid is never resized to fit the convolutions. On a small one, dense layers learn in less time."""
    is_small = max(grid_shape) <= MAX_DENSE_GRID_SIZE
    values: Values = {"conv_layers": (f"{GRID_FILTER_COUNT}x{min(GRID_KERNEL_SIZE, *grid_shape)}x1",)}
    is_specified = any(requested.get(name) for name in ("conv_layers", "cnn_format", "own_torso"))
    return values | {"encoder": "dense"} if is_small and not is_specified else values


def drop_overridden_normalization(layer: Values, higher_layer: Values) -> Values:
    """These settings are in units of the environment's reward, which a measured scale would change."""
    if any(higher_layer.get(name) for name in ("reward_scale", "reward_clip", "value_limit")):
        return layer | {"normalize_rewards": False}
    return layer


def _select_values(file_stem: str, requested: Values) -> Values:
    return dict(read_package_file(f"{file_stem}.toml").select_values(get_table_titles(requested)))
