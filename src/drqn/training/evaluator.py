"""Evaluates a run periodically, with separate environments and random numbers."""

import contextlib
import dataclasses
import functools
import math
import re
import statistics
from collections import Counter
from collections.abc import Callable

import numpy as np

from drqn.agents.action_selection import mask_values
from drqn.agents.base import BaseAgent
from drqn.agents.episode_runner import EpisodeRunner
from drqn.agents.player import Player
from drqn.envs.base import VectorEnv
from drqn.envs.descriptions import format_spec
from drqn.envs.factory import open_single_envs
from drqn.errors import BadInput, EnvCrashed
from drqn.loggers.base import Metrics
from drqn.runtime.seeding import Purpose, create_rng
from drqn.schedules import count_elapsed_intervals
from drqn.scores import compute_info_means, compute_state_means
from drqn.specs import TimeStep

HELD_OUT_ENV_COUNT, HELD_OUT_STEP_COUNT = 4, 125
# From a kernel's storage key to the name under which it is logged. Those names are public.
KERNEL_TAGS = {
    r"encoder/(custom/)?\d+": "own",
    r"encoder/conv\d+/kernel": "conv",
    r"encoder/dense\d+/kernel": "dense",
    r"core/lstm\d+/kernel": "lstm_input",
    r"core/lstm\d+/recurrent_kernel": "lstm_recurrent",
    r"core/.*/(\d+|kernel|recurrent_kernel)": "core",
    r"(hidden/dense\d+|head)/(kernel|\d+)": "head",
}


@dataclasses.dataclass
class Evaluator:
    agent: BaseAgent
    player: Player
    training_envs: VectorEnv
    create_envs: Callable[[int, np.random.Generator], VectorEnv]
    interval: int
    episode_count: int
    seed: int
    write_metrics: Callable[[Metrics], None]
    on_score: Callable[[float], None]
    is_interrupted: Callable[[], bool]
    # The update count and the kernels shortly before an evaluation.
    _snapshot: tuple[int, dict[str, np.ndarray]] | None = dataclasses.field(default=None, init=False)

    def after_vector_step(self) -> None:
        agent, env_count = self.agent, self.agent.replay.env_count
        if count_elapsed_intervals(agent.previous_steps, agent.steps, self.interval):
            self._evaluate()
        # At least one more update runs by `next_update_steps`.
        next_update_steps = agent.steps + env_count * math.ceil(agent.schedules.update_interval / env_count)
        if not self._snapshot and count_elapsed_intervals(agent.steps, next_update_steps, self.interval):
            self._snapshot = agent.updater.update_count, self._read_kernels()

    def _evaluate(self) -> None:
        rng = create_rng(self.seed, Purpose.EVALUATION, self.agent.steps)
        with contextlib.ExitStack() as stack:
            envs = self._open_envs(rng.spawn(min(self.episode_count, 2 * self.agent.replay.env_count)), stack)
            runners = list(map(EpisodeRunner, envs))
            episodes = self.player.play(runners, self.episode_count, rng, lambda actor: self.is_interrupted())
        if len(episodes) < self.episode_count:
            return
        score = statistics.fmean(episode.score for episode in episodes)
        metrics = {"eval/score": score, "eval/held_out_q": self._compute_held_out_value()}
        info_means = compute_info_means([episode.info for episode in episodes])
        metrics |= {f"eval/info/{key}": mean for key, mean in info_means.items()}
        metrics |= {f"eval/state/{state}": mean for state, mean in compute_state_means(episodes).items()}
        self.write_metrics(metrics | self._compute_kernel_metrics())
        self.on_score(score)

    def _open_envs(self, rngs: list[np.random.Generator], stack: contextlib.ExitStack) -> list[VectorEnv]:
        try:
            envs = open_single_envs(functools.partial(self.create_envs, 1), rngs, stack, self.training_envs)
        except BadInput as error:  # The run has started, so this is a failure of the run.
            raise EnvCrashed(f"Evaluation failed. {error}") from error.__cause__
        if envs[0].spec != self.training_envs.spec:
            raise EnvCrashed(f"The evaluation environment has other spaces than training: {format_spec(envs[0].spec)}.")
        return envs

    def _compute_held_out_value(self) -> float:
        env_count = len(self._held_out_trajectory[0][1])
        actor, state_values = self.player.create_actor(env_count, np.random.default_rng(0)), []
        for timestep, actions in self._held_out_trajectory:
            actor.previous_reward = timestep.reward
            actor.observe(actor.spec.get_observation(timestep), timestep.first)
            values = mask_values(actor.compute_values(), actor.spec.get_action_mask(timestep))
            state_values.append(actor.selector.compute_state_values(values))
            actor.previous_action = actions
        return float(np.mean(state_values))

    @functools.cached_property
    def _held_out_trajectory(self) -> list[tuple[TimeStep, np.ndarray]]:
        """A random policy's trajectory. It depends only on `seed`, so it is the same after a resume."""
        rng, trajectory = create_rng(self.seed, Purpose.HELD_OUT), []
        with contextlib.ExitStack() as stack:
            try:
                envs = stack.enter_context(self.create_envs(HELD_OUT_ENV_COUNT, rng))
            except BadInput:  # The simulator allows fewer instances.
                (envs,) = self._open_envs([rng], stack)
            timestep = envs.reset()
            for _ in range(HELD_OUT_STEP_COUNT):
                actions = envs.spec.sample_actions(envs.env_count, rng, envs.spec.get_action_mask(timestep))
                trajectory.append((timestep, actions))
                envs.send(actions)
                timestep = envs.recv()
        return trajectory

    def _compute_kernel_metrics(self) -> dict[str, float]:
        """The root mean square of each kernel, and of its change in one recent update."""
        kernels = self._read_kernels()
        metrics = {f"weights/{tag}": _compute_rms(kernel) for tag, kernel in kernels.items()}
        if self._snapshot and (update_count := self.agent.updater.update_count - self._snapshot[0]):
            for tag, previous_kernel in self._snapshot[1].items():
                metrics[f"updates/{tag}"] = _compute_rms(kernels[tag] - previous_kernel) / update_count
        self._snapshot = None
        return metrics

    def _read_kernels(self) -> dict[str, np.ndarray]:
        kernels, counts_by_tag = {}, Counter[str]()
        for key, weight in self.agent.network.get_named_weights().items():
            for pattern, name in KERNEL_TAGS.items():
                match = re.fullmatch(rf"(?:(?P<critic>critic\d+)/)?{pattern}", key)
                if match and weight.trainable and weight.ndim > 1:
                    tag = f"{match['critic']}_{name}" if match["critic"] else name
                    counts_by_tag[tag] += 1
                    kernels[f"{tag}{counts_by_tag[tag]}"] = weight.numpy()
        return kernels


def _compute_rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array))))
