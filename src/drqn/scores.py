"""Episode scores: accumulation, summary statistics, human normalization and published results."""

import csv
import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from importlib import resources
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from drqn.specs import TimeStep

RECENT_EPISODE_COUNT = 20
STANDARD_EPISODE_FRAMES = 108_000  # The frame cap under which the published reference scores were measured.
# By subset, then by ROM id. From Aitchison, Sweetser and Hutter, "Atari-5: Distilling the Arcade Learning Environment
# down to Five Games" (ICML 2023).
ATARI_5_WEIGHTS = {
    "test": {
        "battle_zone": 0.3820,
        "double_dunk": 0.0679,
        "name_this_game": 0.3108,
        "phoenix": 0.1241,
        "qbert": 0.0805,
    },
    "validation": {
        "assault": 0.2234,
        "bank_heist": 0.1072,
        "ms_pacman": 0.2943,
        "video_pinball": 0.0959,
        "yars_revenge": 0.2239,
    },
}


class EpisodeResult(NamedTuple):
    score: float
    length: int
    truncated: bool
    info: Mapping[str, float] = MappingProxyType({})  # The numeric values of its last step's `info`.
    state: str | None = None  # The Retro state from which it started.


class EpisodeTracker:
    """Accumulates the unclipped score and the length of the current episode in `count` envs."""

    def __init__(self, count: int) -> None:
        self._scores = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)

    def observe(self, step: TimeStep) -> list[EpisodeResult]:
        """Accumulates `step`, and returns the results of the episodes that it ends."""
        # Reset on `first`, because the episodes of a lost remote worker end without `last`.
        self._scores[step.first] = self._lengths[step.first] = 0
        self._scores += step.score
        self._lengths += ~step.first
        return [
            EpisodeResult(
                float(self._scores[index]),
                int(self._lengths[index]),
                bool(step.truncated[index]),
                step.info[index] if step.info else {},
                step.initial_state[index] if step.initial_state else None,
            )
            for index in np.flatnonzero(step.last)
        ]


def compute_info_means(infos: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each key, over the episodes that have it."""
    keys = dict.fromkeys(key for info in infos for key in info)
    return {key: statistics.fmean(info[key] for info in infos if key in info) for key in keys}


def compute_state_means(episodes: Sequence[EpisodeResult]) -> dict[str, float]:
    """The mean score of each Retro state, in alphabetical order. Empty for other environments."""
    states = sorted({episode.state for episode in episodes if episode.state})
    return {
        state: statistics.fmean(episode.score for episode in episodes if episode.state == state) for state in states
    }


def compute_mean_score(scores: Sequence[float]) -> float | None:
    return statistics.fmean(scores) if scores else None


def compute_confidence_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Returns the 95% Student's t confidence interval of the mean, or None for fewer than two scores."""
    if len(scores) < 2:
        return None
    from scipy.special import stdtrit

    half_width = float(stdtrit(len(scores) - 1, 0.975)) * statistics.stdev(scores) / len(scores) ** 0.5
    return statistics.fmean(scores) - half_width, statistics.fmean(scores) + half_width


def reaches_target(recent_scores: Sequence[float], target: float | None) -> bool:
    """Whether there are RECENT_EPISODE_COUNT scores, and their mean is at least `target`."""
    if target is None or len(recent_scores) != RECENT_EPISODE_COUNT:
        return False
    return statistics.fmean(recent_scores) >= target


def matches_standard_cap(length: float, truncated: bool, frame_skip: int) -> bool:
    """Whether an episode of `length` steps would have ended at the same step under the standard cap."""
    max_length = STANDARD_EPISODE_FRAMES / frame_skip
    return length <= math.ceil(max_length) and (not truncated or length >= math.floor(max_length))


def normalize_score(game: str, score: float) -> float | None:
    """Maps the random policy's score to 0 and the human score to 1. Returns None if `game` has no reference scores."""
    if game not in load_reference_scores():
        return None
    random_score, human_score = load_reference_scores()[game]
    return (score - random_score) / (human_score - random_score)


def compute_atari_5(subset: str, normalized_scores: Mapping[str, np.ndarray] | Mapping[str, float]) -> np.ndarray:
    """Estimates the median human-normalized score of all 57 games, elementwise, from the five games of `subset`.

    `normalized_scores` is keyed by ROM id. In it and in the result, 1 is human. The weights apply to percentages.
    """
    log_score = sum(
        weight * np.log1p(100 * np.maximum(0, normalized_scores[game]))
        for game, weight in ATARI_5_WEIGHTS[subset].items()
    )
    return np.expm1(log_score) / 100


@functools.cache
def load_published_scores() -> dict[str, dict[str, float]]:
    """Returns the scores of Dopamine's published runs, with sticky actions, by ROM id and then by agent and steps."""
    return _read_score_table("published_scores.csv")


@functools.cache
def load_reference_scores() -> dict[str, tuple[float, float]]:
    """Returns the (random, human) scores of the Atari-57 games by ROM id, as DeepMind publishes them in DQN Zoo."""
    return {game: (row["random"], row["human"]) for game, row in _read_score_table("atari_scores.csv").items()}


def _read_score_table(file_name: str) -> dict[str, dict[str, float]]:
    header, *rows = csv.reader(resources.files(__package__).joinpath(file_name).read_text("utf-8").splitlines())
    return {game: dict(zip(header[1:], map(float, scores), strict=True)) for game, *scores in rows}
