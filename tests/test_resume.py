"""Checkpoints, resumes, warm starts and recovery from faults."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from config_helpers import record_configs
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import (
    FIXTURES,
    MAIN,
    ROOT,
    TINY_SETTINGS,
    format_flags,
    read_column,
    read_events,
    read_flat_weights,
    run_training,
)
from stub_envs import CueEnv, ScriptedEnv

import drqn
from drqn.agents.base import BaseAgent
from drqn.errors import EnvCrashed
from drqn.schedules import Hyperparameters
from drqn.storage import run_directories
from drqn.storage.checkpoint import read_checkpoint, read_saved_steps


def list_tensorboard_directories():
    return sorted(Path("out").glob("*/*/*"))


class FaultInjectingEnv(ScriptedEnv):
    """Calls `inject_fault` at vector step 40."""

    def __init__(self, *arguments, inject_fault):
        super().__init__(*arguments)
        self.inject_fault = inject_fault

    def simulate_step(self, frames, actions):
        if len(self.action_history) == 41:
            self.inject_fault()
        return super().simulate_step(frames, actions)


def create_raising_stub(error):
    def raise_error(*arguments):
        raise error

    return raise_error


def get_learning_rate(agent):
    return agent.schedules.learning_rate(agent.steps)


def test_schedules_continue_from_the_checkpoint(use_env, agents):
    use_env(ScriptedEnv)
    decay_settings = {"epsilon_decay_episodes": 4000, "learning_rate": 0.001, "lr_decay_start": 0, "lr_decay_freq": 300}
    settings = decay_settings | {"train_freq": 50, "update_freq": 300}
    uninterrupted = run_training(steps=2000, **settings)
    resumed = drqn.train(restore=run_training(steps=1000, **settings).run, steps=2000)
    assert (resumed.epsilon, resumed.updates) == (uninterrupted.epsilon, uninterrupted.updates) == (0.51, 39)
    assert get_learning_rate(agents[2]) == get_learning_rate(agents[0]) < 0.001
    assert agents[2].updater.target_update_count == agents[0].updater.target_update_count == 6


@pytest.mark.parametrize(
    "settings", [{}, {"network_type": "drqn", "lr_method": "adam", "priority_exponent": 0.5, "stored_state": True}]
)
def test_restored_agent_state_equals_the_saved_state(use_env, monkeypatch, settings):
    use_env(CueEnv, delay=3)
    monkeypatch.setattr("drqn.storage.replay_chunks.CHUNK_BYTES", 2000)
    agents, original_train = [], BaseAgent.train

    def train_first_agent_only(agent, *arguments):
        agents.append(agent)
        if len(agents) == 1:
            original_train(agent, *arguments)

    monkeypatch.setattr(BaseAgent, "train", train_first_agent_only)
    run = run_training(mem_size=70, update_freq=100, **settings).run
    saved_scores = read_checkpoint(Path(run)).agent["summaries"]["recent"]
    assert drqn.train(restore=run, steps=200).score == pytest.approx(np.mean(saved_scores))
    assert read_checkpoint(Path(run)).agent["summaries"]["recent"] == saved_scores

    def update_and_get_state(agent):
        sample = agent.updater.sampler.sample(8)
        batch = agent.learner.to_device(sample.batch | {"noise_seeds": np.zeros(2, np.int32)})
        hyperparameters = tf.constant(Hyperparameters(learning_rate=0.01, discount=0.99).to_array())
        agent.learner.apply_gradients(agent.learner.compute_gradients(batch, hyperparameters), hyperparameters)
        replay = agent.replay.read(agent.replay.start, agent.replay.end)
        return [agent.learner.get_state(), replay, agent.actor.rng.random()]

    np.testing.assert_equal(*map(update_and_get_state, agents))


def test_repeated_resumes_keep_settings_and_logs_and_mark_episode_boundaries(use_env, agents):
    use_env(ScriptedEnv, rewards=[1] * 200)
    run = run_training(steps=20, test_step=10, train_start=1000, gamma=0.987654321, life_cost=1e-7, run_name="a/b").run
    settings = read_checkpoint(Path(run)).settings
    for steps in range(40, 140, 20):
        drqn.train(restore=True, steps=steps)
    assert read_checkpoint(Path(run)).settings == settings | {"steps": 120}
    (tensorboard_directory,) = list_tensorboard_directories()
    assert [event.step for event in read_events(tensorboard_directory).Tensors("epsilon")] == list(range(10, 130, 10))
    assert read_column(run, "summaries.csv", "steps") == list(range(10, 130, 10))
    assert_array_equal(np.flatnonzero(agents[-1].replay.read(0, 60)["first"][:, 0]), range(0, 60, 10))


def test_rows_logged_after_the_checkpoint_are_not_duplicated(use_env):
    use_env(FaultInjectingEnv, inject_fault=create_raising_stub(SystemExit))
    with pytest.raises(SystemExit):
        run_training(run_name="named", test_step=10, checkpoint_freq=50)
    assert read_saved_steps(Path("saved_session/net/named")) == 50
    use_env(ScriptedEnv)
    result = run_training(run_name="named", test_step=10, checkpoint_freq=50)
    assert result.updates == 10
    assert read_column(result.run, "summaries.csv", "steps") == list(range(10, 130, 10))
    assert [event.step for event in read_events(*list_tensorboard_directories()).Tensors("epsilon")] == list(
        range(10, 130, 10)
    )


def test_copied_run_gets_a_new_tensorboard_directory_and_moved_run_keeps_it(use_env):
    use_env(ScriptedEnv)
    run = run_training(steps=20, test_step=10).run
    shutil.copytree(run, "copy é")
    assert drqn.train(restore="copy é/", steps=30).steps == 30
    shutil.move(run, "moved")
    assert drqn.train(restore="moved", steps=40).steps == 40
    logged_steps = sorted(
        [event.step for event in read_events(tensorboard_directory).Tensors("epsilon")]
        for tensorboard_directory in list_tensorboard_directories()
    )
    assert logged_steps == [[10, 20, 30, 40], [30]]


def test_only_one_copy_reuses_the_tensorboard_directory(use_env):
    use_env(ScriptedEnv)
    run = run_training(steps=10, test_step=10).run
    shutil.copytree(run, "copy")
    drqn.train(restore=shutil.move(run, "moved"), steps=30)
    drqn.train(restore="copy", steps=20)
    logged_steps = sorted(
        [event.step for event in read_events(tensorboard_directory).Tensors("epsilon")]
        for tensorboard_directory in list_tensorboard_directories()
    )
    assert logged_steps == [[10, 20, 30], [20]]


def test_training_continues_after_tensorboard_and_csv_write_errors(use_env, monkeypatch, capsys):
    disk_full_error = tf.errors.ResourceExhaustedError(None, None, "No space left on device")
    monkeypatch.setattr(tf.summary.experimental, "write_raw_pb", create_raising_stub(disk_full_error))
    original_open = Path.open

    def open_unless_locked(path, *arguments, **options):
        if path.name == "summaries.csv":
            raise PermissionError
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_locked)
    use_env(FaultInjectingEnv, inject_fault=lambda: monkeypatch.setattr(Path, "open", original_open))
    assert read_column(run_training(test_step=30).run, "summaries.csv", "steps") == [30, 60, 90, 120]
    assert capsys.readouterr().out.count("No space left") == 1


def test_resuming_a_finished_run_returns_its_result(use_env, capsys):
    use_env(ScriptedEnv)
    first = run_training(run_name="done")
    repeated = run_training(run_name="done", steps=100)
    assert "already reached" in capsys.readouterr().out
    assert (repeated.steps, repeated.updates, repeated.score, repeated.model) == (120, first.updates, 45, first.model)


def test_restore_selects_the_newest_run_that_matches_env_and_network_type(use_env):
    use_env(ScriptedEnv)
    pong_run, drqn_run = run_training(env_name="Pong", steps=2).run, run_training(network_type="drqn", steps=2).run
    newest_run = run_training(steps=2).run
    assert len({pong_run, drqn_run, newest_run}) == 3
    assert drqn.train(restore=True).run == newest_run
    assert drqn.train(restore=True, env_name="pong-v4").run == pong_run
    assert drqn.train(restore=True, network_type="drqn").run == drqn_run


def test_resume_accepts_free_settings_and_rejects_fixed_settings(use_env, agents, monkeypatch):
    configs = record_configs(monkeypatch)
    use_env(ScriptedEnv)
    run = run_training(steps=2).run
    for name, value in {"gamma": 0.5, "num_envs": 4, "dueling": True, "env_name": "Pong", "sticky_actions": 0}.items():
        with pytest.raises(drqn.BadInput, match=f"cannot change.*--{name}"):
            drqn.train(restore=run, **{name: value})
    drqn.train(restore=run, steps=4, learning_rate=0.1, env_name="breakout", momentum=0.9, cnn_format="NCHW")
    assert (get_learning_rate(agents[-1]), configs[-1].sticky_actions) == (0.1, 0.25)


def test_locked_run_cannot_be_resumed(use_env):
    use_env(ScriptedEnv)
    run = run_training(steps=2).run
    with run_directories.lock_run(Path(run)), pytest.raises(drqn.BadInput, match="Another process"):
        drqn.train(restore=run, steps=4)


def test_checkpoint_writes_only_new_chunks_and_deletes_obsolete_chunks(use_env):
    use_env(ScriptedEnv)
    checkpoint_directory = Path(
        run_training(steps=40, mem_size=60, checkpoint_freq=20, train_start=999).run, "checkpoint"
    )
    old_times = {path.name: path.stat().st_mtime_ns for path in checkpoint_directory.glob("replay-*")}
    drqn.train(restore=True, steps=80)
    new_times = {path.name: path.stat().st_mtime_ns for path in checkpoint_directory.glob("replay-*")}
    assert (len(old_times), len(new_times), len(old_times.items() & new_times.items())) == (2, 3, 1)


def test_checkpoint_is_written_after_the_maximum_interval(use_env, monkeypatch):
    use_env(ScriptedEnv)
    monkeypatch.setattr("drqn.training.checkpointer.MAX_INTERVAL_SECONDS", 0)
    assert read_column(run_training(steps=6).run, "checkpoints.csv", "steps") == [2, 4, 6]


@pytest.mark.parametrize("name", ["model.keras", "replay-", "state.npz"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_failed_save_preserves_the_previous_checkpoint(use_env, monkeypatch, name, error):
    original_replace = Path.replace

    def patch_replace_to_fail():
        monkeypatch.setattr(
            Path,
            "replace",
            lambda *paths: (create_raising_stub(error) if name in paths[0].name else original_replace)(*paths),
        )

    use_env(FaultInjectingEnv, inject_fault=patch_replace_to_fail)
    with pytest.raises((drqn.RunFailed, KeyboardInterrupt)) as exception_info:
        run_training(run_name="named", checkpoint_freq=50, mem_size=60, train_start=999)
    assert exception_info.type is KeyboardInterrupt or exception_info.match("No space left.*step 50.*--restore=")
    monkeypatch.setattr(Path, "replace", original_replace)
    assert not list(Path().rglob("*.partial"))
    assert drqn.train(run_name="named", steps=52).steps == 52


def test_nonfinite_loss_preserves_the_last_finite_checkpoint(use_env):
    use_env(ScriptedEnv)
    run = run_training(lr_method="sgd", gradient_clip=0, huber_delta=0, reward_clip=0).run
    finite_weights = read_flat_weights(run)
    with pytest.raises(drqn.RunFailed, match=r"no longer finite.*step 120.*--learning_rate"):
        drqn.train(restore=run, steps=400, learning_rate=100)
    assert_array_equal(read_flat_weights(run), finite_weights)
    assert drqn.train(restore=run, steps=130, learning_rate=1e-4).steps == 130


def test_env_crash_saves_a_checkpoint(use_env):
    use_env(FaultInjectingEnv, inject_fault=create_raising_stub(EnvCrashed("A Retro worker died.")))
    with pytest.raises(drqn.RunFailed, match=r"worker died.*step 80"):
        run_training()


def test_sigint_saves_a_checkpoint_and_restores_the_signal_handler(use_env):
    use_env(FaultInjectingEnv, inject_fault=lambda: signal.raise_signal(signal.SIGINT))
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(drqn.Interrupted) as exception_info:
        run_training()
    assert read_saved_steps(Path(exception_info.value.result.run)) == exception_info.value.result.steps == 82
    assert signal.getsignal(signal.SIGINT) == handler


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name)
def test_signal_saves_a_checkpoint_and_sets_the_exit_status(signal_number):
    arguments = [
        *MAIN,
        *format_flags(**TINY_SETTINGS | {"steps": 10**4, "gym": "retro", "env_name": "Airstriker-Genesis"}),
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, start_new_session=True, **pipes) as process:
        next(line for line in process.stderr if line.startswith("Run "))
        os.killpg(process.pid, signal_number)
        output, errors = process.communicate(timeout=60)
    result = json.loads(output)
    assert process.returncode == 128 + signal_number
    assert "Traceback" not in errors
    assert read_saved_steps(Path(result["run"])) == result["steps"] > 0


def test_run_resumes_after_sigkill():
    process = subprocess.run([sys.executable, ROOT / "benchmarks/kill_resume.py", "--kills=3"], capture_output=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_warm_start_copies_the_weights_except_the_head_for_different_actions(capsys):
    source = run_training(network_type="drqn", action_input=True, keep_model_freq=60, target_score=18)
    assert sorted(path.name for path in Path(source.run).glob("model-*")) == [
        "model-000000060.keras",
        "model-000000120.keras",
    ]
    warm_start = drqn.train(net_path=source.run, steps=2)
    assert (warm_start.updates, warm_start.run != source.run) == (0, True)
    assert_array_equal(read_flat_weights(warm_start.model), read_flat_weights(source.model))

    source_model, pong_model = (
        drqn.load(source.model),
        drqn.load(drqn.train(net_path=source.model, env_name="Pong", steps=2).model),
    )
    assert "new head" in capsys.readouterr().out
    assert (len(pong_model.action_names), pong_model.config.sticky_actions, pong_model.config.target_score) == (
        6,
        0,
        None,
    )
    assert_array_equal(pong_model.network.core.cores[0].kernel, source_model.network.core.cores[0].kernel)
    assert_array_equal(
        pong_model.network.encoder.convolutions[0].kernel, source_model.network.encoder.convolutions[0].kernel
    )


@pytest.mark.parametrize("name", ["dqn", "drqn"])
def test_format_1_runs_load_and_resume(name):
    shutil.copytree(FIXTURES / "format-1" / name, name)
    saved = np.load(FIXTURES / "format-1" / f"{name}.npz")
    assert_allclose(drqn.load(name).q_values(saved["frames"], saved["actions"]), saved["q"], atol=1e-5)
    assert drqn.train(restore=name, steps=122).updates == 10
    assert_allclose(drqn.load(name).q_values(saved["frames"], saved["actions"]), saved["q"], atol=1e-5)
    assert drqn.train(restore=name, steps=160).updates == 15
