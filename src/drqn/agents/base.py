"""The training loop of every agent."""

from collections.abc import Callable, Sequence
from typing import Any

from drqn.agents.network_actors import NetworkActor
from drqn.agents.updaters import Updater
from drqn.envs.base import VectorEnv
from drqn.errors import Diverged
from drqn.replay.buffer import ReplayBuffer
from drqn.schedules import Schedules
from drqn.specs import TimeStep

Callback = Callable[[], bool | None]  # Called after every vector step. True stops training.


class BaseAgent:
    """Independent of the algorithm: the actor selects actions, and the updater trains the network."""

    timestep: TimeStep  # The latest, from which `actor.previous_action` was taken.

    def __init__(self, actor: NetworkActor, replay: ReplayBuffer, updater: Updater, schedules: Schedules) -> None:
        self.actor = actor
        self.replay = replay
        self.updater = updater
        self.schedules = schedules
        self.learner = updater.learner
        self.network = updater.learner.network
        self.steps = 0
        self.previous_steps = 0  # Before the latest vector step.

    @property
    def epsilon(self) -> float:
        return self.schedules.epsilon(self.steps)

    @property
    def measured_reward_scale(self) -> float | None:
        return self.updater.reward_normalizer.scale if self.updater.reward_normalizer else None

    def train(self, envs: VectorEnv, total_steps: int, callbacks: Sequence[Callback] = ()) -> None:
        schedules, timestep = self.schedules, envs.reset()
        while self.steps < total_steps:
            observation, action_mask = envs.spec.get_observation(timestep), envs.spec.get_action_mask(timestep)
            self.actor.previous_reward = timestep.reward
            actions = self.actor.select_actions(observation, timestep.first, self.epsilon, action_mask)
            self.replay.add(timestep._asdict() | self.actor.get_extras() | {"action": actions})
            if normalizer := self.updater.reward_normalizer:
                normalizer.observe(timestep.reward, timestep.first)
            self.timestep, self.previous_steps, self.steps = timestep, self.steps, self.steps + envs.env_count
            self.updater.schedule_updates(schedules.count_updates(self.previous_steps, self.steps), self.replay)
            envs.send(actions)  # First, so that the asynchronous env step overlaps with the optimizer step.
            target_update_count = schedules.count_target_updates(self.previous_steps, self.steps)
            self.updater.run_updates(target_update_count, schedules.get_hyperparameters(self.steps))
            if _run_callbacks(callbacks):
                break
            timestep = envs.recv()
        self.updater.finish_updates()

    def pretrain(self, demonstrations: ReplayBuffer, update_count: int, callbacks: Sequence[Callback] = ()) -> bool:
        """Trains before the first step, with as many updates per target update as later. False if it was stopped."""
        schedules, interval = self.schedules, self.schedules.update_interval
        for index in range(self.updater.scheduled_count, 0 if self.steps else update_count):
            self.updater.schedule_updates(1, demonstrations)
            target_update_count = schedules.count_target_updates(index * interval, (index + 1) * interval)
            self.updater.run_updates(target_update_count, schedules.get_hyperparameters(0))
            if _run_callbacks(callbacks):
                self.updater.finish_updates()
                return False
        return True

    def raise_if_diverged(self) -> None:
        if not self.learner.is_finite():
            raise Diverged

    def get_state(self) -> dict[str, Any]:
        """Returns the state without the replay buffer. Episodes in progress are not saved."""
        return {
            "steps": self.steps,
            "exploration": self.actor.rng.bit_generator.state,
            "measured_reward_scale": self.measured_reward_scale,
            "learner": self.learner.get_state(),
            "updater": self.updater.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.steps = self.previous_steps = state["steps"]
        self.actor.rng.bit_generator.state = state["exploration"]
        self.learner.set_state(state["learner"])
        self.updater.set_state(state["updater"])
        if self.updater.reward_normalizer:
            self.updater.reward_normalizer.scale = state["measured_reward_scale"]


class DQNAgent(BaseAgent):
    """Q-learning with a `FrameStackActor`, on single transitions."""


class DRQNAgent(BaseAgent):
    """Q-learning with a `RecurrentActor`, on sequences."""


def _run_callbacks(callbacks: Sequence[Callback]) -> bool:
    """Runs all of them, and returns whether any requested a stop."""
    stop_requests = [callback() for callback in callbacks]
    return any(stop_requests)
