"""Imports and initializes Ray, and restores the environment variables and signal handlers afterward."""

import contextlib
import importlib.util
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from drqn.errors import BadInput
from drqn.runtime.streams import suppress_output

# Applies to every platform. Unless it is 0, Ray replaces 127.0.0.1 with the address of the default route's interface.
MULTI_NODE_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
LOOPBACK_VARIABLES = {MULTI_NODE_VARIABLE: "0"}


def require_ray(feature: str) -> None:
    if not importlib.util.find_spec("ray"):
        raise BadInput(f'{feature} requires the drqn[ray] extra. Install it from the checkout: pip install ".[ray]"')


@contextlib.contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


@contextlib.contextmanager
def initialize_ray(address: str, **options: Any) -> Iterator[None]:
    reload_environment()
    # With auto-connect, any Ray call after the shutdown would start a cluster with the default settings.
    with override_environment({"RAY_ENABLE_AUTO_CONNECT": "0"}):
        import ray
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        try:
            with suppress_output():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler or signal.SIG_DFL)
        yield
    finally:
        ray.shutdown()


def reload_environment() -> None:
    """Makes an already imported Ray read its environment variables again. Does nothing before the import.

    This is the only use of Ray's private API. The driver runs in the caller's process, where Ray caches the loopback
    setting and the token, and has no public way to reset them. Without a reset, a script could not import Ray before
    calling drqn, or connect to a second cluster afterward.
    """
    constants: Any = sys.modules.get("ray._private.ray_constants")
    if not constants:
        return
    core = sys.modules["ray._raylet"]
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(MULTI_NODE_VARIABLE, not constants.IS_WINDOWS_OR_OSX)
    constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = constants.env_bool("RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()
