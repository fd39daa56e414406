"""Builds a model's `PolicyGraph`, converts it in a temporary directory, and installs it once it equals `predict`."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space

from drqn.agents.action_selection import ActionSelector
from drqn.commands.builder import Builder
from drqn.commands.model import Model
from drqn.commands.model_loading import load_network
from drqn.config import Config
from drqn.envs.factory import get_env_kind
from drqn.envs.legacy_observations import LegacyObservationAdapter
from drqn.errors import BadInput, RunFailed
from drqn.exports.formats import FORMATS, silence_converters
from drqn.exports.inputs import describe_legacy_space
from drqn.exports.observations import LegacyObservationGraph, ObservationGraph, PortablePreprocessor
from drqn.exports.outputs import DIRECTORY_FORMAT, install_export
from drqn.exports.policy import PolicyGraph
from drqn.exports.verification import Prediction, Reference, verify_export
from drqn.storage.model_file import SavedModel

VERIFICATION_BATCH_SIZE = 2


class _RecordingSelector(ActionSelector):
    def __init__(self, selector: ActionSelector, recorded_values: list[np.ndarray]) -> None:
        self._selector = selector
        self._recorded_values = recorded_values

    def select_actions(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._recorded_values.extend(values)
        return self._selector.select_actions(values, rng)


@dataclasses.dataclass(frozen=True)
class _RecordingBuilder(Builder):
    """Records the values from which `predict` selects its actions, since it does not return them."""

    recorded_values: list[np.ndarray] = dataclasses.field(default_factory=list)

    def build_selector(self, is_stochastic: bool) -> ActionSelector:
        return _RecordingSelector(super().build_selector(is_stochastic), self.recorded_values)


def write_export(
    model: SavedModel, config: Config, torso: Any, space: Space | None, format_name: str, output: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """`space` is the observation space, if the model records none. Returns descriptions of the inputs and outputs."""
    spec, export_format = model.spec, FORMATS[format_name]
    builder = Builder(config, spec, torso=torso, preprocessor_type=PortablePreprocessor)
    observations = (
        ObservationGraph(spec, spec.observation_leaves)
        if space is None
        else LegacyObservationGraph(spec, describe_legacy_space(space))
    )
    value_scale = 1 if config.has_policy else config.measured_reward_scale or 1
    policy = PolicyGraph(load_network(builder, model), observations, value_scale)
    predict = _create_reference(model, config, torso, space)
    try:
        with tempfile.TemporaryDirectory() as directory, tf.device(builder.device.name):
            path = Path(directory, "export")
            try:
                with silence_converters():
                    export_format.write(policy, export_format.batch_size, path)
                    run = export_format.load(path)
                    outputs = verify_export(run, policy, predict, export_format.batch_size or VERIFICATION_BATCH_SIZE)
            except OSError:
                raise
            except Exception as error:  # The converters and the user's layers may raise anything.
                hint = "" if format_name == DIRECTORY_FORMAT else " A SavedModel supports every TensorFlow operation."
                reason = " ".join(str(error).split()).removesuffix(".")
                raise BadInput(f"{model.path} cannot be exported as {format_name}: {reason:.500}.{hint}") from error
            install_export(path, output)
    except OSError as error:
        raise RunFailed(f"Cannot write the export {output}: {error.strerror or error}.") from None

    def describe(dtype_name: str, shape: Any) -> str:
        return f"{dtype_name} [{', '.join(map(str, [export_format.batch_size or 'batch', *shape[1:]]))}]"

    return (
        {name: describe(item.dtype.name, item.shape) for name, item in policy.create_signature(None).items()},
        {name: describe(array.dtype.name, array.shape) for name, array in sorted(outputs.items())},
    )


def _create_reference(saved_model: SavedModel, config: Config, torso: Any, space: Space | None) -> Reference:
    builder = _RecordingBuilder(config, saved_model.spec, torso=torso)
    model = Model(load_network(builder, saved_model), builder)

    def predict(observation: Any, state: Any, mask: np.ndarray | None, reward: np.ndarray | None) -> Prediction:
        if space is not None and get_env_kind(config.gym, config.env_name) == "gymnasium":
            # Converted as in training, since predict cannot infer every space from one observation.
            arrays = LegacyObservationAdapter(space, saved_model.spec.frame_shape).convert([observation])
            observation = tuple(array[0] for array in arrays if array.size)
        action, state = model.predict(observation, state, action_masks=mask, reward=reward)
        return Prediction(action, state, builder.recorded_values.pop())

    return predict
