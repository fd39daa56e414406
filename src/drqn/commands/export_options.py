"""The flags of the export command."""

import dataclasses
from functools import partial
from typing import Any

from drqn.config.declaration import Scope, collect_settings, declare
from drqn.errors import BadInput

declare_option = partial(declare, "Export", Scope.COMMAND)


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    output: str | None = declare_option(None, "A .tflite or .onnx file, or a directory for a SavedModel", is_path=True)
    observation_shape: tuple[int, ...] = declare_option(
        (),
        "For a model that records no observation space, such as 84,84 for grayscale screens; by default that of its "
        "environment, which for an emulator is the RGB screen",
        low=1,
        high=100_000,
    )


OPTIONS = collect_settings(ExportOptions)


def read_options(path: Any, **values: Any) -> ExportOptions:
    if path is None:
        raise BadInput("path is None. Pass a model file or a run directory.")
    return ExportOptions(**{name: OPTIONS[name].read(value) for name, value in values.items()})
