"""Starting Ray, or connecting to it, with no usage reports, no dashboard, and no question to a cloud's metadata server.

`python -m mucil_jax.runtime.ray_start ARGUMENTS` is `ray start ARGUMENTS` with the same precautions.

Ray has no public switch for some of this, so private names are used. tests/cluster watches every address that Ray binds
or calls, and the extra `ray` admits only the releases that passed.
"""

import argparse
import contextlib
import importlib
import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from mucil_jax.errors import Argument, InputError, ResourceError
from mucil_jax.runtime.cluster import LOCAL
from mucil_jax.runtime.progress import log


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    """Sets some of the environment for a while. `mock.patch.dict` would empty all of it under other threads."""
    before = {name: os.environ[name] for name in values.keys() & os.environ.keys()}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def _without_reports() -> Iterator[None]:
    """Turns usage reports off, and keeps the dashboard's process from starting.

    `include_dashboard=False` still starts that process, and even with reports off it asks 169.254.169.254 and
    metadata.google.internal which cloud it is in.
    """
    with _variables({"RAY_USAGE_STATS_ENABLED": "0"}), mock.patch("ray._private.node.Node.start_api_server"):
        yield


@contextlib.contextmanager
def _private_to_this_account() -> Iterator[str]:
    """Has a new Ray listen on loopback alone, and demand a new token. Yields a private folder for its sockets and logs.

    Ray otherwise replaces 127.0.0.1 by the address that leads to 8.8.8.8, and then listens on every interface.
    """
    core = importlib.import_module("ray._raylet")

    def read_variables() -> None:
        core.Config.initialize("")
        core.AuthenticationTokenLoader.instance().reset_cache()

    variables = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this is what keeps Ray to loopback.
    }
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        stack.callback(read_variables)
        stack.enter_context(_variables(variables))
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        read_variables()
        yield str(Path(folder, "r"))  # Ray opens its own folder to everyone. A socket's path must be short.


def _warn(report: dict[str, Any], *_: object, **__: object) -> None:
    """Passes on the start of Ray's news, as of a dead worker. Ray would print it among the answers."""
    for line in report["lines"]:
        log.warning("Ray says: %s.", ". ".join(line.split(". ")[:2]).strip().rstrip("."))


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects to a cluster, or starts a `local` one that ends with the block or with this process.

    A program that has called `ray.init` itself keeps its connection, and must name it as `auto`.
    """
    import ray

    if ray.is_initialized():
        if address != "auto":
            raise InputError("This program is connected to Ray already. Set ", Argument("ray"), " to auto.")
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(_without_reports())
        own = {}
        if address == LOCAL:
            folder = stack.enter_context(_private_to_this_account())
            own = {"_node_ip_address": "127.0.0.1", "_temp_dir": folder, "include_dashboard": False}
        stack.enter_context(mock.patch("ray._private.worker.print_to_stdstream", _warn))
        stack.callback(ray.shutdown)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        log.info("Starting Ray." if own else "Connecting to Ray.")
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **own)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            advice = "" if own else " This machine must be one of its nodes, and have its token."
            raise ResourceError(f"Cannot use Ray at {address}: {str(error).strip().rstrip('.')}.{advice}") from error
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own there.
        yield


def main() -> None:
    """Runs `ray start`. It needs the node's address, which Ray would find by asking for the route to 8.8.8.8."""
    from ray.scripts.scripts import start

    parser = argparse.ArgumentParser(description="Starts a node, as `ray start` does.", allow_abbrev=False)
    parser.add_argument("--node-ip-address", required=True)
    own = parser.parse_known_args()[0].node_ip_address
    with (
        _without_reports(),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True),
        mock.patch("ray._private.services.node_ip_address_from_perspective", return_value=own),
    ):
        start([*sys.argv[1:], *["--include-dashboard=false"] * ("--head" in sys.argv)])


if __name__ == "__main__":
    main()
