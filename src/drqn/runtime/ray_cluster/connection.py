"""Connects to an existing Ray cluster, or starts a private one."""

import contextlib
import re
import socket
import sys
from collections.abc import Iterator

from drqn.errors import BadInput
from drqn.runtime.ray_cluster.library import LOOPBACK_VARIABLES, initialize_ray, override_environment
from drqn.runtime.ray_cluster.private import start_private_ray

ADDRESS_PATTERN = re.compile(r"(?P<host>[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):(?P<port>[0-9]{1,5})")
LOOPBACK_HOST_PATTERN = re.compile(r"(?i)localhost|127(\.\d+){3}|\[::1\]")
CONNECT_TIMEOUT_SECONDS = 5
# Ray's default connection timeouts are several minutes.
TIMEOUT_VARIABLES = {
    "RAY_gcs_server_port_wait_time_s": "2",
    "RAY_py_gcs_connect_timeout_s": str(CONNECT_TIMEOUT_SECONDS),
}
CONNECT_ERROR_HINT = "Run the command on a cluster node with the head node's address, or remove --ray_address."


def validate_address(address: str | None) -> None:
    if address not in (None, "auto") and not (
        (match := ADDRESS_PATTERN.fullmatch(address)) and int(match["port"]) < 2**16
    ):
        raise BadInput(
            f"--ray_address must be auto, or the HOST:PORT that `ray start --head` printed, not {address!r:.80}."
        )


@contextlib.contextmanager
def connect_ray(address: str | None) -> Iterator[None]:
    """Connects to `address`, or to a new private cluster if it is None. Reuses an existing `ray.init` connection."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise BadInput(
                f"ray_address={address} was requested, but this process is already connected to another Ray cluster. "
                "Omit ray_address to use that cluster."
            )
        yield
    else:
        with _connect_to_cluster(address) if address else start_private_ray():
            yield


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    variables = TIMEOUT_VARIABLES
    with contextlib.ExitStack() as stack:
        try:
            if match := ADDRESS_PATTERN.fullmatch(address):
                socket.create_connection(
                    (match["host"].strip("[]"), int(match["port"])), CONNECT_TIMEOUT_SECONDS
                ).close()
                variables = variables | (LOOPBACK_VARIABLES if LOOPBACK_HOST_PATTERN.fullmatch(match["host"]) else {})
            with override_environment(variables):
                stack.enter_context(initialize_ray(address))
        except Exception as error:  # Ray raises different types for an invalid token, version or node.
            raise BadInput(
                f"Cannot connect to a Ray cluster at --ray_address={address}: {describe_cause(error)}. "
                f"{CONNECT_ERROR_HINT}"
            ) from None
        yield


def describe_cause(error: BaseException) -> str:
    """Returns the message of the underlying exception as one line, without Ray's wrapper and traceback."""
    error = getattr(error, "cause", None) or error.__cause__ or error
    text = " ".join(str(error).partition("Traceback (most recent call last)")[0].split())
    return f"{text or type(error).__name__:.400}".rstrip(".")
