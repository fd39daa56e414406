"""Accumulates training statistics, and logs episodes, progress and periodic summaries."""

import math
import time
from collections import deque
from typing import Any

import numpy as np

from drqn.agents.base import BaseAgent
from drqn.loggers.base import FeatureMaps, Histogram, Logger, Metrics
from drqn.schedules import count_elapsed_intervals
from drqn.scores import RECENT_EPISODE_COUNT, EpisodeTracker, compute_info_means, compute_mean_score
from drqn.training.diagnostics import Diagnostics

ACTION_BINS_PER_UNIT = 10  # Continuous actions, from -1 to 1, are counted in tenths.
MAX_Q_HISTOGRAMS = 64  # Each takes milliseconds to write, so larger action spaces get one pooled histogram.


class Summaries:
    _scores: list[float]  # Of the episodes since the last summary.
    _lengths: list[int]  # Likewise.
    _infos: list[dict[str, float]]  # Likewise, if they have any.

    def __init__(self, agent: BaseAgent, diagnostics: Diagnostics, logger: Logger, interval: int) -> None:
        self.recent_scores: deque[float] = deque(maxlen=RECENT_EPISODE_COUNT)
        self.has_seen_reward = False
        self._agent = agent
        self._diagnostics = diagnostics
        self._logger = logger
        self._interval = interval
        self._spec = spec = agent.network.spec
        self._action_bins = (
            np.linspace(-1, 1, 2 * ACTION_BINS_PER_UNIT + 1) if spec.is_continuous else np.arange(spec.action_count)
        )
        self._tracker = EpisodeTracker(agent.replay.env_count)
        self._start_time = time.monotonic()
        self._interval_start: tuple[float, int] | None = None  # The time and the step count, within this process.
        self._reset_accumulators()

    def get_elapsed_seconds(self) -> float:
        """Returns the training time, over all the run's resumes."""
        return round(time.monotonic() - self._start_time, 2)

    def after_vector_step(self) -> None:
        agent, timestep, actions = self._agent, self._agent.timestep, self._agent.actor.previous_action
        self._interval_start = self._interval_start or (time.perf_counter(), agent.steps)
        self._diagnostics.after_vector_step()
        self._score_sum += float(timestep.score.sum())
        if self._spec.is_continuous:
            actions = np.rint((actions.ravel().clip(-1, 1) + 1) * ACTION_BINS_PER_UNIT).astype(int)
        self._action_counts += np.bincount(actions, minlength=len(self._action_counts))
        self.has_seen_reward = self.has_seen_reward or bool(timestep.reward.any())
        for episode in self._tracker.observe(timestep):
            self._scores.append(episode.score)
            self._lengths.append(episode.length)
            self.recent_scores.append(episode.score)
            metrics = {"episode/score": episode.score, "episode/length": episode.length}
            if episode.info:
                self._infos.append(dict(episode.info))
                metrics |= {f"episode/info/{key}": value for key, value in episode.info.items()}
            state = {"episode/state": episode.state} if episode.state else {}
            self.write({**metrics, "episode/truncated": episode.truncated, **state})
        if count_elapsed_intervals(agent.previous_steps, agent.steps, self._interval):
            agent.raise_if_diverged()
            summary: dict[str, Any] = {**self._measure_throughput(), **self._diagnostics.compute_metrics()}
            # A custom component's metric takes precedence over a diagnostic of the same name.
            summary |= {**self._compute_episode_metrics(), **self._compute_agent_metrics()}
            self._reset_accumulators()
            self.write(summary)

    def write_progress(self) -> None:
        metrics = {"progress/updates": self._agent.updater.update_count, "progress/epsilon": self._agent.epsilon}
        if (score := compute_mean_score(self.recent_scores)) is not None:
            metrics["progress/score"] = score
        self._logger.write(self._agent.steps, metrics)

    def write(self, metrics: Metrics) -> None:
        """Logs `metrics` at the current step, with the elapsed time."""
        self._logger.write(self._agent.steps, {"seconds": self.get_elapsed_seconds(), **metrics})

    def get_state(self) -> dict[str, Any]:
        return {
            "seconds": self.get_elapsed_seconds(),
            "recent": list(self.recent_scores),
            "any_reward": self.has_seen_reward,
            "scores": self._scores,
            "lengths": self._lengths,
            "infos": [list(info.items()) for info in self._infos],  # As pairs, since some keys are reserved.
            "points": self._score_sum,
            "action_counts": self._action_counts.tolist(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._start_time = time.monotonic() - state["seconds"]
        self.recent_scores.extend(state["recent"])
        self.has_seen_reward = state["any_reward"]
        self._scores, self._score_sum = state["scores"], state["points"]
        self._infos = list(map(dict, state.get("infos", [])))  # Format version 1 has none.
        self._lengths = state.get("lengths", [])  # Likewise.
        self._action_counts = np.array(state["action_counts"])

    def _reset_accumulators(self) -> None:
        self._scores, self._lengths, self._infos = [], [], []
        self._score_sum = 0.0
        self._action_counts = np.zeros(len(self._action_bins), np.int64)

    def _measure_throughput(self) -> dict[str, float]:
        assert self._interval_start
        (start_time, start_steps), now, steps = self._interval_start, time.perf_counter(), self._agent.steps
        self._interval_start = now, steps
        return {"steps_per_second": (steps - start_steps) / (now - start_time)} if steps > start_steps else {}

    def _compute_episode_metrics(self) -> Metrics:
        scores, step_count = np.array(self._scores), self._action_counts.sum() / math.prod(self._spec.action_spec.shape)
        metrics: dict[str, Any] = {
            "average_reward": self._score_sum / step_count,
            "ep_num_game": len(scores),
            "ep_actions": Histogram(np.repeat(self._action_bins, self._action_counts)),
        }
        if len(scores):
            metrics |= {"ep_mean_reward": scores.mean(), "ep_min_reward": scores.min(), "ep_max_reward": scores.max()}
            metrics["ep_rewards"] = Histogram(scores)
        if self._lengths:
            metrics["ep_mean_length"] = np.mean(self._lengths)
        return metrics | {f"info/{key}": mean for key, mean in compute_info_means(self._infos).items()}

    def _compute_agent_metrics(self) -> Metrics:
        agent = self._agent
        metrics: dict[str, Any] = {"epsilon": agent.epsilon, **agent.learner.pop_metrics()}
        hyperparameters = agent.schedules.get_hyperparameters(agent.steps)
        metrics["learning_rate"] = hyperparameters.learning_rate
        metrics |= {f"schedule/{name}": getattr(hyperparameters, name) for name in agent.schedules.list_varying_names()}
        if agent.updater.latest_q_values is not None:
            q_values = np.asarray(agent.updater.latest_q_values)
            if q_values.shape[-1] > MAX_Q_HISTOGRAMS:
                metrics["q/all"] = Histogram(q_values)
            else:
                metrics |= {f"q/{action}": Histogram(q_values[..., action]) for action in range(q_values.shape[-1])}
        if self._spec.has_frames:
            feature_maps = agent.network.compute_feature_maps(agent.actor.stacked_observation["frame"][0])
            metrics |= {f"conv{number}_out": FeatureMaps(maps) for number, maps in enumerate(feature_maps, start=1)}
        return metrics
