"""Starts or joins Ray. The only module that imports it."""

import ipaddress
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from cogo_engine.errors import CogoError, brief

_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE_BYTES = 256 << 20  # images travel through the run's folder, not through Ray


def require() -> Any:
    try:
        import ray
    except ImportError as error:
        raise CogoError(
            f"--workers and --ray-address need Ray, which cannot be imported ({brief(error)}). "
            "Run: pip install ray"
        ) from error
    return ray


@contextmanager
def on_loopback() -> Iterator[None]:
    """A Ray started in here listens only on this machine, and contacts no other."""
    require()
    from ray._private import node, ray_constants

    with (
        patch.dict(os.environ, _PRIVATE),
        # Otherwise Ray replaces 127.0.0.1 with the machine's own address.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and statistics off, its process asks cloud metadata servers.
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def connected(address: str | None, cpus: int, gpus: int) -> Iterator[Any]:
    """Joins the Ray at `address`; or else the caller's own; or else starts one of this size."""
    ray = require()
    address = None if address == "local" else address  # Ray's word for starting one
    if ray.is_initialized():
        if address:
            raise CogoError("This process is already connected to Ray. Remove ray_address.")
        yield ray
        return
    with ExitStack() as stack:
        if address is None or _is_loopback(address):
            stack.enter_context(on_loopback())
        size = {"num_cpus": cpus, "num_gpus": gpus, "object_store_memory": _OBJECT_STORE_BYTES}
        own = {} if address else size | {"include_dashboard": False}
        try:
            ray.init(address or "local", **own, **_QUIET)
        except Exception as error:
            what = f"reach Ray at {address}" if address else "start Ray"
            raise CogoError(
                f"Cannot {what}: {brief(error)}. Check it with 'ray status', or run without it."
            ) from error
        stack.callback(ray.shutdown)
        yield ray


def _is_loopback(address: str) -> bool:
    host = urlsplit(address if "//" in address else f"//{address}").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
