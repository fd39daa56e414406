"""The columns that the replay buffer stores for each timestep. Files store them under these names."""

import numpy as np

from drqn.specs import ArraySpec, EnvSpec


def create_columns(
    spec: EnvSpec,
    stores_previous_action: bool = False,
    stores_behavior_policy: bool = False,
    core_state_shape: tuple[int, ...] | None = None,
    stores_previous_reward: bool = False,
) -> dict[str, ArraySpec]:
    columns = {
        **spec.observation_specs,
        **spec.action_mask_specs,
        "action": spec.action_spec,
        "reward": ArraySpec((), np.dtype(np.float32)),
        "discount": ArraySpec((), np.dtype(np.float32)),
        "first": ArraySpec((), np.dtype(bool)),
    }
    if stores_previous_action:
        columns["previous_action"] = spec.action_spec
    if stores_previous_reward:  # Equal to `reward`, but not scaled when it is sampled.
        columns["previous_reward"] = columns["reward"]
    if stores_behavior_policy:  # Its parameters, then the state value.
        parameter_count = spec.action_count * (2 if spec.is_continuous else 1)
        columns["behaviour"] = ArraySpec((parameter_count + 1,), np.dtype(np.float32))
    if core_state_shape:  # From before the timestep's observation.
        columns["state"] = ArraySpec(core_state_shape, np.dtype(np.float16))
    return columns
