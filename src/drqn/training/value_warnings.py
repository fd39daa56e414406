"""Warns when a network's values have collapsed to a constant, or exceed any possible return."""

import numpy as np

from drqn.agents.action_selection import PolicySelector
from drqn.agents.base import BaseAgent
from drqn.agents.replay_learner import ReplayLearner
from drqn.runtime.console import print_message

# Relative to the values' magnitude, and about the rounding error of float32: early values differ by little more.
COLLAPSE_TOLERANCE = 1e-6
BOUND_FACTOR = 2  # Runs that learn can overestimate for a while.


class ValueWarnings:
    """Each warning is printed at most once."""

    def __init__(self, agent: BaseAgent, has_bounded_targets: bool) -> None:
        self._agent = agent
        self._checks_collapse = True
        self._checks_bound = has_bounded_targets and agent.schedules.discount.maximum < 1
        self._initial_magnitude: float | None = None
        self._max_reward = 0.0  # Absolute, scaled and clipped. The values outlast the rewards in the replay buffer.

    def record_initial_values(self) -> None:
        """Values from the initialization, a warm start or demonstrations may exceed the bound without diverging."""
        if self._initial_magnitude is None and (q_values := self._agent.updater.latest_q_values) is not None:
            self._initial_magnitude = float(np.abs(q_values).max())

    def check_collapse(
        self, values: np.ndarray, observation_effect: float | None, dormant_fraction: float | None
    ) -> None:
        if not self._checks_collapse or observation_effect is None:
            return
        if observation_effect > COLLAPSE_TOLERANCE * np.abs(values).max() or not self._can_returns_differ():
            return
        self._checks_collapse = False
        subject = "policy and the values" if isinstance(self._agent.actor.selector, PolicySelector) else "Q-values"
        evidence = f", and {dormant_fraction:.0%} of the units are dormant" if dormant_fraction else ""
        self._print_warning(
            f"the {subject} no longer depend on the observation{evidence}. The network has collapsed, most likely "
            f"because the learning rate of {self._get_learning_rate():g} is too high. "
            "Start a new run with a lower --learning_rate."
        )

    def check_bound(self, mean_state_value: float) -> None:
        agent, learner = self._agent, self._agent.learner
        if not (self._checks_bound and isinstance(learner, ReplayLearner) and self._initial_magnitude is not None):
            return
        max_reward = float(np.abs(agent.replay.get_column("reward")).max()) * (agent.measured_reward_scale or 1)
        self._max_reward = max(self._max_reward, abs(float(learner.reward_transform(max_reward))))
        # Before the first reward its scale is unknown.
        bound = (self._max_reward or 1) / (1 - agent.schedules.discount.maximum)
        if abs(mean_state_value) <= BOUND_FACTOR * max(bound, self._initial_magnitude, 1):
            return
        self._checks_bound = False
        target_fix = "raise --update_freq" if learner.target_network else "use --target_network=True"
        self._print_warning(
            f"the Q-values exceed what the rewards allow: they average {mean_state_value:.3g}, but no discounted "
            f"return is beyond ±{bound:.3g}. They are diverging, most likely because the learning rate of "
            f"{self._get_learning_rate():g} is too high or the targets change too quickly. "
            f"Lower --learning_rate, or {target_fix}."
        )

    def _can_returns_differ(self) -> bool:
        """With one reward for every transition, a constant value is correct, unless episodes end with a nonzero one."""
        replay = self._agent.replay
        is_transition = ~replay.get_column("first")
        rewards, discounts = (replay.get_column(name)[is_transition] for name in ("reward", "discount"))
        return bool(rewards.any() and (np.ptp(rewards) or np.ptp(discounts)))

    def _get_learning_rate(self) -> float:
        return self._agent.schedules.learning_rate(self._agent.steps)

    def _print_warning(self, text: str) -> None:
        print_message(f"Warning at step {self._agent.steps:,}: {text}")
