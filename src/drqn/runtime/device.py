"""Loads TensorFlow quietly, and selects the device, the layout and the thread counts.

Call `load_tensorflow` or `start_device` before anything else imports TensorFlow: it reads some options only at import.
"""

import contextlib
import ctypes
import dataclasses
import os
import platform
from typing import Any

from drqn.errors import BadInput
from drqn.runtime import machine
from drqn.runtime.streams import suppress_output
from drqn.runtime.threads import create_thread_budget

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@dataclasses.dataclass(frozen=True)
class Device:
    name: str = "/CPU:0"
    description: str = "CPU"
    layout: str = "NHWC"
    use_xla: bool = False  # Compile the whole update. On a CPU, oneDNN's convolutions are faster than XLA's.
    mixed_precision: bool = False
    is_serial: bool = False  # Limited to one core, so an update must not overlap with the training loop.

    def __str__(self) -> str:
        return f"{self.description}, layout {self.layout}, {'bfloat16' if self.mixed_precision else 'float32'}"

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("/GPU")


def load_tensorflow() -> Any:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with suppress_output():
        import tensorflow as tf

        tf.config.list_physical_devices()  # Device discovery prints too.
    tf.get_logger().setLevel("ERROR")
    return tf


def start_device(
    requested: str = "auto",
    layout: str | None = None,
    mixed_precision: bool | None = False,
    thread_count: int | None = None,
) -> Device:
    """`requested` is auto, cpu, gpu or gpu:N. A `mixed_precision` of None uses it on a CPU that has bfloat16."""
    tf = load_tensorflow()
    budget = create_thread_budget(thread_count)
    gpus = tf.config.list_physical_devices("GPU")
    gpu_index = _select_gpu(requested.lower(), len(gpus))
    selected_gpus = [] if gpu_index is None else [gpus[gpu_index]]
    # These raise once TensorFlow has run an operation, so a second job keeps the first one's values.
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_inter_op_parallelism_threads(budget.tensorflow_threads)
        tf.config.threading.set_intra_op_parallelism_threads(1)  # More would make sums depend on the core count.
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices(selected_gpus, "GPU")
        for gpu in selected_gpus:
            tf.config.experimental.set_memory_growth(gpu, True)

    if not selected_gpus:
        description = f"CPU, {budget.core_count} core{'s' * (budget.core_count > 1)}"
        mixed_precision = machine.supports_bfloat16() if mixed_precision is None else mixed_precision
        return Device("/CPU:0", description, layout or "NHWC", False, mixed_precision, budget.is_serial)
    visible_gpus = tf.config.get_visible_devices("GPU")
    if selected_gpus[0] not in visible_gpus:
        raise BadInput(f"TensorFlow started without GPU {gpu_index} in this process. Start a new process to use it.")
    model_name = tf.config.experimental.get_device_details(selected_gpus[0]).get("device_name", "")
    name = f"/GPU:{visible_gpus.index(selected_gpus[0])}"
    return Device(name, f"GPU {gpu_index} {model_name}", layout or "NCHW", True, bool(mixed_precision))


def retain_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, only to fault it in again in the next update.

    It affects the whole process and cannot be undone, so only training calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def _select_gpu(requested: str, gpu_count: int) -> int | None:
    if requested == "cpu" or (requested == "auto" and not gpu_count):
        return None
    index = int(requested.partition(":")[2] or 0)
    if index >= gpu_count:
        raise BadInput(
            f"--device={requested}, but TensorFlow finds {gpu_count} GPUs. Use --device=cpu, "
            'or install its CUDA libraries from the checkout: pip install ".[gpu]"'
        )
    return index
