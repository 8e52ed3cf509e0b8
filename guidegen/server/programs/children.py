"""Starting children, talking to them, and ending them."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from guidegen.errors import TemplateError
from guidegen.server.programs import limits, wire

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CAN_FORK = hasattr(os, "fork")

_NEEDED_VARIABLES = ("LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "SYSTEMROOT", "TEMP", "USERPROFILE")
_SECONDS_TO_END = 5


class ChildConnection:
    """The server's end of the line. Each message is `[site, pieces of text, step]`."""

    def __init__(self, streams: Streams, clock: asyncio.Timeout) -> None:
        self._reader, self._writer = streams
        self._clock = clock
        self.totals = limits.TotalsCounter()

    async def send(self, message: Any) -> None:
        body = wire.encode(message)
        self.totals.add("bytes of arguments and captures", len(body))
        self._writer.write(wire.framed(body))
        await self._writer.drain()

    async def receive(self) -> tuple[str | None, list[Any], list[Any]]:
        await asyncio.sleep(0)  # Reading what has arrived already gives nobody else a turn.
        [size] = wire.HEADER.unpack(await self._reader.readexactly(wire.HEADER.size))
        limits.check(size, limits.MESSAGE_BYTES, "bytes for one call")
        self.totals.add("bytes of arguments and captures", size)
        with suppress(ValueError, RecursionError):
            match json.loads(await self._reader.readexactly(size)):
                case [str() | None as site, list(pieces), list(step)]:
                    return site, pieces, step
        raise wire.protocol_error()

    @asynccontextmanager
    async def waiting_for_model(self) -> AsyncIterator[None]:
        """Time inside does not count against the template."""
        now = asyncio.get_running_loop().time
        left = (self._clock.when() or 0) - now()
        self._clock.reschedule(None)
        yield
        self._clock.reschedule(now() + left)


class ChildProcesses:
    """Serves any thread's event loop. Nothing is started before the first template comes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fork_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._is_closed = False

    @asynccontextmanager
    async def start(
        self, template: str, inputs: Mapping[str, Any] | None
    ) -> AsyncIterator[ChildConnection]:
        """A child that has been given its job. It is killed on leaving, whatever it is doing."""
        job = {"seconds": limits.CPU_SECONDS, "bytes": limits.MEMORY_BYTES}
        connected = self._forked() if CAN_FORK else _spawned()
        clock = asyncio.timeout(limits.WALL_SECONDS)
        try:
            async with connected as streams, clock:
                child = ChildConnection(streams, clock)
                await child.send(job | {"template": template, "inputs": inputs})
                yield child
        except TimeoutError:
            if not clock.expired():
                raise
            raise limits.exceeded(f"{limits.WALL_SECONDS:g} seconds of its own") from None
        except (asyncio.IncompleteReadError, ConnectionError):
            raise limits.exceeded(
                f"{limits.CPU_SECONDS:g} seconds of processor time or "
                f"{limits.MEMORY_BYTES // 2**20} MB of memory"
            ) from None

    def close(self) -> None:
        """Returns when every child has ended."""
        with self._lock:
            self._is_closed = True
            self._stop_fork_server()

    @asynccontextmanager
    async def _forked(self) -> AsyncIterator[Streams]:
        with ExitStack() as stack:
            line, far_line = map(stack.enter_context, socket.socketpair())
            _lifeline, child_lifeline = map(stack.enter_context, socket.socketpair())
            with self._lock, far_line, child_lifeline:
                socket.send_fds(
                    self._control(), [b"."], [far_line.fileno(), child_lifeline.fileno()]
                )
            reader, writer = await asyncio.open_connection(sock=line.dup())
            stack.callback(writer.transport.abort)
            yield reader, writer

    def _control(self) -> socket.socket:
        if self._is_closed:
            raise TemplateError("The server is shutting down.")
        if self._fork_server is None or self._fork_server[0].poll() is not None:
            self._stop_fork_server()
            control, far = socket.socketpair()
            control.setblocking(False)
            with far:
                process = subprocess.Popen(
                    _command("fork_server"),
                    stdin=far.fileno(),
                    env=_environment(),
                    start_new_session=True,
                )
            self._fork_server = process, control
        return self._fork_server[1]

    def _stop_fork_server(self) -> None:
        if self._fork_server:
            (process, control), self._fork_server = self._fork_server, None
            control.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
            process.kill()
            process.wait()


@asynccontextmanager
async def _spawned() -> AsyncIterator[Streams]:
    """Where there is no fork, each child is a new interpreter."""
    process = await asyncio.create_subprocess_exec(
        *_command("child"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_environment()
    )
    assert process.stdout and process.stdin
    try:
        yield process.stdout, process.stdin
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def _command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", f"{__package__}.{module}"]


def _environment() -> dict[str, str]:
    """Enough to import what the server imported, on one thread. No key or token is passed on."""
    return {
        **{name: os.environ[name] for name in _NEEDED_VARIABLES if name in os.environ},
        "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",  # Each further arena would take a quarter of the memory limit.
    }
