"""Derives the `EnvSpec` of a Gymnasium environment, and converts its raw steps to an `EnvOutput`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from drqn.envs.action_adapter import ActionAdapter, describe_action_space
from drqn.envs.base import EnvOutput
from drqn.envs.gymnasium_outputs import RawStep, select_numeric_values
from drqn.envs.legacy_observations import LegacyObservationAdapter
from drqn.envs.observation_adapter import ObservationAdapter
from drqn.envs.observation_spaces import describe_observation_space
from drqn.envs.options import EnvOptions
from drqn.errors import BadInput
from drqn.raw_spaces import ACTION_MASK_KEY, MaskSource
from drqn.specs import MAX_VECTOR_SIZE, EnvSpec


class GymnasiumAdapter:
    def __init__(self, env: Any, reset_info: Mapping[Any, Any], options: EnvOptions) -> None:
        screen_shape, action_space = (options.screen_height, options.screen_width), env.action_space
        self._action_adapter = ActionAdapter(raw_action_space := describe_action_space(action_space))
        self._uses_masks = bool(raw_action_space.value_counts) and not options.legacy_observations
        self._observation_adapter: ObservationAdapter | LegacyObservationAdapter
        raw_fields: dict[str, Any] = {}
        if options.legacy_observations:  # Its spec must equal that of format version 1.
            self._observation_adapter = LegacyObservationAdapter(env.observation_space, screen_shape)
        else:
            adapter = ObservationAdapter(describe_observation_space(env.observation_space), screen_shape)
            self._observation_adapter = adapter
            raw_fields = {
                "channel_count": adapter.channel_count,
                "grid_value_counts": adapter.grid_value_counts,
                "action_mask_source": _find_mask_source(env, reset_info) if self._uses_masks else None,
                "observation_leaves": adapter.leaves,
                "raw_action_space": raw_action_space,
            }
        bounds: tuple[tuple[float, float], ...] = ()
        if not raw_action_space.value_counts:
            bounds = tuple(zip(action_space.low.ravel().tolist(), action_space.high.ravel().tolist(), strict=True))
        names = self._action_adapter.list_names()
        meanings: list[Any] = getattr(env.unwrapped, "get_action_meanings", list)()
        self.spec = EnvSpec(
            self._observation_adapter.frame_shape,
            tuple(map(str, meanings)) if len(meanings) == len(names) else names,
            self._observation_adapter.vector_size,
            bounds,
            **raw_fields,
        )
        if self.spec.vector_size > MAX_VECTOR_SIZE or not self.spec.observation_specs:
            raise BadInput(
                f"The env's observation vector has {self.spec.vector_size:,} elements, but must have 1 to "
                f"{MAX_VECTOR_SIZE:,}. Change it with a gymnasium.ObservationWrapper."
            )
        self._takes_integers = isinstance(action_space, spaces.Discrete)

    def to_env_actions(self, actions: np.ndarray) -> list[Any]:
        env_actions = self._action_adapter.to_env_actions(self.spec.scale_actions(actions))
        return env_actions.tolist() if self._takes_integers else [action[...] for action in env_actions]

    def convert_steps(self, steps: Sequence[RawStep]) -> EnvOutput:
        observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        frames, vectors = self._observation_adapter.convert(observations)
        return EnvOutput(
            frame=frames,
            reward=np.array(rewards),
            score=np.array(rewards),
            lives=np.zeros(len(steps), np.int64),
            game_over=np.array(terminated),
            timed_out=np.array(truncated),
            vector=vectors,
            action_mask=self._convert_masks(steps),
            info=tuple(map(select_numeric_values, infos)),
        )

    def _convert_masks(self, steps: Sequence[RawStep]) -> np.ndarray:
        source = self.spec.action_mask_source
        if not source:
            if self._uses_masks and any(ACTION_MASK_KEY in step.info for step in steps):
                raise BadInput("step returned info['action_mask'], but the first reset did not. Return it from both.")
            return np.zeros(0, bool)
        masks = np.zeros((len(steps), self.spec.action_count), bool)
        for index, step in enumerate(steps):
            if (mask := (step.info if source == "info" else step.observation).get(ACTION_MASK_KEY)) is not None:
                masks[index] = self._action_adapter.convert_mask(mask)
            if not masks[index].any():
                if not (step.terminated or step.truncated):
                    raise BadInput(f"{source}['action_mask'] is missing or all 0, but the episode has not ended.")
                masks[index] = True  # No action is taken here, but a truncated episode needs a bootstrap value.
        return masks


def _find_mask_source(env: Any, reset_info: Mapping[Any, Any]) -> MaskSource | None:
    if isinstance(env.observation_space, spaces.Dict) and ACTION_MASK_KEY in env.observation_space.spaces:
        return "observation"
    return "info" if ACTION_MASK_KEY in reset_info else None
