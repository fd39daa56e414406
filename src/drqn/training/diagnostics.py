"""Metrics that show whether the network is learning, computed once per summary."""

import math
from collections.abc import Sequence

import numpy as np

from drqn.agents.action_selection import PolicySelector, mask_values
from drqn.agents.base import BaseAgent
from drqn.agents.updaters import ReplayUpdater
from drqn.training.probe import NetworkProbe
from drqn.training.value_warnings import ValueWarnings

DORMANT_THRESHOLD = 0.025  # Tau of Sokar et al. 2023.
MIN_UPDATES_FOR_WARNINGS = 100


class Diagnostics:
    def __init__(self, agent: BaseAgent, interval: int, has_bounded_targets: bool) -> None:
        """`interval` is in steps. `has_bounded_targets` is False if a target can exceed the sum of the rewards."""
        self._agent = agent
        self._probe = NetworkProbe(agent, interval)
        self._warnings = ValueWarnings(agent, has_bounded_targets)
        self._has_action_values = not isinstance(agent.actor.selector, PolicySelector)
        self._initial_update_count: int | None = None  # Known only after a checkpoint has been restored.
        self._measured_steps = 0
        self.metric_names = (
            "gradient_norm",
            *["td_error"] * isinstance(agent.updater, ReplayUpdater),
            "q_spread",
            *["action_gap"] * self._has_action_values,
            "dormant_fraction",
        )

    def after_vector_step(self) -> None:
        if self._initial_update_count is None:
            self._initial_update_count = self._agent.updater.update_count
        self._probe.after_vector_step()
        self._warnings.record_initial_values()

    def after_training(self) -> None:
        """Checks the steps after the last summary, which may be the whole run."""
        if self._count_updates() >= MIN_UPDATES_FOR_WARNINGS and self._agent.steps > self._measured_steps:
            self.compute_metrics()

    def compute_metrics(self) -> dict[str, float]:
        """Also prints any warning. Empty until this process has run an update."""
        if not self._count_updates():
            return {}
        agent, result = self._agent, self._probe.measure()
        self._measured_steps = agent.steps
        allowed_values = mask_values(result.values, result.action_mask)
        state_values = agent.actor.selector.compute_state_values(allowed_values).astype(np.float64)
        td_errors = agent.updater.latest_td_errors
        metrics = {
            "gradient_norm": math.hypot(*(item.gradient_norm.numpy() for item in agent.learner.optimizers.values())),
            "td_error": None if td_errors is None else compute_mean_td_error(np.asarray(td_errors)),
            "q_spread": float(state_values.std()),
            "action_gap": compute_mean_gap(allowed_values, result.action_mask) if self._has_action_values else None,
            "dormant_fraction": compute_dormant_fraction(result.mean_activations),
        }
        if self._count_updates() >= MIN_UPDATES_FOR_WARNINGS:
            observation_effect = self._probe.measure_observation_effect(result)
            self._warnings.check_collapse(result.values, observation_effect, metrics["dormant_fraction"])
            self._warnings.check_bound(float(state_values.mean()))
        return {name: value for name, value in metrics.items() if value is not None}

    def _count_updates(self) -> int:
        return (
            0 if self._initial_update_count is None else self._agent.updater.update_count - self._initial_update_count
        )


def compute_mean_td_error(td_errors: np.ndarray) -> float:
    """Zeros are padding, or sequences without a transition."""
    return float(td_errors.sum() / max(1, np.count_nonzero(td_errors)))


def compute_mean_gap(q_values: np.ndarray, action_mask: np.ndarray | None) -> float | None:
    """The highest masked Q-value minus the second highest, averaged over the states that allow two actions."""
    if action_mask is not None:
        q_values = q_values[action_mask.sum(axis=1) > 1]
    if not len(q_values) or q_values.shape[1] < 2:
        return None
    return float(np.diff(np.sort(q_values)[:, -2:]).mean())


def compute_dormant_fraction(mean_activations: Sequence[np.ndarray]) -> float | None:
    """The fraction of units whose mean activation is at most DORMANT_THRESHOLD times their layer's mean."""
    is_dormant = [means <= DORMANT_THRESHOLD * means.mean() for means in mean_activations]
    return float(np.concatenate(is_dormant).mean()) if is_dormant else None
