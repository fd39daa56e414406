"""Selects actions for raw observations in the user's own loop, which carries the actor's state between calls."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from drqn.agents.action_selection import ActionSelector
from drqn.agents.network_actors import NetworkActor
from drqn.envs.action_adapter import ActionAdapter, infer_action_space
from drqn.envs.observation_adapter import ObservationAdapter
from drqn.envs.user_observations import ObservationBatch, convert_observations, convert_undescribed_observations
from drqn.errors import BadInput
from drqn.raw_spaces import ACTION_MASK_KEY
from drqn.specs import EnvSpec

State = tuple[np.ndarray, ...]


class Predictor:
    def __init__(
        self, spec: EnvSpec, create_actor: Callable[[int, np.random.Generator], NetworkActor], is_emulator: bool
    ) -> None:
        self._spec = spec
        self._create_actor = create_actor
        self._is_emulator = is_emulator
        self._observation_adapter = ObservationAdapter(spec.observation_leaves, spec.frame_shape)
        self._action_adapter = ActionAdapter(spec.raw_action_space or infer_action_space(spec))
        self._rng = np.random.default_rng()

    def predict(
        self,
        observation: Any,
        state: State | None,
        episode_start: Any,
        action_masks: Any,
        reward: Any,
        selector: ActionSelector,
        epsilon: float,
    ) -> tuple[Any, State]:
        if self._spec.observation_leaves:
            batch = convert_observations(self._observation_adapter, observation)
        else:
            batch = convert_undescribed_observations(self._spec, observation, self._is_emulator)
        batch_size = len(batch.raw_observations)
        first = np.ravel(False if episode_start is None else episode_start).astype(bool)
        if first.size not in (1, batch_size):
            raise BadInput(f"episode_start must have one boolean per observation, {batch_size}, not {first.size}.")

        actor = self._create_actor(batch_size, self._rng)
        actor.selector = selector
        first = first | np.full(batch_size, state is None)
        if actor.step_function.network.uses_previous_reward:
            actor.previous_reward = _convert_rewards(reward, first)
        if state is not None:
            shapes = [array.shape for array in actor.get_episode_state()]
            if not isinstance(state, tuple | list) or list(map(np.shape, state)) != shapes:
                raise BadInput(f"state must be None, or what predict returned for a batch size of {batch_size}.")
            actor.set_episode_state(state)
        actions = actor.select_actions(
            {name: getattr(batch, name) for name in self._spec.observation_specs},
            first,
            epsilon,
            self._convert_masks(batch, action_masks),
        )
        env_actions = self._action_adapter.to_env_actions(self._spec.scale_actions(actions))
        return env_actions if batch.is_batched else env_actions[0], actor.get_episode_state()

    def _convert_masks(self, batch: ObservationBatch, action_masks: Any) -> np.ndarray | None:
        if action_masks is not None:
            masks = action_masks if batch.is_batched else [action_masks]
            if self._spec.is_continuous or len(masks) != len(batch.raw_observations):
                raise BadInput("action_masks needs discrete actions, and must have one mask per observation.")
        elif self._spec.action_mask_source == "observation":
            masks = [observation[ACTION_MASK_KEY] for observation in batch.raw_observations]
        else:
            if self._spec.has_action_mask:
                message = "This model was trained with masks. Pass action_masks=info['action_mask'] to predict."
                warnings.warn(message, stacklevel=4)
            return None
        converted = np.array(list(map(self._action_adapter.convert_mask, masks)))
        return converted | ~converted.any(axis=1, keepdims=True)  # A terminal state may allow no action.


def _convert_rewards(reward: Any, first: np.ndarray) -> np.ndarray:
    if reward is None and not first.all():
        raise BadInput("This model has --reward_input. Pass the reward that came with the observation as reward=.")
    rewards = np.ravel(np.zeros(len(first)) if reward is None else reward)
    if rewards.shape != first.shape or rewards.dtype.kind not in "biuf" or not np.isfinite(rewards).all():
        raise BadInput(f"reward must have one finite number per observation, {len(first)}, not {reward!r:.80}.")
    return rewards
