"""A run's chunks and result on their way from the model's threads to a sync or async reader."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Literal, Self, TypeVar

from guidegen.errors import InputError
from guidegen.programs.caller import Caller, check_can_block
from guidegen.programs.signals import Signal
from guidegen.records.outputs import Chunk
from guidegen.records.result import Result

T = TypeVar("T")


def should_raise(errors: str) -> bool:
    """Check an `errors` argument, and return whether it asks for a run's error to be raised."""
    if errors not in ("raise", "return"):
        raise InputError(f'errors must be "raise" or "return", not {errors!r}.')
    return errors == "raise"


class RunHandle:
    """The reader's end of a run. Its queue of chunks has no bound, so the model never waits."""

    def __init__(
        self,
        caller: Caller,
        model_loop: asyncio.AbstractEventLoop,
        cancel: Callable[[], None],
        on_finish: Callable[[], None] | None,
    ) -> None:
        self.caller = caller
        self._model_loop = model_loop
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
        if self.result is None:
            check_can_block(self._model_loop)
            if not self._is_cancelled:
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

    def result(self, *, errors: Literal["raise", "return"] = "raise") -> Result:
        """Wait for the run to end. In async code, use `await stream`.

        Args:
            errors: With `"return"`, a run that failed gives what it had done, with `error` set.

        Returns:
            The run's result. After `cancel`, it holds what had been streamed.

        Raises:
            GuidegenError: The run failed. A Python program's own exception is raised unchanged.

        Examples:
            >>> gg.scripted({"city": "Paris"}).stream("{{ gen('city') }}").result()["city"]
            'Paris'
        """
        raises = should_raise(errors)
        try:
            result = self._handle.wait(self._result)
        except BaseException:  # such as Ctrl-C
            self.cancel()
            raise
        if result.error and raises:
            raise result.error
        return result

    def __await__(self) -> Generator[Any, None, Result]:
        try:
            yield from self._handle.wait_async(self._result).__await__()
        except asyncio.CancelledError:
            yield from self._cancel_and_clean_up().__await__()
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
        await self._cancel_and_clean_up()

    async def _cancel_and_clean_up(self) -> None:
        self.cancel()
        await self._handle.caller.end_functions()

    def _result(self) -> Result | None:
        return self._handle.result
