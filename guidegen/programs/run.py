"""One run of a program: what all of its branches and nested programs share."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from guidegen.engine.engine import Engine, OnProgress
from guidegen.programs.caller import run_on, running_loop

T = TypeVar("T")


class Run:
    """A run's engine and options, and the means to stop all of its work.

    It is stopped only on the model's event loop. `options` are the checked `RunOptions`.
    """

    def __init__(self, engine: Engine, options: Mapping[str, Any]) -> None:
        self.engine = engine
        self.options: Mapping[str, Any] = {"seed": secrets.randbits(64), **options}
        self.task: asyncio.Task[Any] | None = None
        """The task that executes the program."""
        self.error: BaseException | None = None
        self.is_stopped = False
        self.calls_by_name: Counter[str | None] = Counter()
        """How many calls of each name were begun, in all branches and nested programs."""
        self._calling: set[asyncio.Task[Any] | None] = set()
        self._sent: set[asyncio.Task[Any]] = set()  # those that work for the caller's loop

    @property
    def _loop(self) -> asyncio.AbstractEventLoop:
        assert self.task
        return self.task.get_loop()

    @property
    def on_progress(self) -> OnProgress | None:
        """The callback for the engine, which calls the caller's own on the model's loop."""

        def post(done: int, total: int) -> None:
            self._loop.call_soon_threadsafe(self._report_progress, done, total)

        return post if "on_progress" in self.options else None

    async def use_engine(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` on the model's loop, which owns the engine. Stopping the run cancels it."""
        if self.is_stopped:
            raise asyncio.CancelledError
        if running_loop() is not self._loop:
            return await self._use_engine_from_another_loop(work)
        self._calling.add(task := asyncio.current_task())
        try:
            return await work()
        finally:
            self._calling.discard(task)

    def stop(self, error: BaseException | None = None) -> None:
        """Cancel the program and every call that its branches are in. The first error is kept."""
        self.error, self.is_stopped = self.error or error, True
        for task in {self.task, *self._calling}:
            if task:
                task.cancel()

    async def wait_for_cancelled_calls(self) -> None:
        """After `stop`, let the calls of a program on the caller's loop record their text."""
        if self._sent:
            await asyncio.wait(self._sent)

    async def _use_engine_from_another_loop(self, work: Callable[[], Awaitable[T]]) -> T:
        started: list[asyncio.Task[Any]] = []

        async def call() -> T:
            if task := asyncio.current_task():
                started.append(task)
                self._sent.add(task)
                task.add_done_callback(self._sent.discard)
            return await self.use_engine(work)

        async def wait_for_call() -> None:
            if started:
                await asyncio.wait(started)

        try:
            return await run_on(self._loop, call())
        except asyncio.CancelledError:
            # The program cancelled only this call, and may go on. The call must end first, or its
            # text would be streamed and recorded after the program's next steps.
            if not self.is_stopped:
                await run_on(self._loop, wait_for_call())
            raise

    def _report_progress(self, done: int, total: int) -> None:
        try:
            self.options["on_progress"](done, total)
        except Exception as error:
            self.stop(error)
