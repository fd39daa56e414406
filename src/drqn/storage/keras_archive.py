"""Writes Keras's archive format with weights under explicit keys, which `keras.Model.save` cannot."""

import io
import json
import zipfile
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import h5py
import numpy as np

WEIGHTS = "model.weights.h5"
VARIABLES_GROUP = "vars"  # Where Keras looks for a model's own variables.
CLASS_REFERENCE = {"module": None, "class_name": "SavedNetwork", "registered_name": "drqn>SavedNetwork"}


def add_keras_members(archive: zipfile.ZipFile, config: dict[str, Any], weights: Mapping[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        variables = file.create_group(VARIABLES_GROUP)
        for key, array in weights.items():
            variables[key] = array
    archive.writestr("metadata.json", json.dumps({"keras_version": metadata.version("keras")}))
    archive.writestr("config.json", json.dumps(CLASS_REFERENCE | {"config": config}))
    archive.writestr(WEIGHTS, buffer.getbuffer())


def read_weights(variables: h5py.Group) -> dict[str, np.ndarray]:
    keys: list[str] = []
    variables.visit(keys.append)
    return {key: variables[key][()] for key in keys if isinstance(variables[key], h5py.Dataset)}


def open_weights(data: bytes) -> h5py.File:
    return h5py.File(io.BytesIO(data))
