"""The Python interface. Settings have the names of the flags. Large libraries are imported when a command starts."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from drqn.commands import export_options
from drqn.commands.dispatch import run_play, run_training
from drqn.commands.overrides import drop_internal_settings, parse_keywords
from drqn.commands.paths import RUNS_PARAMETER, PathLike, Paths, parse_paths
from drqn.commands.results import (
    EvaluateResult,
    ExportResult,
    PlayGridResult,
    PlayResult,
    RunInfo,
    SweepResult,
    TrainResult,
)
from drqn.commands.user_callbacks import RowCallback, UserCallbacks
from drqn.config.loading import read_request
from drqn.errors import BadInput
from drqn.runtime.ray_cluster.library import require_ray
from drqn.sweeps.options import OPTIONS, Options

if TYPE_CHECKING:
    import keras

    from drqn.commands.model import Model


def train(
    *,
    torso: "keras.Model | None" = None,
    on_summary: RowCallback | None = None,
    on_evaluation: RowCallback | None = None,
    loggers: Sequence[Any] = (),
    **settings: Any,
) -> TrainResult:
    """Trains a new run, or resumes one. On Ctrl-C, saves a checkpoint and raises `Interrupted`.

    `env_name` may be a function that returns a Gymnasium environment. `torso` is a Keras model that replaces the
    encoder's convolutions. `on_summary` receives each row of summaries.csv, and `on_evaluation` each row of
    evaluations.csv. Either stops training by returning True. Each of the `loggers` has `write(step, metrics)`.
    """
    start_time = time.monotonic()
    callbacks = UserCallbacks(on_summary, on_evaluation, loggers)
    with parse_keywords(settings, torso) as overrides:
        if not overrides.get("train", True):
            raise BadInput("drqn.train does not accept train=False. Call drqn.play.")
        return run_training(read_request(overrides), start_time, torso, callbacks)


def play(
    path: PathLike | None = None, *, torso: "keras.Model | None" = None, **settings: Any
) -> PlayResult | PlayGridResult:
    """Plays a model file, the latest model of a run directory, or a TensorFlow 1 checkpoint.

    A baseline `policy` needs no `path`. With `output`, the episodes are recorded as demonstrations.
    With a list of values, as in `flicker=[0, 0.5]`, each combination is played, and the result is a `PlayGridResult`.
    """
    with parse_keywords(settings | {"net_path": path, "train": False}, torso) as overrides:
        return run_play(read_request(overrides), torso)


def sweep(**settings: Any) -> SweepResult:
    """Trains every combination of the list-valued settings on Ray. `SweepResult.failed` lists the failed runs.

    On Ctrl-C, raises `Interrupted` after the runs have saved their checkpoints.
    """
    start_time = time.monotonic()
    options = Options(**{name: OPTIONS[name].read(settings.pop(name)) for name in OPTIONS if name in settings})
    if not options.dry_run:
        require_ray("A sweep")
    from drqn.sweeps.sweep import sweep

    return sweep(drop_internal_settings(settings), options, start_time)


def evaluate(runs: Paths, *, torso: "keras.Model | None" = None, **settings: Any) -> EvaluateResult:
    """Plays the latest model of every run at any depth under `runs`, and stores the scores with the run.

    `settings` are play's protocol settings, such as `episodes`. `EvaluateResult.failed` lists the runs that failed.
    On Ctrl-C, raises `Interrupted`, and keeps the scores of the runs that were complete.
    """
    paths = parse_paths(runs, RUNS_PARAMETER)
    with parse_keywords(settings, torso) as overrides:
        from drqn.commands.evaluate import evaluate_runs

        return evaluate_runs(paths, overrides, torso)


def list_runs(directory: Paths = ".") -> list[RunInfo]:
    """Describes the runs at any depth under `directory`. An unreadable run has the status `damaged`."""
    paths = parse_paths(directory, "directory")
    from drqn.commands.list_runs import describe_runs

    return describe_runs(paths)


def load(
    path: PathLike,
    device: str = "auto",
    cnn_format: str | None = None,
    *,
    torso: "keras.Model | None" = None,
    encoder: Any = None,
    core: Any = None,
    head: Any = None,
) -> "Model":
    """Loads a model from any path that `play` accepts. Pass the custom components that it was trained with."""
    if path is None:
        raise BadInput("path is None. Pass a model file or a run directory.")
    components = {kind: value for kind, value in (("encoder", encoder), ("core", core), ("head", head)) if value}
    keywords = {"net_path": path, "train": False, "device": device, "cnn_format": cnn_format, **components}
    with parse_keywords(keywords, torso) as overrides:
        from drqn.commands.load import load

        return load(overrides, torso)


def export(
    path: PathLike,
    output: PathLike | None,
    *,
    observation_shape: Any = (),
    torso: "keras.Model | None" = None,
    encoder: Any = None,
    core: Any = None,
    head: Any = None,
    env_name: Any = None,
    env_wrappers: Any = None,
) -> ExportResult:
    """Writes a .tflite file, an .onnx file or a SavedModel directory that runs without drqn.

    Pass the custom components that the model was trained with. A model that records no observation space takes
    `observation_shape`, or else the space of its environment.
    """
    options = export_options.read_options(path, output=output, observation_shape=observation_shape)
    code = {"encoder": encoder, "core": core, "head": head, "env_name": env_name, "env_wrappers": env_wrappers}
    keywords = {"net_path": path, "train": False} | {name: value for name, value in code.items() if value}
    with parse_keywords(keywords, torso) as overrides:
        from drqn.commands.export import export

        return export(overrides, options, torso)
