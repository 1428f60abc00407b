"""Start a private Ray, or join a cluster that others use too."""

import importlib.util
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from omni_demo.errors import EngineError, InputError

# For this process and a Ray that it starts. The nodes of a joined cluster keep their own.
SETTINGS = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it takes SIGTERM for a crash
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "0",  # it flips the next two, and opens HTTP on replicas
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "1",  # handles are called from plain threads too
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",  # gRPC does not resolve references to the object store
}


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Ray and Serve are ready within it. Ray reads its settings on import: import it after this."""
    if not importlib.util.find_spec("ray"):
        raise EngineError("--replicas needs Ray Serve: install this package's `cluster` extra.")
    os.environ.update(SETTINGS)
    if address:
        _check_address(address)
    else:
        make_private()
    import ray

    # Ray's processes die with the thread that started them, so they need one that lasts.
    with ThreadPoolExecutor(1) as parent:
        try:
            parent.submit(_connect, address).result()
            yield
        finally:
            ray.shutdown(wait_for_processes=True)  # a joined cluster's Serve runs on, for others


def make_private() -> None:
    # Whoever can talk to Ray can run code. Despite its name, the first keeps Ray's own ports on
    # loopback on every system. Each replica opens one more on all interfaces, behind the token.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Serve's, about Ray


def _check_address(address: str) -> None:
    """Ray itself would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"--ray-address takes the head's HOST:PORT, or auto, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise EngineError(f"No Ray answers at {address}: {error.strerror or error}.") from error


def _connect(address: str | None) -> None:
    from ray import serve

    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        init_ray(address)
        if address:
            # Serve's options are the whole cluster's, and whoever starts it first fixes them.
            # We need no proxy, but the next person's `serve.run` expects this one.
            serve.start(proxy_location="EveryNode")
        else:
            serve.start(proxy_location="Disabled", logging_config={"log_level": "ERROR"})
    except Exception as error:  # Ray's failures to start share no base class
        action = f"join the Ray at {address}" if address else "start Ray"
        raise EngineError(f"Could not {action}: {' '.join(str(error).split())}") from error


def init_ray(address: str | None) -> None:
    import ray

    # Told to have no dashboard and no statistics, Ray still starts the dashboard's process, which
    # asks the clouds' metadata services where it is. No setting prevents that.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(address or "local", include_dashboard=False, logging_level=logging.ERROR)
