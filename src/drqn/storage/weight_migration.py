"""Gives the weights of format version 1 their explicit keys.

Version 1 stored a model's weights under paths that Keras derived from attribute and class names, and a checkpoint's
by position. Every name and order here is frozen: it describes stored files, so it must not follow the networks' code.
"""

import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

LINEAR_NAMES = ("kernel", "bias", "kernel_sigma", "bias_sigma")
NORM_NAMES = ("norm_scale", "norm_offset")
LSTM_NAMES = ("kernel", "recurrent_kernel", "bias", "action_kernel")
INDEX = r"(?:_(?P<index>\d+))?"  # Keras appends none to the first layer of a class.
CRITIC_PATH = re.compile(rf"critics/(?:network|action_critic){INDEX}/")
CUSTOM_PATH = "layers/torso/own"
# The path of a layer, its key, and the names of its variables.
LAYER_PATHS = (
    (rf"layers/torso/convolutions/convolution{INDEX}/", "encoder/conv{}", LINEAR_NAMES),
    (rf"layers/torso/dense/hidden{INDEX}/linear/", "encoder/dense{}", LINEAR_NAMES),
    (rf"layers/torso/dense/hidden{INDEX}/norm/", "encoder/dense{}", NORM_NAMES),
    (rf"layers/lstm{INDEX}/", "core/lstm{}", LSTM_NAMES),
    ("layers/linear/", "next_frame", LINEAR_NAMES),
    (rf"hidden/hidden{INDEX}/linear/", "hidden/dense{}", LINEAR_NAMES),
    (rf"hidden/hidden{INDEX}/norm/", "hidden/dense{}", NORM_NAMES),
    ("head/", "head", LINEAR_NAMES),
    ("", "policy", ("log_std",)),
)
# Sorting keys by the positions of their words here gives the order of a checkpoint.
WORD_ORDER = (
    *("main", "actor", "critics", "count"),
    *("policy", "preprocessor", "encoder", "core", "next_frame", "hidden", "head", "critic"),
    *("conv", "custom", "dense", "lstm", "log_std", "mean_frame", "vector_bounds"),
    *("kernel", "recurrent_kernel", "bias", "action_kernel", "kernel_sigma", "bias_sigma", *NORM_NAMES),
    *("mean_gradient", "mean_square", "momentum", "first_moment", "second_moment", "accumulator", "update_accumulator"),
)
METRIC_NAMES = (("average_loss", "average_q"), ("policy_loss", "value_loss", "entropy", "kl", "average_value"))


def migrate_model_weights(file: h5py.File, has_frames: bool, custom_model: Any) -> dict[str, np.ndarray]:
    """`custom_model` has the architecture of the `torso` that the model was trained with, if any. It is overwritten."""
    statistics = ("layers/torso/", "preprocessor", ("mean_frame",) * has_frames + ("vector_bounds",))
    paths: list[str] = []
    file.visit(paths.append)
    weights = {}
    for path in paths:
        critic = CRITIC_PATH.match(path)
        prefix, local_path = (f"critic{_get_number(critic)}/", path[critic.end() :]) if critic else ("", path)
        if local_path == CUSTOM_PATH:
            for index, array in enumerate(_read_custom_weights(file[path], custom_model)):
                weights[f"{prefix}encoder/custom/{index}"] = array
        for pattern, key, names in (statistics, *LAYER_PATHS):
            if match := re.fullmatch(rf"{pattern}vars/(?P<variable>\d+)", local_path):
                weights[f"{prefix}{key.format(_get_number(match))}/{names[int(match['variable'])]}"] = file[path][()]
    return weights


def migrate_learner_state(state: Mapping[str, Any], keys: Mapping[str, Iterable[str]]) -> dict[str, Any]:
    """`keys` are those of the learner that is restored, by group: only it defines a torso's trainable weights."""
    *sums, count = state["totals"]["0"].tolist()
    (metric_names,) = (names for names in METRIC_NAMES if len(names) == len(sums))
    migrated: dict[str, Any] = {"totals": dict(zip(metric_names, sums, strict=True)) | {"count": count}}
    for group in ("online", "target", "optimizer"):
        arrays = [state[group][str(index)] for index in range(len(state[group]))]
        migrated[group] = dict(zip(sorted(keys[group], key=_get_sort_key), arrays, strict=True))
    return migrated


def _get_number(match: re.Match[str]) -> int:
    return int(match.groupdict().get("index") or 0) + 1


def _get_sort_key(key: str) -> list[int]:
    return [int(token) if token.isdigit() else WORD_ORDER.index(token) for token in re.findall(r"\d+|[a-z_]+", key)]


def _read_custom_weights(group: h5py.Group, model: Any) -> list[np.ndarray]:
    """Loads `group` into `model`, since only Keras maps its paths to weights."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "custom.weights.h5")
        with h5py.File(path, "w") as file:
            for name in group:
                group.copy(name, file)
        model.load_weights(path)
    return model.get_weights()
