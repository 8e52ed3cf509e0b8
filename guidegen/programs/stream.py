"""The threaded streamer: a run's chunks as they become final, for sync and async readers."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from guidegen.records.outputs import Chunk
from guidegen.records.result import Result

T = TypeVar("T")


class Channel:
    """Chunks on their way to the reader. It has no bound, so that no writer ever waits.

    Readers touch only plain locks. Ctrl-C can land inside a Future's or a Condition's methods and
    leave their lock held, which would hang the run's thread, and then `close`.
    """

    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._lock = threading.Lock()
        self._sleepers: list[Callable[[], object]] = []
        self.result: Result | None = None

    def put(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._wake()

    def finish(self, result: Result) -> None:
        self.result = result
        self._wake()

    def take(self, wake: Callable[[], object]) -> Chunk | Result | None:
        """The next chunk, and after the last, the result. After None, wait for `wake`."""
        with self._lock:
            result = self.result
            if self._chunks:
                return self._chunks.popleft()
            if result is None:
                self._sleepers.append(wake)
            return result

    def outcome(self, wake: Callable[[], object]) -> Result | None:
        """Like `take`, but it leaves the chunks."""
        with self._lock:
            result = self.result
            if result is None:
                self._sleepers.append(wake)
            return result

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
            result = _wait(self._channel.outcome)
        except BaseException:  # Ctrl-C
            self.cancel()
            raise
        if result.error:
            raise result.error
        return result

    def __await__(self) -> Generator[Any, None, Result]:
        try:
            yield from _wait_async(self._channel.outcome).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if isinstance(taken := _wait(self._channel.take), Chunk):
            return taken
        self.result()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if isinstance(taken := await _wait_async(self._channel.take), Chunk):
            return taken
        self.result()
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()


def _wait(ask: Callable[[Callable[[], object]], T | None]) -> T:
    gate = threading.Lock()
    gate.acquire()
    while (answer := ask(gate.release)) is None:
        gate.acquire()
    return answer


async def _wait_async(ask: Callable[[Callable[[], object]], T | None]) -> T:
    gate = asyncio.Event()
    wake = partial(asyncio.get_running_loop().call_soon_threadsafe, gate.set)
    while (answer := ask(wake)) is None:
        await gate.wait()
        gate.clear()
    return answer
