"""Reads a demonstration file: a compressed NumPy archive of recorded episodes, with a `drqn.json` header."""

import contextlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from drqn.envs.atari_names import is_rom_file
from drqn.envs.factory import get_env_id, is_atari
from drqn.envs.options import EnvOptions
from drqn.errors import BadInput
from drqn.runtime import machine
from drqn.specs import Arrays, ArraySpec, EnvSpec
from drqn.storage import files

HEADER_FILE = "drqn.json"
SCALAR_DTYPES = {"action": np.int32, "reward": np.float32, "life_lost": bool, "game_over": bool, "first": bool}


def build_header(options: EnvOptions, spec: EnvSpec) -> dict[str, Any]:
    return {"format_version": files.FORMAT_VERSION, **_describe_env(options, spec)}


def get_array_specs(spec: EnvSpec) -> dict[str, ArraySpec]:
    """Returns the per-timestep shape and the dtype of each array in the archive."""
    scalar_specs = {name: ArraySpec((), np.dtype(dtype)) for name, dtype in SCALAR_DTYPES.items()}
    return spec.observation_specs | spec.action_mask_specs | scalar_specs


def read_format_version(path: Path) -> int:
    with _report_errors(path), zipfile.ZipFile(path) as archive:
        files.verify_archive(archive)
        return json.loads(archive.read(HEADER_FILE))["format_version"]


def read_demonstrations(path: Path, options: EnvOptions, spec: EnvSpec, sequence_length: int = 1) -> Arrays:
    """Raises BadInput if the file is invalid, or has a different env, frame skip, observation spec or action set."""
    with _report_errors(path):
        with zipfile.ZipFile(path) as archive:
            files.verify_archive(archive)
            _validate_memory(archive)
            header = json.loads(archive.read(HEADER_FILE))
        files.validate_version(header)
        # Format version 1 identified a ROM file by its file name.
        stem = Path(options.env_name).stem
        if is_rom_file(options.env_name) and not is_atari(stem) and header["game"] == get_env_id(stem):
            header["game"] = get_env_id(options.env_name)
        header.setdefault("obs_type", "grayscale")  # Format version 1 had no other.
        for name, expected in json.loads(json.dumps(_describe_env(options, spec))).items():
            if header[name] != expected:
                raise BadInput(
                    f"It was recorded with {name.replace('_', ' ')} {header[name]}, but this run has {expected}. "
                    "Use the same --env_name, --preset, --obs_type, --screen_height and --screen_width for recording "
                    "and training."
                )
        array_specs = get_array_specs(spec)
        with np.load(path) as stored_arrays:
            if spec.has_action_mask and "action_mask" not in stored_arrays:  # Format version 1 ignored masks.
                stored_arrays = {
                    "action_mask": np.ones((len(stored_arrays["first"]), spec.action_count), bool),
                    **stored_arrays,
                }
            arrays = {name: stored_arrays[name] for name in array_specs}
        timestep_count = len(arrays["first"])
        for name, (shape, dtype) in array_specs.items():
            if (arrays[name].shape, arrays[name].dtype) != ((timestep_count, *shape), dtype):
                raise ValueError(f"array {name} must have shape {(timestep_count, *shape)} and dtype {dtype}")
        if timestep_count < sequence_length:
            raise BadInput(
                f"It has {timestep_count} timesteps, fewer than one sampled sequence of {sequence_length}. "
                "Record more --episodes."
            )
        if not np.isin(arrays["action"], range(len(spec.action_names))).all():
            raise ValueError(f"an action is outside the range 0 to {len(spec.action_names) - 1}")
    return arrays


def _report_errors(path: Path) -> contextlib.AbstractContextManager[None]:
    return files.report_read_errors(path, "a demonstration file", "Create one with: drqn record --output=PATH")


def _validate_memory(archive: zipfile.ZipFile) -> None:
    required_bytes = 2 * sum(member.file_size for member in archive.infolist())  # The arrays and their replay buffer.
    if required_bytes > (available_bytes := machine.get_usable_memory()):
        raise BadInput(
            f"Loading it requires {required_bytes / 1e9:.1f} GB of memory, but {available_bytes / 1e9:.1f} GB is "
            "available. Free some memory, or record fewer --episodes."
        )


def _describe_env(options: EnvOptions, spec: EnvSpec) -> dict[str, Any]:
    spec_fields = {name: getattr(spec, name) for name in ("frame_shape", "action_names", "vector_size")}
    option_fields = {name: getattr(options, name) for name in ("frame_skip", "obs_type")}
    return {"game": get_env_id(options.env_name), **option_fields, **spec_fields}
