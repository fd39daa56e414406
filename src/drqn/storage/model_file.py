"""A model file: a Keras archive with the member `drqn.json` added. It is read without TensorFlow."""

import contextlib
import dataclasses
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drqn.config.loading import Values, parse_saved_values
from drqn.config.settings import FREE, NETWORK, RUN
from drqn.envs.observation_adapter import ObservationAdapter
from drqn.errors import BadInput
from drqn.specs import MAX_VECTOR_SIZE, EnvSpec
from drqn.storage import files, keras_archive
from drqn.storage.migrations import migrate_model_header
from drqn.storage.weight_migration import migrate_model_weights

HEADER = "drqn.json"
MAX_BYTES = 2 * 10**9


@dataclasses.dataclass(frozen=True)
class SavedModel:
    path: Path
    settings: Values
    spec: EnvSpec
    # Returns the weights by key. Format version 1 needs a copy of the Keras `torso`, if the model has one.
    read_weights: Callable[[Any], dict[str, np.ndarray]]
    score: float | None = None  # Of the evaluation that made it the best model.
    steps: int = 0

    def matches_spec(self, spec: EnvSpec) -> bool:
        if "env_name" in self.settings:
            return self.spec == spec
        # A TensorFlow 1 checkpoint records neither its environment nor its action names.
        return self.spec.observation_specs == spec.observation_specs and self.spec.action_count == spec.action_count


def write_model(
    path: Path,
    weights: Mapping[str, np.ndarray],
    settings: Values,
    spec: EnvSpec,
    steps: int = 0,
    score: float | None = None,
) -> None:
    description = {"settings": settings, "spec": spec.to_json()}
    header = {"format_version": files.FORMAT_VERSION, "steps": steps, "score": score} | description
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        keras_archive.add_keras_members(archive, description, weights)
        archive.writestr(HEADER, json.dumps(header, indent=1))
    files.write_atomically(path, buffer.getbuffer())


def report_model_errors(path: Path) -> contextlib.AbstractContextManager[None]:
    return files.report_read_errors(path, "a drqn model", "Pass a model that training saved, or copy it again.")


def read_model(path: Path) -> SavedModel:
    """The network is built from the settings, so nothing in the file can run code."""
    with report_model_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"It is over the limit of {MAX_BYTES // 10**9} GB for a model. Is it the right file?")
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:  # In one read: a running job may replace it.
            files.verify_archive(archive)
            header, weight_bytes = json.loads(archive.read(HEADER)), archive.read(keras_archive.WEIGHTS)
        format_version, header = header["format_version"], migrate_model_header(header)
        settings = parse_saved_values(header["settings"], NETWORK, RUN, FREE)
        spec = EnvSpec.from_json(header["spec"])
        frame_shape: tuple[int, ...] = (settings["screen_height"], settings["screen_width"])
        if spec.observation_leaves:
            frame_shape = ObservationAdapter(spec.observation_leaves, frame_shape).frame_shape
        has_valid_frames = spec.frame_shape in (frame_shape, (0, 0)) and spec.channel_count > 0
        has_valid_vector = 0 <= spec.vector_size <= MAX_VECTOR_SIZE
        if not (spec.observation_specs and has_valid_frames and has_valid_vector and spec.action_names):
            raise ValueError("its observation or action spec is invalid")
        score = None if header["score"] is None else float(header["score"])
        steps = int(header["steps"])

    def read_weights(torso: Any) -> dict[str, np.ndarray]:
        with keras_archive.open_weights(weight_bytes) as file:
            if format_version == 1:
                return migrate_model_weights(file, spec.has_frames, torso)
            return keras_archive.read_weights(file[keras_archive.VARIABLES_GROUP])

    return SavedModel(path, settings, spec, read_weights, score, steps)
