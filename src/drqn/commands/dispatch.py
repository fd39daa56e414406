"""Starts training or play, for both the command line and Python. NumPy is imported only after validation."""

import contextlib
from typing import Any

from drqn.commands.results import PlayGridResult, PlayResult, TrainResult
from drqn.commands.user_callbacks import UserCallbacks
from drqn.config.loading import Request
from drqn.errors import BadInput
from drqn.runtime.streams import STDERR, STDOUT, redirect_descriptor


def run_training(
    request: Request, start_time: float, keras_encoder: Any = None, callbacks: UserCallbacks | None = None
) -> TrainResult:
    """`start_time` is the value of `time.monotonic()` when the command started."""
    from drqn.commands.train import train

    with _reserve_standard_output(request):
        return train(request.add_overrides(train=True), start_time, keras_encoder, callbacks)


def run_play(request: Request, keras_encoder: Any = None) -> PlayResult | PlayGridResult:
    requested = request.values
    for name in ("env_workers", "ray_address"):
        if requested.get(name):
            raise BadInput(f"--{name} is for training: play steps its environments on this machine. Remove it.")
    if not requested.get("net_path") and requested.get("policy", "model") == "model":
        raise BadInput("Play needs a model file or run directory as --net_path, or a baseline such as --policy=random.")
    from drqn.commands.play_grid import play_grid

    with _reserve_standard_output(request):
        return play_grid(request.add_overrides(train=False), keras_encoder)


def _reserve_standard_output(request: Request) -> contextlib.AbstractContextManager[None]:
    """With --json, whatever an environment's native code or child processes print goes to stderr."""
    return redirect_descriptor(STDOUT, STDERR) if request.values.get("json") else contextlib.nullcontext()
