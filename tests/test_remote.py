"""Remote environments in Ray actors, and the isolation of the private Ray cluster."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from ray_helpers import EPISODE_LENGTH, CountingEnv, filter_running, get_socket_addresses, wait_until
from run_helpers import TINY_SETTINGS, format_flags, read_column, read_flat_weights, run_training
from stub_envs import EndlessEnv
from usage_error_helpers import assert_usage_error

import drqn
from drqn.agents.exploration import EpsilonGreedy
from drqn.commands.env_options import resolve_env_settings
from drqn.commands.remote_envs import create_remote_envs
from drqn.config import Config
from drqn.envs.factory import create_envs
from drqn.runtime.ray_cluster.connection import connect_ray
from drqn.specs import SequenceSpec


@pytest.fixture(scope="class")
def list_ray_processes(tmp_path_factory):
    """Starts one cluster for all tests of a class, and yields a function that lists its processes."""
    existing_children = set(psutil.Process().children())
    with contextlib.chdir(tmp_path_factory.mktemp("ray")), connect_ray(None):
        yield lambda: [
            process
            for child in set(psutil.Process().children()) - existing_children
            for process in (child, *child.children(True))
        ]


@pytest.mark.usefixtures("list_ray_processes")
class TestPrivateCluster:
    @pytest.mark.parametrize(
        "env_settings",
        [
            {"env_name": "Breakout-v0", "num_envs": 3},
            {"env_name": "Airstriker-Genesis", "gym": "retro", "num_envs": 2, "sticky_actions": 0.5},
            {"env_name": "Pendulum-v1", "num_envs": 3},
        ],
        ids=lambda env_settings: env_settings["env_name"],
    )
    def test_remote_timesteps_equal_local_timesteps(self, env_settings):
        config = resolve_env_settings(Config(**env_settings, env_workers=2, flicker=0.2, max_steps=25))
        render_frames, rng = "Breakout" in config.env_name, np.random.default_rng(0)
        with (
            create_envs(config, config.num_envs, np.random.default_rng(5), render_frames) as local,
            create_remote_envs(config, np.random.default_rng(5), render_frames) as remote,
        ):
            assert (remote.spec, remote.is_emulator) == (local.spec, local.is_emulator)
            np.testing.assert_equal(remote.reset(), local.reset())
            for _ in range(60):
                actions = local.spec.sample_actions(local.env_count, rng)
                local.send(actions)
                remote.send(actions)
                np.testing.assert_equal(remote.recv(), local.recv())
            if render_frames:
                np.testing.assert_equal(remote.render_frame(), local.render_frame())

    def test_remote_and_local_training_produce_identical_weights(self):
        settings = {"env_name": "Breakout-v0", "max_steps": 30, "epsilon_start": 0.5, "epsilon_spread": 7}
        local, remote = run_training(**settings), run_training(**settings, env_workers=2)
        assert remote.updates
        np.testing.assert_array_equal(read_flat_weights(remote.model), read_flat_weights(local.model))

    def test_killed_worker_is_restarted_and_no_transition_spans_the_restart(self, agents, list_ray_processes, capsys):
        def kill_worker(summary):
            if summary["steps"] == 28:  # During the second episode of each env.
                listen_addresses, peer_addresses = get_socket_addresses([psutil.Process(), *list_ray_processes()])
                assert listen_addresses == peer_addresses == {"127.0.0.1"}
                os.kill(int(agents[0].replay.read(0, 1)["vector"][0, 1, 0]), signal.SIGKILL)

        result = run_training(env_name=lambda: CountingEnv(), env_workers=2, test_step=28, on_summary=kill_worker)
        assert result.steps == TINY_SETTINGS["steps"]
        assert "Env worker 2 of 2 failed" in capsys.readouterr().out
        replay, sequence_spec = agents[0].replay, SequenceSpec(2, 3, 2)
        pids = replay.read(0, replay.end)["vector"][..., 0]
        assert [len(set(env_pids)) for env_pids in pids.T] == [1, 2]
        start_indices = np.array(replay.get_start_indices(sequence_spec))
        sequences = replay.get_sequences(start_indices, np.ones_like(start_indices), sequence_spec)
        # A sequence can continue into the next episode, but the transition across the restart must be masked.
        pid_changes, step_changes = np.moveaxis(np.diff(sequences["vector"], axis=0), -1, 0)
        is_restart = pid_changes != 0
        assert is_restart.any()
        assert sequences["first"][1:][is_restart].all()
        assert not sequences["valid_mask"][is_restart].any()
        np.testing.assert_array_equal(step_changes == 1, sequences["valid_mask"])
        # The interrupted episode is not logged, and its reward does not carry over.
        assert set(read_column(result.run, "games.csv", "score")) == {EPISODE_LENGTH}

    @pytest.mark.parametrize(
        ("fault", "error", "match"),
        [
            ("init_error", drqn.BadInput, "failed to start.*no license on this node"),
            ("step_error", drqn.RunFailed, "raised KeyError: 'injected'. The last good checkpoint is from step 6"),
            ("crash", drqn.RunFailed, "failed 2 consecutive times"),
        ],
    )
    def test_persistent_worker_failure_aborts_the_run(self, fault, error, match, monkeypatch):
        monkeypatch.setattr("drqn.envs.remote.MAX_WORKER_FAILURES", 1)
        with pytest.raises(error, match=match):
            run_training(env_name=lambda: CountingEnv(fault), env_workers=1)

    def test_private_cluster_is_isolated_from_the_network(self, list_ray_processes):
        listen_addresses, peer_addresses = get_socket_addresses([psutil.Process(), *list_ray_processes()])
        assert listen_addresses == peer_addresses == {"127.0.0.1"}
        # The dashboard process contains the cloud metadata requests and the usage reporting.
        (dashboard,) = (process for process in list_ray_processes() if "dashboard.py" in " ".join(process.cmdline()))
        variables = dashboard.environ()
        assert Path(variables["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}"
        assert (variables["RAY_USAGE_STATS_ENABLED"], variables["RAY_AUTH_MODE"]) == ("0", "token")
        assert os.environ["HOME"] != variables["HOME"]

    @pytest.mark.skipif(sys.platform != "linux", reason="Requires /proc.")
    def test_sweep_rejects_unshared_model_dir(self):
        # The Ray workers have a different working directory, so this path resolves differently for them.
        assert_usage_error(
            "sweep",
            *format_flags(**TINY_SETTINGS),
            "--model_dir=/proc/self/cwd/runs",
            match="does not share --model_dir",
        )

    def test_sweep_rejects_unsatisfiable_resource_request(self):
        assert_usage_error("sweep", *format_flags(**TINY_SETTINGS), "--threads=1024", match="no node has over")


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        (["--env_workers=3", "--num_envs=2"], "at most 2"),
        (["--ray_address=auto"], "needs --env_workers"),
        (["--env_workers=1", "--ray_address=ray://head:10001"], "must be auto, or the HOST:PORT"),
        (["--env_workers=1", "--ray_address=head"], "must be auto, or the HOST:PORT"),
        (["--env_workers=1", "--train=False", "--policy=random"], "is for training"),
    ],
)
def test_invalid_remote_flags_are_rejected(arguments, match):
    assert_usage_error(*arguments, match=match)


def test_unreachable_ray_address_is_rejected():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = "--ray_address=127.0.0.1:{1}".format(*unused_socket.getsockname())
        assert_usage_error("--env_workers=1", address, match="Cannot connect to a Ray cluster.*refused")


def test_private_cluster_stops_and_removes_its_directory_if_the_driver_is_killed():
    script = """
import sys
from drqn.runtime.ray_cluster.connection import connect_ray
with connect_ray(None):
    print("connected", flush=True)
    sys.stdin.read()
"""
    with psutil.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        try:
            assert driver.stdout.readline().strip() == b"connected"
            processes = driver.children(recursive=True)
            assert get_socket_addresses([driver, *processes]) == ({"127.0.0.1"}, {"127.0.0.1"})
            (raylet,) = (process for process in processes if process.name() == "raylet")
            directory = Path(raylet.environ()["HOME"])
        finally:
            driver.kill()
    wait_until(lambda: not filter_running(processes) and not directory.exists(), timeout_seconds=20)


def test_head_startup_failure_is_reported(monkeypatch):
    monkeypatch.setattr("drqn.runtime.ray_cluster.private.HEAD_MODULE", "missing_module")
    with pytest.raises(drqn.RunFailed, match=r"failed to start.*No module named missing_module"), connect_ray(None):
        pass


def test_only_sweep_and_env_workers_require_ray():
    script = """
import sys
sys.modules["ray"] = None
from drqn.cli.main import main
print([main(command.split()) for command in ("sweep --seed=1,2", "--env_workers=2", "sweep --seed=1,2 --dry_run")])
import drqn.commands.train
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.endswith("[2, 2, 0]\n")
    assert result.stderr.count('pip install ".[ray]"') == 2


def test_epsilon_spread_sets_per_env_epsilon(use_env):
    settings = {"epsilon_start": 0.4, "epsilon_end": 0.4, "epsilon_spread": 7, "num_envs": 8}
    np.testing.assert_allclose(0.4 ** EpsilonGreedy(8, spread=7)._exponents, 0.4 ** np.arange(1, 9))
    envs = use_env(EndlessEnv)
    run_training(**settings | {"num_envs": 3, "epsilon_spread": 2}, steps=6000, train_start=7000)
    actions = np.array(envs[0].action_history[5:])
    # Without updates the greedy action is constant. Half of the random actions differ from it.
    non_greedy_fractions = (actions != np.median(actions)).mean(axis=0)
    # The tolerance is four standard deviations.
    np.testing.assert_allclose(non_greedy_fractions, np.array([0.4, 0.16, 0.064]) / 2, rtol=0.1, atol=0.013)
