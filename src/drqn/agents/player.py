"""Plays complete episodes, for play, recording and evaluation. No TensorFlow."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from drqn.agents.actors import Actor, ActorFactory
from drqn.agents.episode_runner import EpisodeRunner
from drqn.envs.base import VectorEnv
from drqn.scores import EpisodeResult

StepCallback = Callable[[Actor], bool]  # Called before the selected actions are sent. True stops play.


def supports_auto_fire(env: VectorEnv) -> bool:
    """True only for Atari games: no Retro console has a button named FIRE."""
    return env.is_emulator and "FIRE" in env.spec.action_names


@dataclasses.dataclass
class Player:
    """Every episode that starts is completed, so that short episodes are not overrepresented."""

    create_actor: ActorFactory
    epsilon: float
    on_episode: Callable[[EpisodeResult], None] = lambda episode: None
    auto_fire: bool = True  # Replace the action after a lost life with FIRE, where `supports_auto_fire`.
    state_reset_interval: int = 0  # Steps after which the actor's state is reset, as at an episode's start.

    def play(
        self, runners: Sequence[EpisodeRunner], episode_count: int, rng: np.random.Generator, on_step: StepCallback
    ) -> list[EpisodeResult]:
        """There are at most `episode_count` runners. With one runner, `on_step` runs in the caller's thread.

        Emulators form two groups in two threads, so that one group emulates while the other runs the network.
        """
        if len(runners) == 1 or not runners[0].env.is_emulator:
            return self._play_group(runners, range(episode_count), rng, on_step)
        is_cancelled = threading.Event()
        first_rng, second_rng = rng.spawn(2)
        with ThreadPoolExecutor(1, "play") as executor:
            try:
                second_group = executor.submit(
                    self._play_group,
                    runners[1::2],
                    range(1, episode_count, 2),
                    second_rng,
                    lambda actor: is_cancelled.is_set() or on_step(actor),
                )
                if runners[0].env.thread_budget.is_serial:
                    second_group.result()
                episodes = self._play_group(runners[::2], range(0, episode_count, 2), first_rng, on_step)
                return episodes + second_group.result()
            finally:
                is_cancelled.set()

    def _play_group(
        self, runners: Sequence[EpisodeRunner], episode_indices: range, rng: np.random.Generator, on_step: StepCallback
    ) -> list[EpisodeResult]:
        actor = self.create_actor(len(runners), rng)
        episodes: list[EpisodeResult] = []
        unstarted_indices = iter(episode_indices[len(runners) :])
        while runners:
            actions = self._select_actions(runners, actor)
            if on_step(actor):
                break
            active_indices = []
            for index, episode in enumerate(_step_runners(runners, actions)):
                if episode:
                    episodes.append(episode)
                    self.on_episode(episode)
                    if (episode_index := next(unstarted_indices, None)) is None:
                        continue
                    runners[index].env.select_episode(episode_index)
                active_indices.append(index)
            if len(active_indices) < len(runners):
                runners = [runners[index] for index in active_indices]
                actor.keep_envs(np.array(active_indices, int))
        return episodes

    def _select_actions(self, runners: Sequence[EpisodeRunner], actor: Actor) -> np.ndarray:
        def concatenate(field: str) -> np.ndarray:
            return np.concatenate([getattr(runner.timestep, field) for runner in runners])

        observation = {name: concatenate(name) for name in actor.spec.observation_specs}
        action_mask = concatenate("action_mask") if actor.spec.has_action_mask else None
        first = concatenate("first")
        if self.state_reset_interval:
            first = np.array([runner.episode_step % self.state_reset_interval == 0 for runner in runners])
        actor.previous_reward = concatenate("reward")
        actions = actor.select_actions(observation, first, self.epsilon, action_mask)
        # Games such as Breakout wait for FIRE. In place, since this array is also the actor's previous action.
        if self.auto_fire and supports_auto_fire(runners[0].env):
            actions[concatenate("life_lost")] = runners[0].env.spec.action_names.index("FIRE")
        return actions


def _step_runners(runners: Sequence[EpisodeRunner], actions: np.ndarray) -> list[EpisodeResult | None]:
    """Under a thread limit, each of the two groups emulates on half the cores."""
    budget = runners[0].env.thread_budget
    concurrency, results = max(1, budget.core_count // 2) if budget.is_strict else len(runners), []
    for start in range(0, len(runners), concurrency):
        concurrent_runners = runners[start : start + concurrency]
        for runner, action in zip(concurrent_runners, actions[start:, None], strict=False):
            runner.send(action)
        results += [runner.recv() for runner in concurrent_runners]
    return results
