"""Decides whether a report's final scores come from `drqn evaluate` or from training, and describes their protocol."""

from collections.abc import Sequence

from drqn.reports.groups import Comparison
from drqn.reports.runs import Run
from drqn.reports.text import format_setting_value, sanitize_text
from drqn.storage.stored_scores import StoredScore

# These select the sample of episodes, name the env or follow from the model's format. None is a choice of protocol.
INCIDENTAL_SETTINGS = ("seed", "num_envs", "env_name", "gym", "policy", "legacy_observations")


def find_score_conflict(comparisons: Sequence[Comparison]) -> str | None:
    """Returns the reason why the stored scores cannot be compared, or None if they can."""
    runs = [run for comparison in comparisons for run in comparison.runs]
    if unevaluated_runs := [run for run in runs if not run.stored_score]:
        run = next((run for run in unevaluated_runs if run.has_outdated_score), unevaluated_runs[0])
        reason = "has a newer model than its stored score" if run.has_outdated_score else "has no stored score"
        return f"{sanitize_text(run.name)} {reason} ({len(unevaluated_runs)} of {len(runs)} runs need an evaluation)"
    for comparison in comparisons:
        scores = _list_scores(comparison.runs)
        # A value that every run takes from its own model is part of what the report compares, as flicker may be.
        overridden_names = {name for score in scores for name in score.overridden_settings}
        for name, values in _collect_protocol_values(scores).items():
            if len(values) > 1 and name in overridden_names:
                title = sanitize_text(comparison.title)
                return f"the runs of {title} were evaluated with different values of {name}: {', '.join(values)}"
    return None


def describe_protocol(runs: Sequence[Run]) -> str:
    """Lists every value of every setting, so that a difference between the runs is visible."""
    values_by_name = _collect_protocol_values(_list_scores(runs))
    return ", ".join(
        f"{sanitize_text(name)}={' or '.join(values)}"
        for name, values in values_by_name.items()
        if values not in (["None"], ["[]"], ["{}"])
    )


def _list_scores(runs: Sequence[Run]) -> list[StoredScore]:
    return [run.stored_score for run in runs if run.stored_score]


def _collect_protocol_values(scores: Sequence[StoredScore]) -> dict[str, list[str]]:
    names = dict.fromkeys(name for score in scores for name in score.protocol if name not in INCIDENTAL_SETTINGS)
    return {
        name: sorted({format_setting_value(score.protocol, name) for score in scores if name in score.protocol})
        for name in names
    }
