"""Plays each combination of the settings that have several values, such as --flicker=0,0.5."""

import itertools
import signal
from typing import Any

from drqn.commands.play import play
from drqn.commands.resolve import resolve_play_config
from drqn.commands.results import PlayGridResult, PlayResult
from drqn.config.loading import Request
from drqn.config.settings import SETTINGS
from drqn.errors import BadInput, Interrupted
from drqn.runtime.console import print_message
from drqn.storage.models import open_model


def play_grid(request: Request, keras_encoder: Any = None) -> PlayResult | PlayGridResult:
    """Returns a `PlayResult` if no setting is a list. All combinations have the same weights and the same seed."""
    model = open_model(request.values["net_path"]) if request.values.get("net_path") else None
    values = request.select_layers(model.settings if model else {}).merge_values()
    axes = {name: value for name, value in values.items() if SETTINGS[name].is_play_axis and isinstance(value, tuple)}
    if not axes:
        return play(request, model, keras_encoder)
    for flag in ("video", "output"):
        if values.get(flag):
            raise BadInput(f"--{flag} records one protocol. Pass one value for --{next(iter(axes))}, not a list.")

    points = [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    configs = [resolve_play_config(request.add_overrides(**point), model) for point in points]  # Validates them all.
    grid = PlayGridResult(varied_settings=list(axes), results=[])
    for point, config in zip(points, configs, strict=True):
        try:
            grid.results.append(play(request.add_overrides(**point, seed=configs[0].seed), model, keras_encoder))
        except Interrupted as interruption:
            grid.results.append(interruption.result)
            raise Interrupted(interruption.signal, grid) from None
        except KeyboardInterrupt:  # Between two combinations, where play has no signal handler.
            raise Interrupted(signal.SIGINT, grid) from None
        print_message("")
        if len(grid.results[-1].scores) < config.episodes:  # The window was closed.
            break
    return grid
