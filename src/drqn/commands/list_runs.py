"""The list command: the state of every run under a directory, without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from drqn.commands.results import RunInfo
from drqn.config import Config
from drqn.config.loading import parse_saved_values
from drqn.config.settings import FREE, NETWORK, RUN
from drqn.errors import BadInput
from drqn.reports.runs import REPAIR_HINT, SCORE_COLUMN, read_run
from drqn.scores import RECENT_EPISODE_COUNT, reaches_target
from drqn.storage import run_directories
from drqn.storage.files import report_read_errors
from drqn.storage.run_search import find_runs
from drqn.storage.stored_scores import read_model_id


def describe_runs(paths: Sequence[Path]) -> list[RunInfo]:
    runs = []
    for run_directory in find_runs(paths, allow_empty=True):
        try:
            runs.append(_describe_run(run_directory))
        except BadInput as error:
            runs.append(RunInfo(str(run_directory), "damaged", error=str(error)))
    return runs


def _describe_run(directory: Path) -> RunInfo:
    # First, so that a run that ends meanwhile is not shown as stopped.
    is_training = run_directories.is_locked(directory)
    run, model_path = read_run(directory), directory / run_directories.MODEL
    with report_read_errors(directory / run_directories.SETTINGS_FILE, "JSON", REPAIR_HINT):
        names = run.settings.keys() & {"agent", "network_type", "core", "seed", "steps", "target_score"}
        config = Config(**parse_saved_values({name: run.settings[name] for name in names}, NETWORK, RUN, FREE))
    saved_steps = read_model_id(model_path).steps if model_path.exists() else int(run.steps)
    recent_scores = run.episodes[-RECENT_EPISODE_COUNT:, SCORE_COLUMN].tolist()
    has_reached_target = run.steps <= saved_steps and reaches_target(recent_scores, config.target_score)
    is_finished = saved_steps >= config.steps or has_reached_target
    return RunInfo(
        run=str(directory),
        status="training" if is_training else "finished" if is_finished else "stopped",
        name=run.name,
        env_name=run.settings["env_name"],
        agent=config.title,
        seed=config.seed,
        steps=max(saved_steps, int(run.steps)) if is_training else saved_steps,
        total_steps=config.steps,
        score=run.final_score,
        evaluation_score=run.stored_score.mean if run.stored_score else None,
        has_outdated_score=run.has_outdated_score,
    )
