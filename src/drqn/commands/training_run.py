"""Connects an agent to its callbacks and loggers, trains it, and saves it however training ends."""

import contextlib
import dataclasses
import functools
import json
import time
from pathlib import Path

import tensorflow as tf
from threadpoolctl import threadpool_limits

from drqn.agents.base import BaseAgent, Callback
from drqn.agents.player import Player
from drqn.commands.builder import Builder
from drqn.commands.code_settings import format_code_flags
from drqn.commands.describe import describe_defaults, describe_duration, describe_env
from drqn.commands.displays import Displays
from drqn.commands.env_options import create_eval_env_options, round_up_episode_count
from drqn.commands.results import TrainResult
from drqn.commands.run_description import escape_text, get_applied_settings, get_versions
from drqn.commands.user_callbacks import UserCallbacks
from drqn.config.settings import EVAL_ENV_SETTINGS
from drqn.envs.base import VectorEnv
from drqn.envs.factory import create_envs
from drqn.errors import Diverged, EnvCrashed, Interrupted, RunFailed
from drqn.loggers.base import EVALUATION_KEY, SUMMARY_KEY, Logger, MultiLogger
from drqn.loggers.callbacks import CallbackLogger, ScalarLogger, get_evaluation_columns
from drqn.loggers.console import ConsoleLogger
from drqn.loggers.csv_logger import create_csv_loggers, get_summary_columns
from drqn.loggers.tensorboard import TensorBoardLogger
from drqn.loggers.tracker import TrackerLogger
from drqn.replay.buffer import ReplayBuffer
from drqn.runtime.console import Progress, format_flag, print_message, print_table
from drqn.runtime.signals import StopRequest
from drqn.scores import compute_mean_score, reaches_target
from drqn.storage import files, logs, provenance, run_directories
from drqn.storage.checkpoint import Checkpoint, read_saved_steps
from drqn.training.checkpointer import Checkpointer
from drqn.training.demonstration_states import DemonstrationStateRefresher
from drqn.training.diagnostics import Diagnostics
from drqn.training.evaluator import Evaluator
from drqn.training.model_writer import ModelWriter
from drqn.training.summaries import Summaries


@dataclasses.dataclass
class TrainingRun:
    builder: Builder
    agent: BaseAgent
    envs: VectorEnv
    displays: Displays
    demonstrations: ReplayBuffer | None
    replay_description: str
    directory: Path
    tensorboard_directory: Path
    start_time: float  # Of the job, on the monotonic clock.
    command: str
    user_callbacks: UserCallbacks

    def __post_init__(self) -> None:
        self._config = config = self.builder.config
        self._stop_request = StopRequest()
        self._tensorboard = TensorBoardLogger(self.tensorboard_directory)
        has_bounded_targets = config.intrinsic_reward == "none" and not config.format_custom_components("q_target")
        self._diagnostics = Diagnostics(self.agent, config.test_step, has_bounded_targets)
        self._summary_columns = get_summary_columns(self.agent.learner.metric_names, self._diagnostics.metric_names)
        self._loggers: list[Logger] = [*create_csv_loggers(self.directory, self._summary_columns), self._tensorboard]
        self._applied_settings = get_applied_settings(config, self.envs.spec, bool(self.demonstrations))
        self._summaries = Summaries(self.agent, self._diagnostics, MultiLogger(self._loggers), config.test_step)
        self._model_writer = ModelWriter(self.agent, self.directory, config.get_model_settings(), EVAL_ENV_SETTINGS)
        self._checkpointer = Checkpointer(
            agent=self.agent,
            summaries=self._summaries,
            model_writer=self._model_writer,
            tensorboard_directory=self.tensorboard_directory,
            settings=config.get_checkpoint_settings(),
            total_steps=config.steps,
            interval=config.checkpoint_freq,
            numbered_model_interval=config.keep_model_freq,
        )

    def run(self, checkpoint: Checkpoint | None) -> TrainResult:
        try:
            with contextlib.closing(self._tensorboard), contextlib.closing(self.agent.updater):
                if checkpoint:
                    self._checkpointer.restore(checkpoint)
                    print_message(f"Resuming at step {self.agent.steps:,}.")
                # BLAS sums depend on its thread count.
                with contextlib.ExitStack() as stack, self._stop_request, threadpool_limits(1):
                    self._write_initial_files()
                    self._print_description(is_resumed=bool(checkpoint))
                    self._start_tracker(stack)
                    result = self._train()
        except Diverged as error:
            raise self._create_failure(str(error), "Lower --learning_rate") from None
        except EnvCrashed as error:
            fix = "Check that the machine has enough memory" if self.envs.is_emulator else "Correct the environment"
            raise self._create_failure(str(error), fix) from error.__cause__
        except tf.errors.ResourceExhaustedError as error:
            raise self._create_failure(f"Out of memory: {error.message:.200}", "Lower --batch_size") from None
        except OSError as error:
            raise self._create_failure(f"A file could not be written: {error}.", "Check the free disk space") from error
        if self._stop_request.signal:
            raise Interrupted(self._stop_request.signal, result)
        return result

    def _start_tracker(self, stack: contextlib.ExitStack) -> None:
        """The tracker's run is closed when `stack` exits."""
        if not self._config.track:
            if (self.directory / provenance.TRACKING_FILE).exists():
                print_message("This run was tracked before. Nothing is sent to the tracker unless you pass --track.")
            return
        tracker = TrackerLogger(
            self._config.track,
            run_id=provenance.claim_tracking_id(self.directory),
            run_name=escape_text(self._config.run_name or self.directory.resolve().name),
            settings=self._applied_settings | {"drqn_version": get_versions()["drqn"]},
            notes=escape_text(self.command),
        )
        self._loggers.append(tracker)

        def close_tracker(error_type: type[BaseException] | None, *_: object) -> None:
            tracker.close("KILLED" if self._stop_request.signal else "FAILED" if error_type else "FINISHED")

        stack.push(close_tracker)

    def _write_initial_files(self) -> None:
        """A resume may have changed the settings and the TensorBoard directory."""
        config, directory = self._config, self.directory
        logs.claim_tensorboard_directory(directory, self.tensorboard_directory)
        self._checkpointer.write_state()
        settings = config.get_model_settings()  # With the inputs, so that the file repeats the run.
        if config.mixed_precision:
            settings["mixed_precision"] = True
        if config.net_path:
            settings["net_path"] = config.net_path
        if self.demonstrations:
            settings["demonstrations"] = str(directory / run_directories.DEMONSTRATIONS)
        files.write_atomically(
            directory / run_directories.SETTINGS_FILE, json.dumps(settings, indent=1).encode() + b"\n"
        )
        if config.run_name:
            files.write_atomically(directory / run_directories.NAME, config.run_name.encode(errors="replace"))
        provenance.append_command(directory, self.agent.steps, self.command, get_versions())
        if not any(self.tensorboard_directory.glob(logs.EVENT_FILE_PATTERN)):
            self._tensorboard.write_hyperparameters(self._applied_settings)
            self._tensorboard.write_graph(self.agent.actor.step_function.concrete_function.graph)

    def _print_description(self, is_resumed: bool) -> None:
        config, device = self._config, self.builder.device
        rows = {
            "Agent": f"{config.title}, learning rate {self.agent.schedules.learning_rate(self.agent.steps):g}",
            "Device": device,
            "Rollout" if config.is_on_policy else "Replay": self.replay_description,
            "TensorBoard": self.tensorboard_directory,
            "Run": self.directory,
        }
        if not (is_resumed or device.is_gpu):
            rows |= describe_duration(config, self.envs)
        print_table(describe_env(config, self.envs) | describe_defaults(config) | rows)

    def _train(self) -> TrainResult:
        agent, config, scores = self.agent, self._config, self._summaries.recent_scores
        with contextlib.closing(Progress(agent.steps, config.steps, agent.updater.update_count)) as progress:
            self._loggers.append(ConsoleLogger(progress))
            update_callbacks = self._create_update_callbacks()
            try:
                if not self.demonstrations or agent.pretrain(
                    self.demonstrations, config.pretrain_updates, update_callbacks
                ):
                    # Evaluation precedes the checkpointer, so that a checkpoint keeps its own step's evaluation.
                    agent.train(self.envs, config.steps, [*self._create_step_callbacks(), *update_callbacks])
            except (Diverged, tf.errors.OpError):
                raise
            except Exception:  # The agent is intact: an environment, a log or a callback failed.
                with contextlib.suppress(OSError):
                    agent.updater.finish_updates()
                    self._checkpointer.save()
                raise
            steps_per_second = progress.get_steps_per_second()
        self._checkpointer.save()
        self._diagnostics.after_training()
        return TrainResult(
            run=str(self.directory),
            model=str(self.directory / run_directories.MODEL),
            steps=agent.steps,
            updates=agent.updater.update_count,
            epsilon=agent.epsilon,
            seconds=time.monotonic() - self.start_time,
            score=compute_mean_score(scores),
            reached_target=reaches_target(scores, config.target_score),
            steps_per_second=steps_per_second,
        )

    def _create_update_callbacks(self) -> list[Callback]:
        """Returns the callbacks that also run during pre-training."""
        config, scores = self._config, self._summaries.recent_scores
        callbacks: list[Callback] = [
            self._summaries.write_progress,
            self._checkpointer.after_vector_step,
            lambda: bool(self._stop_request.signal) or reaches_target(scores, config.target_score),
        ]
        if self.demonstrations and config.stored_state:
            refresher = DemonstrationStateRefresher(
                self.demonstrations,
                self.builder.build_actor_factory(self.agent.network),
                lambda: self.agent.updater.update_count,
                config.batch_size * config.states_to_update,
            )
            refresher()
            callbacks.append(refresher)
        return callbacks

    def _create_step_callbacks(self) -> list[Callback]:
        config = self._config
        callbacks: list[Callback] = [self._summaries.after_vector_step, self._show_frame, self._warn_if_no_reward]
        if config.eval_freq:
            assert config.seed is not None
            create_actor = self.builder.build_actor_factory(self.agent.network)
            evaluator = Evaluator(
                agent=self.agent,
                player=Player(create_actor, config.play_epsilon, auto_fire=config.auto_fire),
                training_envs=self.envs,
                create_envs=functools.partial(create_envs, create_eval_env_options(config)),
                interval=config.eval_freq,
                episode_count=round_up_episode_count(config.eval_episodes, create_eval_env_options(config)),
                seed=config.seed,
                write_metrics=self._summaries.write,
                on_score=self._model_writer.write_if_best,
                is_interrupted=lambda: bool(self._stop_request.signal),
            )
            callbacks.append(evaluator.after_vector_step)
        return [*callbacks, self._attach_user_callbacks()]

    def _attach_user_callbacks(self) -> Callback:
        """Returns the callback that stops training at their request."""
        user, loggers = self.user_callbacks, []
        if user.on_summary:
            loggers.append(CallbackLogger(user.on_summary, SUMMARY_KEY, lambda metrics: self._summary_columns))
        if user.on_evaluation:
            loggers.append(CallbackLogger(user.on_evaluation, EVALUATION_KEY, get_evaluation_columns))
        self._loggers += [*map(ScalarLogger, user.loggers), *loggers]
        return lambda: any(logger.is_stop_requested for logger in loggers)

    def _show_frame(self) -> None:
        self.displays.show(self.envs, None)  # Closing the window does not stop training.

    def _warn_if_no_reward(self) -> None:
        agent, config = self.agent, self._config
        if agent.previous_steps < config.train_start <= agent.steps and not self._summaries.has_seen_reward:
            hint = " Check --retro_scenario, --retro_state and --retro_actions." if config.gym == "retro" else ""
            print_message(f"No reward at all in the first {agent.steps:,} steps, so nothing can be learned yet.{hint}")

    def _create_failure(self, cause: str, fix: str) -> RunFailed:
        if not run_directories.is_run(self.directory):
            return RunFailed(f"{cause} {fix}, and start again.")
        return RunFailed(
            f"{cause} The last good checkpoint is from step {read_saved_steps(self.directory):,}. "
            f"{fix}, and continue with {format_flag('restore', self.directory)}{format_code_flags(vars(self._config))}"
        )
