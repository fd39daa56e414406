"""Test environments that Ray workers import by module name, and process inspection utilities."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

EPISODE_LENGTH = 10


class CountingEnv(gymnasium.Env):
    """The observation is [PID, episode step] and the reward is 1. `fault` selects a failure to inject."""

    observation_space = gymnasium.spaces.Box(0, 2**24, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault = fault
        if fault == "init_error" and psutil.Process().name().startswith("ray::"):
            raise OSError("no license on this node")

    def reset(self, seed=None, options=None):
        self.episode_step = 0
        if self.fault == "crash" and Path("has_stepped").exists():  # The first reset is part of start-up.
            os.kill(os.getpid(), signal.SIGKILL)
        return self._get_observation(), {}

    def step(self, action):
        self.episode_step += 1
        if self.fault == "crash":
            Path("has_stepped").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.episode_step == 3 and self.fault == "step_error":
            raise KeyError("injected")
        if Path("slow").exists():
            Path("pid").write_text(f"{os.getpid()}\n")
            time.sleep(0.01)
        return self._get_observation(), 1.0, self.episode_step == EPISODE_LENGTH, False, {}

    def _get_observation(self):
        return np.array([os.getpid(), self.episode_step], np.float32)


gymnasium.register("Counting-v0", CountingEnv)
gymnasium.register("Unlicensed-v0", CountingEnv, kwargs={"fault": "init_error"})


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s."
        time.sleep(0.05)
    return result


def filter_running(processes):
    running_processes = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            running_processes += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return running_processes


def get_socket_addresses(processes):
    """Returns the IP addresses that `processes` listen on, and the peer addresses of their connections."""
    listen_addresses, peer_addresses = set(), set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.raddr:
                    peer_addresses.add(connection.raddr.ip.removeprefix("::ffff:"))
                else:
                    listen_addresses.add(connection.laddr.ip.removeprefix("::ffff:"))
    return listen_addresses, peer_addresses


def get_subprocess_environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
