"""Imports checkpoints of the original TensorFlow 1 trainer."""

import gzip
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from drqn.config.loading import parse_values
from drqn.errors import BadInput
from drqn.runtime.device import load_tensorflow
from drqn.specs import EnvSpec
from drqn.storage import files
from drqn.storage.model_file import MAX_BYTES, SavedModel

CHECKPOINT_FILE_NAMES = (".index", ".meta", ".data-00000-of-00001")
MAX_MEMBERS = 10_000
MAX_HEADER_BYTES = 100_000
GZIP_MAGIC = b"\x1f\x8b"
RETRO_FRAME_SHAPE = (120, 160)
LSTM_SCOPE = "lstm_{scope}/rnn/multi_rnn_cell/cell_0/lstm_cell"


def is_tf1_checkpoint(directory: Path) -> bool:
    return any((directory / name).exists() for name in CHECKPOINT_FILE_NAMES)


def read_tf1_checkpoint(path: Path, scope: str = "train") -> SavedModel:
    """`path` is the checkpoint's directory or a tar archive of it. `scope` selects the network: train or target."""
    hint = f"It needs complete {', '.join(CHECKPOINT_FILE_NAMES)} files."
    # The files are copied, since TensorFlow interprets special characters in a path as a glob pattern.
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        files.report_read_errors(path, "a TensorFlow 1 checkpoint", hint),
    ):
        (_copy_checkpoint_files if path.is_dir() else _extract_checkpoint_files)(path, Path(temporary_directory))
        if missing_names := [name for name in CHECKPOINT_FILE_NAMES if not Path(temporary_directory, name).exists()]:
            raise ValueError(f"it has no {missing_names[0]}")
        variables, frame_shape, channels_first = _read_checkpoint_files(Path(temporary_directory), scope)
        if frame_shape == RETRO_FRAME_SHAPE:
            raise BadInput(
                "It is one of the original trainer's Retro models (120×160 frames), whose actions and frame "
                "preprocessing are not supported. Train a new model with --gym=retro."
            )
        settings: dict[str, Any] = {"screen_height": frame_shape[0], "screen_width": frame_shape[1]}
        settings["max_pool"] = False
        if (bias_name := f"{LSTM_SCOPE.format(scope=scope)}/bias") in variables:
            settings |= {"network_type": "drqn", "lstm_size": len(variables[bias_name]) // 4}
        else:
            settings |= {"network_type": "dqn", "history_len": variables[f"conv1_{scope}/w"].shape[2]}
        settings = parse_values(settings)
        spec = EnvSpec(frame_shape, tuple(map(str, range(len(variables[f"out_{scope}/b"])))))

        weights = _convert_weights(variables, scope, channels_first)
    return SavedModel(path, settings, spec, lambda custom_model: weights)


def _copy_checkpoint_files(directory: Path, temporary_directory: Path) -> None:
    for name in CHECKPOINT_FILE_NAMES:
        if (directory / name).is_file():
            _validate_size((directory / name).stat().st_size, MAX_BYTES)
            shutil.copyfile(directory / name, temporary_directory / name)


class _BoundedReader:
    """Limits the size of one read: tarfile loads an extended header in one read, whatever size it declares."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_HEADER_BYTES:
            raise ValueError("it has an oversized header")
        return self._stream.read(size)


def _extract_checkpoint_files(path: Path, temporary_directory: Path) -> None:
    """Extracts only the regular files in CHECKPOINT_FILE_NAMES, ignoring the directories in their member names."""
    member_directories = set()
    with path.open("rb") as file:
        is_compressed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC  # Browsers decompress downloads and keep the name.
    with (
        gzip.open(path) if is_compressed else path.open("rb") as stream,
        tarfile.TarFile(fileobj=_BoundedReader(stream)) as archive,  # type: ignore[arg-type]
    ):
        for index, member in enumerate(archive):
            _validate_size(member.offset_data + member.size, files.MAX_UNPACKED_BYTES)
            if index >= MAX_MEMBERS:
                raise BadInput(f"It has over {MAX_MEMBERS:,} files. Archive only the checkpoint's directory.")
            name = PurePosixPath(member.name)
            if name.name in CHECKPOINT_FILE_NAMES and member.isfile():
                member_directories.add(name.parent)
                if len(member_directories) > 1 or (temporary_directory / name.name).exists():
                    raise BadInput("It contains several checkpoints. Extract it, and pass the directory of one.")
                _validate_size(member.size, MAX_BYTES)
                archive.extract(member.replace(name=name.name), temporary_directory, filter="data")
        stream.read(2**20)  # Reads to the end, so that gzip verifies its checksum.


def _validate_size(size: int, limit: int) -> None:
    if size > limit:
        raise BadInput(f"It unpacks to over the limit of {limit // 10**9} GB. Pass only the checkpoint's files.")


def _read_checkpoint_files(directory: Path, scope: str) -> tuple[dict[str, np.ndarray], tuple[int, ...], bool]:
    tf = load_tensorflow()
    from google.protobuf.message import DecodeError

    try:
        reader = tf.compat.v1.train.NewCheckpointReader(f"{directory.as_posix()}/")
        variables = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map() if scope in name}
        nodes = tf.compat.v1.MetaGraphDef.FromString((directory / ".meta").read_bytes()).graph_def.node
    except (tf.errors.OpError, DecodeError) as error:
        raise ValueError(str(error).replace(str(directory), "")) from None
    # Only the graph records the frame size, and the order in which the last feature map was flattened.
    input_node = {node.name: node for node in nodes}["input_state"]
    frame_shape = tuple(dim.size for dim in input_node.attr["shape"].shape.dim)[-2:]
    channels_first = any(node.op == "Conv2D" and node.attr["data_format"].s == b"NCHW" for node in nodes)
    return variables, frame_shape, channels_first


def _convert_weights(variables: dict[str, np.ndarray], scope: str, channels_first: bool) -> dict[str, np.ndarray]:
    """Converts the variables to the keys and layouts of a model file."""
    weights = {
        f"encoder/conv{number}/{key}": variables[f"conv{number}_{scope}/{name}"]
        for number in (1, 2, 3)
        for key, name in (("kernel", "w"), ("bias", "biases"))
    }
    filter_count = len(weights["encoder/conv3/bias"])

    def convert_flattened_kernel(kernel: np.ndarray) -> np.ndarray:
        if channels_first:
            kernel = kernel.reshape(filter_count, -1, kernel.shape[1]).swapaxes(0, 1).reshape(kernel.shape)
        return kernel.T

    lstm_scope = LSTM_SCOPE.format(scope=scope)
    if f"{lstm_scope}/bias" in variables:

        def reorder_gates(gates: np.ndarray, forget_bias: float = 0) -> np.ndarray:
            input_gate, candidate, forget_gate, output_gate = np.split(gates, 4, axis=-1)
            return np.concatenate([input_gate, forget_gate + forget_bias, candidate, output_gate], axis=-1)

        kernel, bias = (
            reorder_gates(variables[f"{lstm_scope}/kernel"]),
            reorder_gates(variables[f"{lstm_scope}/bias"], 1),
        )
        unit_count = len(bias) // 4
        weights["core/lstm1/kernel"] = convert_flattened_kernel(kernel[:-unit_count])
        weights["core/lstm1/recurrent_kernel"] = kernel[-unit_count:].T
        weights["core/lstm1/bias"] = bias
    else:
        weights["encoder/dense1/kernel"] = convert_flattened_kernel(variables[f"fully1_{scope}/w"])
        weights["encoder/dense1/bias"] = variables[f"fully1_{scope}/b"]
    return weights | {"head/kernel": variables[f"out_{scope}/w"].T, "head/bias": variables[f"out_{scope}/b"]}
