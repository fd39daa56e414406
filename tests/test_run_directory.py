"""Run selection on resume, isolation between copies of a run, directory validation and locking."""

import contextlib
import errno
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from run_helpers import FIXTURES, read_events, run_training
from stub_envs import ScriptedEnv

import drqn
from drqn.envs.factory import create_envs
from drqn.storage import run_directories
from drqn.storage.checkpoint import read_checkpoint

MODEL_DIRECTORY = Path("saved_session/net")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="It replaces fcntl.flock.")


@pytest.fixture(autouse=True)
def use_scripted_env(use_env):
    use_env(ScriptedEnv)


def train_run(name, **settings):
    return Path(run_training(**{"run_name": name, "steps": 10, "test_step": 10} | settings).run)


def copy_with_new_mtimes(source, name):
    return shutil.copytree(source, MODEL_DIRECTORY / name, copy_function=shutil.copy)


def test_restore_true_ignores_the_mtime_of_a_copy():
    first, second = train_run("a"), train_run("b")
    copy_with_new_mtimes(first, "backup")
    copy_with_new_mtimes(second, "a-copy-of-b")
    assert Path(drqn.train(restore=True).run) == second


def test_restore_true_ignores_the_mtime_of_a_version_1_copy():
    run = train_run("a")
    copy_with_new_mtimes(FIXTURES / "format-1" / "dqn", "backup")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drqn.storage.checkpoint.time.mktime", lambda timestamp: 1.0)  # Independent of the system clock.
        assert Path(drqn.train(restore=True).run) == run


def test_restore_reports_a_missing_checkpoint_instead_of_resuming_another_run():
    pong, breakout = train_run("a", env_name="Pong"), train_run("b")
    (breakout / run_directories.STATE).unlink()
    with pytest.raises(drqn.BadInput, match=r"net.b has no checkpoint/state\.npz"):
        drqn.train(restore=True)
    assert Path(drqn.train(restore=True, env_name="Pong").run) == pong
    shutil.move(breakout, "a")
    with pytest.raises(drqn.BadInput, match=r"run a has no checkpoint/state\.npz"):
        drqn.train(restore="a")


@pytest.mark.parametrize("copy_reuses_original_path", [False, True])
def test_outdated_copy_keeps_the_events_of_the_renamed_original(copy_reuses_original_path):
    original = train_run("a")
    copy = copy_with_new_mtimes(original, "b")
    drqn.train(restore=original, steps=30)
    original.rename("renamed")
    drqn.train(restore=copy.rename(original) if copy_reuses_original_path else copy, steps=20)
    curves = [
        sorted(event.step for event in read_events(path).Tensors("epsilon")) for path in Path("out").glob("*/*/*")
    ]
    assert sorted(curves) == [[10, 20, 30], [20]]


def test_resume_by_run_name_rejects_a_different_net_path():
    model_path = shutil.copy(train_run("a") / run_directories.MODEL, "start.keras")
    with pytest.raises(drqn.BadInput, match=r"did not start from --net_path=missing\.keras"):
        train_run("a", net_path="missing.keras", steps=20)
    run = train_run("b", net_path=model_path)
    Path(model_path).unlink()
    assert train_run("b", net_path=model_path, steps=20) == run
    assert read_checkpoint(run).agent["steps"] == 20
    with pytest.raises(drqn.BadInput, match="did not start from"):
        train_run("b", net_path=MODEL_DIRECTORY / "a", steps=20)


def record_demonstrations(path, episodes):
    drqn.play(policy="random", episodes=episodes, output=path, screen_height=8, screen_width=8)


def test_resume_requires_the_demonstrations_of_the_run():
    record_demonstrations("first.npz", episodes=2)
    record_demonstrations("second.npz", episodes=3)
    run = train_run("a", demonstrations="first.npz", pretrain_updates=0)
    (run / run_directories.DEMONSTRATIONS).unlink()
    (run / run_directories.SETTINGS_FILE).unlink()
    with pytest.raises(drqn.BadInput, match=r"demonstrations\.npz is missing"):
        drqn.train(restore=run, steps=12)
    with pytest.raises(drqn.BadInput, match=r"second\.npz differs"):
        drqn.train(restore=run, steps=12, demonstrations="second.npz")
    drqn.train(restore=run, steps=12, demonstrations="first.npz")
    assert (run / run_directories.DEMONSTRATIONS).read_bytes() == Path("first.npz").read_bytes()


def test_version_1_resume_requires_its_demonstrations(monkeypatch):
    monkeypatch.setattr("drqn.commands.train.create_envs", create_envs)
    run = copy_with_new_mtimes(FIXTURES / "format-1" / "features" / "noisy-demonstrations", "a")
    (run / run_directories.DEMONSTRATIONS).unlink()
    with pytest.raises(drqn.BadInput, match=r"demonstrations\.npz is missing"):
        drqn.train(restore=run, steps=100)


def test_new_run_rejects_leftover_demonstrations():
    record_demonstrations(MODEL_DIRECTORY / "a" / run_directories.DEMONSTRATIONS, episodes=2)
    with pytest.raises(drqn.BadInput, match=r"demonstrations\.npz exists"):
        train_run("a")


def test_free_disk_space_is_checked_before_anything_is_written(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=400_000))
        with pytest.raises(drqn.BadInput, match=r"needs about 1\.\d MB of disk space.*0\.4 MB is free"):
            train_run("a")
    assert not any(Path().iterdir())
    run = train_run("a", dense_layers="512,512")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=(run / run_directories.STATE).stat().st_size)
    )
    with pytest.raises(drqn.BadInput, match="disk space"):
        drqn.train(restore=run, steps=12)


@pytest.fixture
def disable_flock(monkeypatch):
    def raise_enosys(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_enosys)
    monkeypatch.setattr(run_directories, "LEASE_SECONDS", 1)


KILLED_LOCK_HOLDER_SCRIPT = """
import errno, fcntl, os, pathlib, socket
def raise_enosys(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = raise_enosys
socket.gethostname = lambda: "another-host"
from drqn.storage import run_directories
run_directories.LEASE_SECONDS = 1
with run_directories.lock_run(pathlib.Path()):
    os._exit(0)
"""


@linux_only
def test_without_flock_the_lock_of_a_killed_process_on_another_host_expires(disable_flock):
    subprocess.run([sys.executable, "-c", KILLED_LOCK_HOLDER_SCRIPT], check=True, timeout=60)
    assert any("another-host" in path.read_text() for path in Path().iterdir())
    with (
        run_directories.lock_run(Path(), 10),
        pytest.raises(drqn.BadInput, match="Another process"),
        run_directories.lock_run(Path()),
    ):
        pass


@linux_only
def test_process_that_lost_its_lease_does_not_save(disable_flock):
    run = MODEL_DIRECTORY / "a"

    def remove_lease_and_wait(summary):
        (run / run_directories.LEASE_FILE).unlink()
        with contextlib.suppress(drqn.RunFailed):
            for _ in range(200):
                run_directories.verify_lock_held(run)
                time.sleep(0.05)

    with pytest.raises(drqn.RunFailed, match=r"lease .* was lost"):
        train_run("a", on_summary=remove_lease_and_wait)
    assert read_checkpoint(run).agent["steps"] == 0
