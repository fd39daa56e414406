"""The settings that environments take."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class EnvOptions:
    """Each field is the setting of that name."""

    gym: str
    env_name: str
    env_kwargs: Mapping[str, Any]
    env_wrappers: tuple[str, ...]
    legacy_observations: bool
    screen_height: int
    screen_width: int
    frame_skip: int
    max_pool: bool
    random_start: int
    max_steps: int
    sticky_actions: float | None
    flicker: float
    full_action_space: bool
    game_mode: int | None
    game_difficulty: int | None
    obs_type: str
    life_ends_return: bool
    life_cost: float
    retro_state: tuple[str, ...] | None
    retro_scenario: str
    retro_integration: str | None
    retro_integration_digest: str | None
    retro_actions: tuple[str, ...] | None
    retro_best_progress: bool
    threads: int | None
