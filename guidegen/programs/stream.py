"""The threaded streamer: a run's chunks as they become final, for sync and async readers."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self

from guidegen.records.outputs import Chunk
from guidegen.records.result import Result


class Channel:
    """Chunks on their way to the reader. It has no bound, so that no writer ever waits."""

    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._lock = threading.Lock()
        self._sleepers: list[Callable[[], object]] = []
        self.outcome: Future[Result] = Future()
        self.outcome.set_running_or_notify_cancel()  # A reader that stops waiting cannot cancel it.
        self.outcome.add_done_callback(lambda _: self._wake())

    def put(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._wake()

    def take(self, wake: Callable[[], object]) -> Chunk | bool:
        """The next chunk, or whether more may come. If so, `wake` is called when to ask again."""
        with self._lock:
            has_ended = self.outcome.done()
            if self._chunks:
                return self._chunks.popleft()
            if not has_ended:
                self._sleepers.append(wake)
            return not has_ended

    def _wake(self) -> None:
        with self._lock:
            sleepers, self._sleepers = self._sleepers, []
        for wake in sleepers:
            with suppress(RuntimeError):  # The reader's event loop has closed.
                wake()


class Stream:
    """A run under way. Leaving its `with` block, or dropping it, cancels what is left of the run.

    The run's error is raised after the chunks that came before it, and again by `result()`.
    """

    def __init__(self, channel: Channel, cancel: Callable[[], None], owner: object) -> None:
        self._channel = channel
        self._cancel = weakref.finalize(self, cancel)
        self._owner = owner  # A model closes when it is dropped, so its streams hold on to it.

    def cancel(self) -> None:
        """Stop the run. The call under way ends with the finish reason `cancelled`."""
        self._cancel()

    def result(self) -> Result:
        """Wait for the run's end."""
        try:
            result = self._channel.outcome.result()
        except BaseException:  # Ctrl-C
            self.cancel()
            raise
        if result.error:
            raise result.error
        return result

    def __await__(self) -> Generator[Any, None, Result]:
        try:
            yield from asyncio.wrap_future(self._channel.outcome).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        gate = threading.Lock()
        gate.acquire()
        while (taken := self._channel.take(gate.release)) is True:
            gate.acquire()
        if isinstance(taken, bool):
            self.result()
            raise StopIteration
        return taken

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        gate = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, gate.set)
        while (taken := self._channel.take(wake)) is True:
            await gate.wait()
            gate.clear()
        if isinstance(taken, bool):
            self.result()
            raise StopAsyncIteration
        return taken

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()
