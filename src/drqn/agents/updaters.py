"""Updaters decide when and in which thread a learner runs. They are the training loop's only view of learning."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from drqn.agents.learner import Learner
from drqn.agents.on_policy import OnPolicyLearner
from drqn.agents.replay_learner import GradientResult, ReplayLearner
from drqn.agents.reward_normalizer import RewardNormalizer
from drqn.networks.preprocessing import Tensors
from drqn.replay.buffer import ReplayBuffer
from drqn.replay.rollout import get_latest_rollout
from drqn.replay.samplers import Sample, Sampler
from drqn.runtime.seeding import draw_seed
from drqn.schedules import Hyperparameters
from drqn.specs import Arrays

MAX_FUSED_UPDATES = 32


class Updater(ABC):
    learner: Learner
    update_count = 0
    latest_q_values: tf.Tensor | None = None
    latest_td_errors: tf.Tensor | None = None  # Absolute, [batch]. A fused call pads them with zeros.
    reward_normalizer: RewardNormalizer | None = None

    @property
    def scheduled_count(self) -> int:
        """Updates that are complete, running or pending."""
        return self.update_count

    @abstractmethod
    def schedule_updates(self, count: int, source: ReplayBuffer) -> None:
        """Called before the environments step. `source` has the data on which input statistics are measured."""

    @abstractmethod
    def run_updates(self, target_update_count: int, hyperparameters: Hyperparameters) -> None:
        """Runs or starts the scheduled updates, followed by the target updates."""

    def finish_updates(self) -> None:  # noqa: B027 - only an asynchronous updater overrides it.
        """Waits for and applies the updates that `run_updates` started."""

    def close(self) -> None:  # noqa: B027
        """Stops any threads."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None: ...

    def _scale_rewards(self, batch: Arrays) -> Arrays:
        return self.reward_normalizer.scale_rewards(batch) if self.reward_normalizer else batch


class ReplayUpdater(Updater):
    learner: ReplayLearner

    def __init__(self, learner: ReplayLearner, sampler: Sampler, batch_size: int, rng: np.random.Generator) -> None:
        """`rng` is the sampler's generator, which the sampler checkpoints."""
        self.learner = learner
        self.sampler = sampler
        self._batch_size = batch_size
        self._rng = rng
        self._pending_count = 0
        self.target_update_count = 0
        self._pending_target_updates = 0

    @property
    def scheduled_count(self) -> int:
        return self.update_count + self._pending_count

    def schedule_updates(self, count: int, source: ReplayBuffer) -> None:
        if count and not self.scheduled_count:
            self.learner.measure_input_statistics(source)
        self._pending_count += count

    def get_state(self) -> dict[str, Any]:
        """A running update is saved as pending: applying it early would change the run."""
        pending_count = self.scheduled_count - self.update_count
        return {
            "updates": self.update_count,
            "owed_updates": pending_count,
            "syncs": self.target_update_count,
            "owed_syncs": self._pending_target_updates,
            "sampler": self.sampler.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.update_count, self._pending_count = state["updates"], state["owed_updates"]
        # Format version 1 omits them for DDPG on vectors.
        self.target_update_count, self._pending_target_updates = state.get("syncs", 0), state.get("owed_syncs", 0)
        self.sampler.set_state(state["sampler"])

    def _run_target_updates(self) -> None:
        while self._pending_target_updates:
            self.learner.update_target_network()
            self._pending_target_updates -= 1
            self.target_update_count += 1


class _RunningUpdate(NamedTuple):
    sample: Sample
    hyperparameters: tf.Tensor
    result: Future[GradientResult]


class AsyncReplayUpdater(ReplayUpdater):
    """Computes one update's gradients in a thread while the loop acts, emulates and samples.

    The weights change only in the loop's thread, when the next update starts. So timing never affects the result:
    each update sees all earlier ones, and the actor's weights lag by exactly one.
    """

    def __init__(self, learner: ReplayLearner, sampler: Sampler, batch_size: int, rng: np.random.Generator) -> None:
        super().__init__(learner, sampler, batch_size, rng)
        self._executor = ThreadPoolExecutor(1, "update")
        self._running: _RunningUpdate | None = None
        self._prefetched: tuple[Sample, Tensors] | None = None

    @property
    def scheduled_count(self) -> int:
        return super().scheduled_count + bool(self._running)

    def schedule_updates(self, count: int, source: ReplayBuffer) -> None:
        super().schedule_updates(count, source)
        self._prefetch_batch()

    def run_updates(self, target_update_count: int, hyperparameters: Hyperparameters) -> None:
        """The last update, and the target updates after it, complete in a later call."""
        while self._prefetched:
            (sample, batch), self._prefetched = self._prefetched, None
            if self._running:
                self.finish_updates()
            tensor = tf.constant(hyperparameters.to_array())
            result = self._executor.submit(self.learner.compute_gradients, batch, tensor)
            self._running = _RunningUpdate(sample, tensor, result)
            if self.learner.device.is_serial:
                result.result()
            self._pending_count -= 1
            self._prefetch_batch()
        self._pending_target_updates += target_update_count
        if not self._running:
            self.finish_updates()

    def finish_updates(self) -> None:
        if self._running:
            result = self._running.result.result()
            self.learner.apply_gradients(result, self._running.hyperparameters)
            self.sampler.update_priorities(self._running.sample, result.td_errors)
            self._running = None
            self.latest_q_values, self.latest_td_errors = result.q_values, result.td_errors
            self.update_count += 1
        self._run_target_updates()

    def close(self) -> None:
        self._executor.shutdown()

    def _prefetch_batch(self) -> None:
        """Samples the next pending update's batch, then waits for the running update's gradients."""
        if self._pending_count and self.sampler.is_ready():
            sample = self.sampler.sample(self._batch_size)
            noise_seeds = np.array([draw_seed(self._rng), draw_seed(self._rng)], np.int32)
            batch = self._scale_rewards(sample.batch) | {"noise_seeds": noise_seeds}
            self._prefetched = sample, self.learner.to_device(batch)
            if self._running:
                self._running.result.result()


class FusedReplayUpdater(ReplayUpdater):
    """Runs a vector step's updates in one blocking call, for networks whose cost is mostly TensorFlow's overhead."""

    def __init__(
        self, learner: ReplayLearner, sampler: Sampler, batch_size: int, rng: np.random.Generator, max_count: int = 1
    ) -> None:
        """`max_count` is the largest number of updates that one vector step schedules."""
        super().__init__(learner, sampler, batch_size, rng)
        self._max_count = min(max_count, MAX_FUSED_UPDATES)

    def run_updates(self, target_update_count: int, hyperparameters: Hyperparameters) -> None:
        while self._pending_count and self.sampler.is_ready():
            count = min(self._pending_count, self._max_count)
            sample = self.sampler.sample(count * self._batch_size)
            scalars = {"count": np.array(count, np.int32), "noise_seed": np.array(draw_seed(self._rng), np.int32)}
            batches = self.learner.to_device(self._pad_batch(self._scale_rewards(sample.batch)) | scalars)
            run_fused_updates = self.learner.get_fused_updates(self._batch_size)
            td_errors, self.latest_q_values = run_fused_updates(batches, tf.constant(hyperparameters.to_array()))
            self.latest_td_errors = td_errors
            self.sampler.update_priorities(sample, td_errors)
            self._pending_count -= count
            self.update_count += count
        self._pending_target_updates += target_update_count
        self._run_target_updates()

    def _pad_batch(self, batch: Arrays) -> Arrays:
        """Repeats the last sequence up to the compiled shape."""
        if len(batch["weight"]) == (size := self._max_count * self._batch_size):
            return batch
        return {name: column.take(range(size), min(1, column.ndim - 1), mode="clip") for name, column in batch.items()}


class RolloutUpdater(Updater):
    """The loop waits for each update, since the next rollout must come from the updated policy."""

    learner: OnPolicyLearner

    def __init__(self, learner: OnPolicyLearner, rollout_length: int, rng: np.random.Generator) -> None:
        self.learner = learner
        self._rollout_length = rollout_length
        self._rng = rng
        self._source: ReplayBuffer | None = None  # Set while an update is due.

    def schedule_updates(self, count: int, source: ReplayBuffer) -> None:
        self._source = source if count else None

    def run_updates(self, target_update_count: int, hyperparameters: Hyperparameters) -> None:
        if self._source is None:
            return
        network = self.learner.network
        rollout = get_latest_rollout(self._source, network.spec, self._rollout_length, network.stack_size)
        self.learner.learn(self._scale_rewards(rollout), hyperparameters, self._rng)
        # Only after the update, which must normalize the inputs as the behavior policy did.
        self.learner.measure_input_statistics(self._source)
        if "vector" in rollout:  # One rollout is too short to show the range of the vectors.
            for preprocessor in network.list_preprocessors():
                preprocessor.extend_vector_bounds(rollout["vector"])
        self.update_count += 1

    def get_state(self) -> dict[str, Any]:
        return {"updates": self.update_count, "rng": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self.update_count, self._rng.bit_generator.state = state["updates"], state["rng"]
