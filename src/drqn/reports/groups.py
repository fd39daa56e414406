"""Partitions runs by env, and groups the runs that have the same learning settings."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from drqn.config.loading import normalize_name
from drqn.config.settings import EVAL_ENV_SETTINGS
from drqn.envs import atari_names
from drqn.envs.atari_games import find_baseline_rom, format_env_title
from drqn.envs.gymnasium_names import FACTORY_NAMESPACE
from drqn.errors import BadInput, suggest_match
from drqn.reports.runs import Run
from drqn.reports.settings import normalize_settings
from drqn.reports.variants import Variant, assign_variants
from drqn.scores import load_published_scores, normalize_score

REFERENCE_AGENTS = ("Rainbow 50M", "Rainbow 10M", "DQN 50M")  # Columns of published_scores.csv.
EVALUATION_PROTOCOL_SETTINGS = ("play_epsilon", "play_sampling", "auto_fire", *EVAL_ENV_SETTINGS)
DERIVED_SETTINGS = ("value_limit",)  # By default these follow other settings, which name a group better.
POOLED_VALUE_TEXT = "various"
MAX_INFO_COLUMNS = 3  # More would not fit the width of the score table.
# Any other setting splits a group, including one that this release does not declare.
NON_LEARNING_SETTINGS = frozenset(
    (
        *("seed", "steps", "target_score", "test_step", "checkpoint_freq", "keep_model_freq"),
        *("eval_freq", "eval_episodes", *EVALUATION_PROTOCOL_SETTINGS, "log_dir", "device", "cnn_format"),
        "measured_reward_scale",
        "env_name",  # Within one env it is only an alias: the sticky_actions that it implies is saved separately.
    )
)


@dataclasses.dataclass(frozen=True)
class Group:
    """The runs of one variant on one env."""

    number: int  # Starts at 1 within a comparison.
    variant: Variant
    settings: dict[str, Any]
    runs: list[Run]
    duplicates: list[Run]  # Copies of `runs`, excluded from all statistics.
    pooled_names: list[str]  # Learning settings that differ between `runs`, which only --group_by allows.


class _Replicates(NamedTuple):
    """Runs with the same learning settings."""

    settings: dict[str, Any]
    runs: list[Run]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """All groups of runs on one env."""

    title: str
    rom: str | None  # None unless the env is an Atari game to which published scores apply.
    groups: list[Group]
    differing_names: list[str]  # Settings that differ between the groups, with agent and network_type first.
    reference_scores: dict[str, float] = dataclasses.field(default_factory=dict)  # Drawn as horizontal lines.
    uses_stored_scores: bool = False  # Whether final scores are from `drqn evaluate` instead of training.

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    def get_final_score(self, run: Run) -> float | None:
        return run.stored_score.mean if self.uses_stored_scores and run.stored_score else run.final_score

    def get_final_steps(self, run: Run) -> float:
        """The step count at which the final score was measured."""
        return run.stored_score.model_steps if self.uses_stored_scores and run.stored_score else run.steps

    def list_info_keys(self) -> list[str]:
        """Up to MAX_INFO_COLUMNS keys of the runs' `final_info`, with success rates first."""
        keys = dict.fromkeys(key for run in self.runs for key in run.final_info)
        return sorted(keys, key=lambda key: "success" not in key)[:MAX_INFO_COLUMNS]

    def normalize_scores(self, runs: Sequence[Run]) -> list[float]:
        """Returns the human-normalized final scores, or [] if any final score cannot be normalized."""
        scores = [self._normalize_score(run) for run in runs if self.get_final_score(run) is not None]
        return [] if None in scores else [score for score in scores if score is not None]

    def _normalize_score(self, run: Run) -> float | None:
        if self.uses_stored_scores and run.stored_score:
            return run.stored_score.human_normalized
        score = run.final_score
        return normalize_score(self.rom, score) if self.rom and run.has_standard_cap and score is not None else None


def compare_runs(
    runs: Sequence[Run],
    split_by: Collection[str] = (),
    group_by: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> list[Comparison]:
    """The settings in `split_by` split groups even if they do not affect learning. `group_by` overrides both."""
    group_by = list(dict.fromkeys(map(normalize_name, group_by)))
    _validate_group_by(group_by, runs)
    ignored_names = NON_LEARNING_SETTINGS.difference(split_by, group_by)
    if any(len(run.evaluations) or run.stored_score for run in runs):  # These scores are also averaged within a group.
        ignored_names = ignored_names.difference(EVALUATION_PROTOCOL_SETTINGS)
    runs_by_env: dict[tuple[str, str | None], list[Run]] = defaultdict(list)
    for run in runs:
        runs_by_env[format_env_title(run.settings), find_baseline_rom(run.settings)].append(run)
    replicates_by_env = {env: _find_replicates(env_runs, ignored_names) for env, env_runs in runs_by_env.items()}
    combinations = [replicates.settings for items in replicates_by_env.values() for replicates in items]
    variants = iter(assign_variants(combinations, group_by or _find_variant_settings(replicates_by_env), labels or {}))
    comparisons = []
    for (title, rom), env_replicates in replicates_by_env.items():
        replicates_by_variant = defaultdict(list)
        for replicates in env_replicates:
            replicates_by_variant[next(variants)].append(replicates)
        groups = [_create_group(number, *item) for number, item in enumerate(replicates_by_variant.items(), start=1)]
        differing_names = find_differing_settings([group.settings for group in groups])
        comparisons.append(Comparison(title, rom, groups, differing_names))
    return comparisons


def _validate_group_by(names: Sequence[str], runs: Sequence[Run]) -> None:
    known_names = {name for run in runs for name in normalize_settings(run.settings)} if names else set()
    for name in names:
        if name == "env_name":
            raise BadInput("--group_by=env_name has no effect: environments are always separate. Remove it.")
        if name not in known_names:
            hint = suggest_match(name, known_names) or " Pass a name from a run's settings.json."
            raise BadInput(f"--group_by={name:.80} is not a setting that any of these runs uses.{hint}")


def _find_variant_settings(replicates_by_env: Mapping[tuple[str, str | None], Sequence[_Replicates]]) -> list[str]:
    """Defaults depend on the env, so settings are compared only within one env, or among Atari games."""
    combinations_by_family: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
    for (title, rom), env_replicates in replicates_by_env.items():
        combinations_by_family[None if rom else title] += [replicates.settings for replicates in env_replicates]
    families = combinations_by_family.values()
    return list(dict.fromkeys(name for family in families for name in find_distinguishing_settings(family)))


def add_reference_scores(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Raises BadInput if no game of `comparisons` has published scores."""
    scores_by_rom: dict[str | None, dict[str, float]] = {
        rom: {agent: scores[agent] for agent in REFERENCE_AGENTS} for rom, scores in load_published_scores().items()
    }
    if not any(comparison.rom in scores_by_rom for comparison in comparisons):
        titles = ", ".join(map(atari_names.get_title, load_published_scores()))
        raise BadInput(f"--reference needs a run of a game that has published scores: {titles}. Remove it.")
    return [
        dataclasses.replace(comparison, reference_scores=scores_by_rom.get(comparison.rom, {}))
        for comparison in comparisons
    ]


def _find_replicates(runs: Sequence[Run], ignored_names: Collection[str]) -> list[_Replicates]:
    env_digests = {str(digest) for run in runs if (digest := run.settings.get("env_digest"))}
    all_replicates: list[_Replicates] = []
    for run in runs:
        saved_settings = dict(run.settings)
        if not run.settings["env_name"].startswith(FACTORY_NAMESPACE) and len(env_digests) < 2:
            saved_settings["env_digest"] = None  # env_name is unambiguous, so runs without a digest also match.
        settings = {
            name: value for name, value in normalize_settings(saved_settings).items() if name not in ignored_names
        }
        if match := next((replicates for replicates in all_replicates if replicates.settings == settings), None):
            match.runs.append(run)
        else:
            all_replicates.append(_Replicates(settings, [run]))
    return all_replicates


def _create_group(number: int, variant: Variant, members: Sequence[_Replicates]) -> Group:
    pooled_names = find_differing_settings([replicates.settings for replicates in members])
    settings = members[0].settings | dict.fromkeys(pooled_names, POOLED_VALUE_TEXT)
    duplicates = [run for replicates in members for run in _find_duplicates(replicates.runs)]
    runs = [run for replicates in members for run in replicates.runs if run not in duplicates]
    return Group(number, variant, settings, runs, duplicates, pooled_names)


def _find_duplicates(runs: Sequence[Run]) -> list[Run]:
    """Among copies of one run, keeps the one with the most steps."""
    unique_runs: list[Run] = []
    for run in sorted(runs, key=lambda run: -run.steps):
        if not any(map(run.is_duplicate_of, unique_runs)):
            unique_runs.append(run)
    return [run for run in runs if run not in unique_runs]


def find_differing_settings(combinations: Sequence[dict[str, Any]]) -> list[str]:
    """Returns the setting names whose value is not the same in all `combinations`."""
    names = dict.fromkeys(["agent", "network_type", *(name for settings in combinations for name in settings)])
    return [
        name
        for name in names
        if any(settings.get(name, ...) != combinations[0].get(name, ...) for settings in combinations)
    ]


def find_distinguishing_settings(combinations: Sequence[dict[str, Any]]) -> list[str]:
    """Greedily selects enough names to distinguish all `combinations`, since a preset changes many settings at once."""
    selected_names: list[str] = []
    distinct_count = 1
    for name in sorted(find_differing_settings(combinations), key=DERIVED_SETTINGS.__contains__):
        projections = {repr([settings.get(key) for key in (*selected_names, name)]) for settings in combinations}
        if len(projections) > distinct_count:
            selected_names.append(name)
            distinct_count = len(projections)
    return selected_names
