"""Waiting for state that another thread changes, from sync and from async code."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")


class Signal:
    """A condition variable that both threads and coroutines can wait on.

    It uses only plain locks. Ctrl-C can land inside the methods of a Future or a Condition and
    leave their lock held, which would hang the model's thread, and then `Model.close`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiters: list[Callable[[], object]] = []

    def notify(self) -> None:
        """Wake every waiter. Call it after each change of the state."""
        with self._lock:
            waiters, self._waiters = self._waiters, []
        for wake in waiters:
            with suppress(RuntimeError):  # The waiter's event loop has closed.
                wake()

    def wait(self, poll: Callable[[], T | None]) -> T:
        """Block until `poll` returns something other than None, and return that."""
        gate = threading.Lock()
        gate.acquire()
        while (answer := self._poll(poll, gate.release)) is None:
            gate.acquire()
        return answer

    async def wait_async(self, poll: Callable[[], T | None]) -> T:
        """Do as `wait` does, without blocking the event loop."""
        gate = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, gate.set)
        while (answer := self._poll(poll, wake)) is None:
            await gate.wait()
            gate.clear()
        return answer

    def until(self, is_ready: Callable[[], bool]) -> None:
        """Block until `is_ready` is true."""
        self.wait(lambda: is_ready() or None)

    async def until_async(self, is_ready: Callable[[], bool]) -> None:
        """Do as `until` does, without blocking the event loop."""
        await self.wait_async(lambda: is_ready() or None)

    def _poll(self, poll: Callable[[], T | None], wake: Callable[[], object]) -> T | None:
        with self._lock:
            if (answer := poll()) is None:
                self._waiters.append(wake)
            return answer
