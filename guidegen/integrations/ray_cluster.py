"""Joining a Ray cluster, or starting a private one that talks to nothing but this machine."""

import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from guidegen.backends.threads import thread_count
from guidegen.errors import InputError, ModelError, describe

LOCAL = "local"

_CONNECT_SECONDS = 10
_OBJECT_STORE_BYTES = 200 * 2**20  # It holds only the batches under way.


def import_ray() -> ModuleType:
    try:
        import ray
    except ImportError:
        raise ModelError("This needs Ray. Run: pip install 'guidegen[ray]'") from None
    return ray


@contextmanager
def connected(address: str, use_gpus: bool = True) -> Iterator[None]:
    """`address` is `local`, or what `ray.init` takes."""
    ray = import_ray()
    place = None if address in (LOCAL, "auto") else _host_and_port(address)
    with ExitStack() as stack:
        try:
            if place:  # Ray itself would try a wrong address for minutes.
                socket.create_connection(place, _CONNECT_SECONDS).close()
            if address == LOCAL or (place and place[0] in ("localhost", "127.0.0.1", "::1")):
                stack.enter_context(_on_loopback())
            own = stack.enter_context(_private(use_gpus)) if address == LOCAL else {}
            stack.callback(ray.shutdown)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **own)
        except Exception as error:
            raise _cannot_join(address, error) from error
        yield


def share_out(count: int | None, use_gpus: bool) -> tuple[int, dict[str, float]]:
    """How many workers, and what each asks for. The default is one a GPU, or else one a machine."""
    ray = import_ray()
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if use_gpus and (gpus := int(sum(machine.get("GPU", 0) for machine in machines))):
        count = count or gpus
        return count, {"num_cpus": 0, "num_gpus": _share(1, math.ceil(count / gpus))}
    cores = [machine["CPU"] for machine in machines if machine.get("CPU")] or [1]
    free = ray.available_resources().get("CPU", 0) / len(cores)  # Other jobs may hold the rest.
    count = count or len(cores)
    return count, {"num_cpus": _share(min(*cores, max(free, 1)), math.ceil(count / len(cores)))}


def _share(amount: float, takers: int) -> float:
    """Ray takes whole numbers, or fractions below 1."""
    return amount // takers or math.floor(1000 * amount / takers) / 1000


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Otherwise Ray finds its address with a socket to 8.8.8.8, and listens on every interface."""
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),  # It works on Linux too.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # That was read on import.
    ):
        yield


@contextmanager
def _private(use_gpus: bool) -> Iterator[dict[str, Any]]:
    """The arguments for `ray.init`, with the settings for which it has none."""
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
        # This process asks cloud metadata services who hosts it, even with the dashboard and the
        # usage statistics off. Nothing here needs it.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield {
            "include_dashboard": False,
            "object_store_memory": _OBJECT_STORE_BYTES,
            "num_cpus": thread_count(),
            "num_gpus": None if use_gpus else 0,
            "resources": {"TPU": 0},  # Ray would ask a metadata service about any that it found.
        }


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port and parts.scheme in ("", "ray"):
            return parts.hostname, parts.port
    raise InputError(
        f'"{address}" is no Ray address. Give local, auto, HOST:PORT or ray://HOST:PORT.'
    )


def _cannot_join(address: str, error: Exception) -> ModelError:
    cause = describe(error).partition("\n")[0].rstrip(".")
    if address == LOCAL:
        return ModelError(f"Cannot start Ray: {cause}.")
    return ModelError(f'Cannot join the Ray cluster at "{address}": {cause}. See `ray status`.')
