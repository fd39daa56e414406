"""Aggregates scores across runs and envs, following Agarwal et al. (NeurIPS 2021)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from drqn.reports.groups import Comparison, find_differing_settings
from drqn.reports.variants import Variant
from drqn.scores import ATARI_5_WEIGHTS, compute_atari_5

BOOTSTRAP_SAMPLE_COUNT = 10_000

ConfidenceInterval = tuple[float, float] | None


class Aggregate(NamedTuple):
    """Statistics over all runs that have the same learning settings."""

    settings: dict[str, Any]  # Only those that differ between the aggregates.
    game_count: int
    run_count: int
    median: float
    median_interval: ConfidenceInterval
    interquartile_mean: float
    interquartile_mean_interval: ConfidenceInterval
    atari_5: dict[str, tuple[float, ConfidenceInterval]]  # For each subset whose five games are all present.
    label: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Returns an entry of `SweepResult.aggregates`, whose keys are public."""
        return {
            "settings": self.settings,
            "games": self.game_count,
            "runs": self.run_count,
            "median": self.median,
            "median_interval": self.median_interval,
            "interquartile_mean": self.interquartile_mean,
            "interquartile_mean_interval": self.interquartile_mean_interval,
        }


def compute_aggregates(comparisons: Sequence[Comparison]) -> list[Aggregate]:
    """Returns one aggregate per variant, over the runs that have a human-normalized score."""
    settings_by_variant: dict[Variant, dict[str, Any]] = {}
    scores_by_variant: dict[Variant, dict[str, np.ndarray]] = {}
    for comparison in comparisons:
        for group in comparison.groups:
            if comparison.rom and (normalized_scores := comparison.normalize_scores(group.runs)):
                settings_by_variant.setdefault(group.variant, group.settings)
                scores_by_variant.setdefault(group.variant, {})[comparison.rom] = np.array(normalized_scores)
    differing_names = find_differing_settings(list(settings_by_variant.values()))
    aggregates = []
    for variant, scores in scores_by_variant.items():
        settings = {name: settings_by_variant[variant].get(name) for name in differing_names}
        aggregates.append(aggregate_scores(settings, list(scores.values()), list(scores))._replace(label=variant.label))
    return aggregates


def aggregate_scores(
    settings: dict[str, Any], scores_by_game: Sequence[np.ndarray], roms: Sequence[str] = ()
) -> Aggregate:
    """`scores_by_game` has one array of shape [runs] per game, and `roms` names the games for the Atari-5 scores.

    The intervals come from a stratified bootstrap.
    """
    subsets = [subset for subset, weights in ATARI_5_WEIGHTS.items() if weights.keys() <= set(roms)]

    def compute_all_statistics(scores: Sequence[np.ndarray]) -> np.ndarray:
        means = {rom: game_scores.mean(axis=-1) for rom, game_scores in zip(roms, scores, strict=False)}
        return np.array([*_compute_statistics(scores), *(compute_atari_5(subset, means) for subset in subsets)])

    values = compute_all_statistics(scores_by_game).tolist()
    intervals: list[ConfidenceInterval] = [None] * len(values)
    run_counts = [len(scores) for scores in scores_by_game]
    if min(run_counts) > 1:  # One run gives no estimate of a game's variance.
        rng = np.random.default_rng(0)  # A fixed seed makes the report deterministic.
        samples = [rng.choice(np.sort(scores), (BOOTSTRAP_SAMPLE_COUNT, len(scores))) for scores in scores_by_game]
        bounds = np.percentile(compute_all_statistics(samples), (2.5, 97.5), axis=1).T
        intervals = [(float(low), float(high)) for low, high in bounds]
    median, interquartile_mean, *atari_5_estimates = zip(values, intervals, strict=True)
    atari_5 = dict(zip(subsets, atari_5_estimates, strict=True))
    return Aggregate(settings, len(run_counts), sum(run_counts), *median, *interquartile_mean, atari_5)


def _compute_statistics(scores_by_game: Sequence[np.ndarray]) -> np.ndarray:
    """Maps one [..., runs] array per game to [2, ...]: the median of per-game means, and the interquartile mean."""
    pooled_scores = np.sort(np.concatenate(scores_by_game, axis=-1))
    run_count = pooled_scores.shape[-1]
    interquartile_scores = pooled_scores[..., run_count // 4 : run_count - run_count // 4]
    median = np.median([scores.mean(axis=-1) for scores in scores_by_game], axis=0)
    return np.array([median, interquartile_scores.mean(axis=-1)])
