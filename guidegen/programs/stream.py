"""A run's chunks and result on their way from the model's threads to a sync or async reader."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar

from guidegen.programs.caller import Caller
from guidegen.programs.signals import Signal
from guidegen.records.outputs import Chunk
from guidegen.records.result import Result

T = TypeVar("T")


class RunHandle:
    """The reader's end of a run. Its queue of chunks has no bound, so the model never waits."""

    def __init__(
        self, caller: Caller, cancel: Callable[[], None], on_finish: Callable[[], None] | None
    ) -> None:
        self.caller = caller
        self.result: Result | None = None
        self._on_finish = on_finish
        self._cancel = cancel
        self._is_cancelled = False
        self._chunks: deque[Chunk] = deque()
        self._changed = Signal()

    def put(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._changed.notify()

    def finish(self, result: Result) -> None:
        self.result = result
        self._changed.notify()
        on_finish, self._on_finish = self._on_finish, None  # It may refer back to this handle.
        if on_finish:
            on_finish()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._cancel()

    def take(self) -> Chunk | Result | None:
        """Remove and return the next chunk, or after the last one return the result."""
        result = self.result  # It is read first, since chunks may arrive until it is set.
        return self._chunks.popleft() if self._chunks else result

    def wait(self, poll: Callable[[], T | None]) -> T:
        """Block until `poll`, which looks at this handle, returns something."""
        if self.result is None and not self._is_cancelled:
            self.caller.note_blocking()
        return self._changed.wait(poll)

    async def wait_async(self, poll: Callable[[], T | None]) -> T:
        """Do as `wait` does, without blocking the event loop."""
        self.caller.note_awaiting()
        answer = await self._changed.wait_async(poll)
        if isinstance(answer, Result):
            await self.caller.wait_for_functions()
        return answer


class Stream:
    """A run that is under way. Iterate over it for its chunks, with `for` or `async for`.

    `await stream` and `stream.result()` give its `Result`. Leaving its `with` block, or dropping
    it, cancels what is left of the run. The run's error is raised after the chunks that came before
    it, and again by `result()`.

    Examples:
        >>> lm = gg.scripted({"city": "Paris"})
        >>> with lm.stream("Capital: {{ gen('city') }}") as stream:
        ...     [(chunk.name, chunk.text) for chunk in stream]
        [(None, 'Capital: '), ('city', 'Paris')]
    """

    def __init__(self, handle: RunHandle, owner: object) -> None:
        self._handle = handle
        self._cancel = weakref.finalize(self, handle.cancel)
        self._owner = owner  # A model closes when it is dropped, so its streams hold on to it.

    def cancel(self) -> None:
        """Stop the run. The call that is under way ends with the finish reason `cancelled`.

        Examples:
            >>> stream = lm.stream("Once upon a time{{ gen('story') }}")
            >>> first = next(stream)
            >>> stream.cancel()
            >>> story_so_far = stream.result().text
        """
        self._cancel()

    def result(self) -> Result:
        """Wait for the run to end. In async code, use `await stream`.

        Returns:
            The run's result. After `cancel`, it holds what had been streamed.

        Raises:
            GuidegenError: The run failed. A Python program's own exception is raised unchanged.

        Examples:
            >>> gg.scripted({"city": "Paris"}).stream("{{ gen('city') }}").result()["city"]
            'Paris'
        """
        try:
            result = self._handle.wait(self._result)
        except BaseException:  # such as Ctrl-C
            self.cancel()
            raise
        if result.error:
            raise result.error
        return result

    def __await__(self) -> Generator[Any, None, Result]:
        try:
            yield from self._handle.wait_async(self._result).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if isinstance(taken := self._handle.wait(self._handle.take), Chunk):
            return taken
        self.result()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if isinstance(taken := await self._handle.wait_async(self._handle.take), Chunk):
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

    def _result(self) -> Result | None:
        return self._handle.result
