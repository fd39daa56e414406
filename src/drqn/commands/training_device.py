"""Starts the device of a training run, and resolves its precision."""

import dataclasses

from drqn.config import Config
from drqn.runtime import machine
from drqn.runtime.console import print_message
from drqn.runtime.device import Device, retain_freed_memory, start_device


def start_training_device(config: Config) -> tuple[Config, Device]:
    """Also returns `config` with the precision in effect, so that the run saves it."""
    device = start_device(config.device, config.cnn_format, config.mixed_precision, config.threads)
    retain_freed_memory()
    is_inherited = device.mixed_precision and "mixed_precision" not in config.explicit_names
    if is_inherited and not (device.is_gpu or machine.supports_bfloat16()):
        print_message("The run was saved with bfloat16, which this CPU would emulate slowly. It continues in float32.")
        device = dataclasses.replace(device, mixed_precision=False)
    return dataclasses.replace(config, mixed_precision=device.mixed_precision), device
