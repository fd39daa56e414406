"""The evaluate command: plays the latest model of many runs, and stores each result with its run."""

import contextlib
import io
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from drqn.commands.play import play
from drqn.commands.resolve import resolve_play_config
from drqn.commands.results import EvaluateResult, PlayResult
from drqn.config.applicability import UnusedSetting
from drqn.config.loading import Values, read_request
from drqn.config.settings import SETTINGS
from drqn.envs.factory import get_env_id
from drqn.errors import BadInput, Interrupted, RunFailed
from drqn.reports.text import sanitize_text
from drqn.runtime.console import format_score, print_message
from drqn.storage.model_file import read_model
from drqn.storage.run_directories import MODEL
from drqn.storage.run_search import find_runs
from drqn.storage.stored_scores import StoredScore, read_model_id, write_score

# Play accepts these, but they do not belong to the protocol of a run's own model.
REJECTED_SETTINGS = (
    *("train", "net_path", "restore", "model_dir", "steps", "preset", "config", "json"),
    *("policy", "render", "video", "panel", "saliency", "output"),
)


def evaluate_runs(paths: Sequence[Path], overrides: Values, keras_encoder: Any = None) -> EvaluateResult:
    if rejected_name := next((name for name in REJECTED_SETTINGS if name in overrides), None):
        raise BadInput(f"evaluate does not take --{rejected_name}: it plays each run's latest model. Remove it.")
    for name, value in overrides.items():
        if SETTINGS[name].is_play_axis and isinstance(value, tuple):
            raise BadInput(f"evaluate stores one protocol per command. Pass one value for --{name}, not a list.")
    overrides_by_run, errors = _plan_evaluations(find_runs(paths), overrides)
    result, has_only_bad_input = EvaluateResult({}, errors), True
    for number, (run, run_overrides) in enumerate(overrides_by_run.items(), start=1):
        try:
            result.evaluated[str(run)] = play_result = _evaluate_run(run, run_overrides, keras_encoder)
            outcome = _format_result(play_result)
        except KeyboardInterrupt as interruption:  # The episodes that have ended are biased toward short ones.
            raise Interrupted(getattr(interruption, "signal", signal.SIGINT), result) from None
        except Exception as error:  # An env may raise anything, and the other runs must still be evaluated.
            result.failed[str(run)] = _format_error(error)
            outcome, has_only_bad_input = "failed", has_only_bad_input and isinstance(error, BadInput)
        print_message(f"[{number}/{len(overrides_by_run)}] {sanitize_text(str(run))}: {outcome}")
    if has_only_bad_input and not result.evaluated:
        _raise_first_error(result.failed)
    return result


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, BadInput | RunFailed) else f"{type(error).__name__}: {error}"


def _raise_first_error(errors: dict[str, str]) -> NoReturn:
    run, message = next(iter(errors.items()))
    raise BadInput(f"Cannot evaluate {run}{' or any other run' * (len(errors) > 1)}. {message}")


def _plan_evaluations(runs: Sequence[Path], overrides: Values) -> tuple[dict[Path, Values], dict[str, str]]:
    """Returns play's overrides for each valid run, and the other runs' errors. Raises BadInput if no run is valid."""
    overrides_by_run, errors = {}, {}
    unused_errors: dict[str, UnusedSetting] = {}
    for run in runs:
        try:
            overrides_by_run[run] = _resolve_overrides(run, overrides, unused_errors)
        except Exception as error:  # Resolving the settings imports the run's env.
            errors[str(run)] = _format_error(error)
    if not overrides_by_run:
        _raise_first_error(errors)
    for name, unused_error in unused_errors.items():
        if not any(name in run_overrides for run_overrides in overrides_by_run.values()):
            raise unused_error
    return overrides_by_run, errors


def _resolve_overrides(run: Path, overrides: Values, unused_errors: dict[str, UnusedSetting]) -> Values:
    """Drops the settings that do not apply to `run`, as a sweep does, and adds their errors to `unused_errors`."""
    if not os.access(run, os.W_OK):
        raise BadInput(f"{run} is read-only, so it cannot store a score. Copy the run to a writable directory.")
    if not (run / MODEL).exists():
        raise BadInput(f"It has no {MODEL}, which training writes every --checkpoint_freq steps and at its end.")
    model = read_model(run / MODEL)
    env_name = model.settings["env_name"]
    if get_env_id(overrides.get("env_name") or env_name) != get_env_id(env_name):
        raise BadInput(f"It was trained on {env_name}, and a stored score is of the run's own --env_name. Remove it.")
    # With the run's seed, the score is repeatable, and the episodes of different seeds are independent.
    defaults = {"seed": model.settings["seed"]} if model.settings.get("seed") is not None else {}
    run_overrides = defaults | overrides | {"train": False, "render": False, "net_path": str(model.path)}
    while True:
        try:
            resolve_play_config(run_overrides, model)
            return run_overrides
        except UnusedSetting as error:
            unused_errors.setdefault(error.name, error)
            del run_overrides[error.name]


def _evaluate_run(run: Path, overrides: Values, keras_encoder: Any) -> PlayResult:
    while True:
        model_id, model = read_model_id(run / MODEL), read_model(run / MODEL)
        if read_model_id(run / MODEL) == model_id:  # Otherwise training replaced the file between the reads.
            break
    with contextlib.redirect_stdout(io.StringIO()):  # Play prints its settings and every episode.
        result = play(read_request(overrides), model, keras_encoder)
    # Another alias of an Atari game may imply other sticky actions.
    requested_names = {*overrides, "episodes", *["sticky_actions"] * ("env_name" in overrides)}
    overridden_names = [name for name in result.protocol if name in requested_names]
    score = StoredScore(
        *model_id,
        protocol=result.protocol,
        overridden_settings=overridden_names,
        scores=result.scores,
        truncated=result.truncated,
        human_normalized=result.human_normalized,
        save_time=time.time(),
    )
    try:
        write_score(run, score)
    except OSError as error:
        raise RunFailed(f"Cannot store its score of {result.mean}: {error.strerror}.") from None
    return result


def _format_result(result: PlayResult) -> str:
    assert result.mean is not None
    text = f"{format_score(result.mean, 2)} at step {result.model_steps:,}, mean of {len(result.scores)} episodes"
    return text + f" ({result.truncated} truncated)" * bool(result.truncated)
