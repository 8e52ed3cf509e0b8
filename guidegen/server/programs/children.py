"""The server's side of child processes: starting them, exchanging messages, and killing them."""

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
    """The server's connection to one child. It also keeps the child's totals and deadline."""

    def __init__(self, streams: Streams, deadline: asyncio.Timeout) -> None:
        self._reader, self._writer = streams
        self._deadline = deadline
        self.totals = limits.TotalsCounter()

    async def send(self, message: Any) -> None:
        body = wire.encode(message)
        self.totals.add("bytes of arguments and captures", len(body))
        self._writer.write(wire.framed(body))
        await self._writer.drain()

    async def receive(self) -> tuple[str | None, list[Any], list[Any]]:
        """Return the child's next message, as `(site, pieces, step)`.

        `site` is the template's line, `pieces` is the text written since the last message, and
        `step` is what the child asks for, as `[name, *arguments]`.
        """
        await asyncio.sleep(0)  # Reading buffered data would not yield to other tasks.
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
        """Pause the template's deadline, so that time inside this block does not count."""
        now = asyncio.get_running_loop().time
        left = (self._deadline.when() or 0) - now()
        self._deadline.reschedule(None)
        yield
        self._deadline.reschedule(now() + left)


class ChildProcesses:
    """Starts a child process for each template. It may be used from any thread's event loop.

    The fork server is not started until the first template comes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fork_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._is_closed = False

    @asynccontextmanager
    async def start(
        self, template: str, inputs: Mapping[str, Any] | None
    ) -> AsyncIterator[ChildConnection]:
        """Start a child, send it the template and its inputs, and give the connection to it.

        The child is killed when the block ends, whatever it is doing. If it runs out of time or
        dies first, TemplateError is raised.
        """
        job = {"seconds": limits.CPU_SECONDS, "bytes": limits.MEMORY_BYTES}
        connected = self._forked() if CAN_FORK else _spawned()
        deadline = asyncio.timeout(limits.WALL_SECONDS)
        try:
            async with connected as streams, deadline:
                child = ChildConnection(streams, deadline)
                await child.send(job | {"template": template, "inputs": inputs})
                yield child
        except TimeoutError:
            if not deadline.expired():
                raise
            raise limits.exceeded(f"{limits.WALL_SECONDS:g} seconds of its own") from None
        except (asyncio.IncompleteReadError, ConnectionError):
            raise limits.exceeded(
                f"{limits.CPU_SECONDS:g} seconds of processor time or "
                f"{limits.MEMORY_BYTES // 2**20} MB of memory"
            ) from None

    def close(self) -> None:
        """Stop the fork server, and wait until it and every child have ended."""
        with self._lock:
            self._is_closed = True
            self._stop_fork_server()

    @asynccontextmanager
    async def _forked(self) -> AsyncIterator[Streams]:
        """Have the fork server start a child, which is killed when this block ends."""
        with ExitStack() as stack:
            connection, child_connection = map(stack.enter_context, socket.socketpair())
            _lifeline, child_lifeline = map(stack.enter_context, socket.socketpair())
            with self._lock, child_connection, child_lifeline:
                socket.send_fds(
                    self._control_socket(),
                    [b"."],
                    [child_connection.fileno(), child_lifeline.fileno()],
                )
            reader, writer = await asyncio.open_connection(sock=connection.dup())
            stack.callback(writer.transport.abort)
            yield reader, writer

    def _control_socket(self) -> socket.socket:
        """Return the socket to the fork server, which is started first if it is not running."""
        if self._is_closed:
            raise TemplateError("The server is shutting down.")
        if self._fork_server is None or self._fork_server[0].poll() is not None:
            self._stop_fork_server()
            control, far_end = socket.socketpair()
            control.setblocking(False)
            with far_end:
                process = subprocess.Popen(
                    _command("fork_server"),
                    stdin=far_end.fileno(),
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
    """Start a child as a new interpreter, on a system that has no `fork`."""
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
    """Return a child's environment: the server's import path, one thread, and no secrets."""
    return {
        **{name: os.environ[name] for name in _NEEDED_VARIABLES if name in os.environ},
        "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",  # Each further arena would take a quarter of the memory limit.
    }
