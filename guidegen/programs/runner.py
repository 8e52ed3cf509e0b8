"""Runs programs as coroutines on one thread, whatever thread or event loop the caller is on."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from guidegen.backends.threads import dismiss_workers
from guidegen.engine.engine import Engine
from guidegen.errors import DeadlineError, InputError, ModelError, TemplateError
from guidegen.programs.program import Program
from guidegen.programs.run import Run
from guidegen.programs.stream import Channel
from guidegen.programs.transcript import Transcript
from guidegen.records.result import Result

Cancel = Callable[[], None]

# Threads start only when needed. There are enough for every row to run nested programs.
_FUNCTION_THREADS = 1024
_ROWS_AHEAD = 8  # times the engine's concurrency: how far `map` may run ahead of one slow row


class Runner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pool = ThreadPoolExecutor(_FUNCTION_THREADS, thread_name_prefix="guidegen-function")
        self._loop = asyncio.new_event_loop()
        self._runs: set[Run] = set()
        self._lock = threading.RLock()
        self._is_closed = False
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="guidegen-programs", daemon=True)
        self._thread.start()

    def start(
        self, program: Program, inputs: Any, settings: Mapping[str, Any], *, streamed: bool
    ) -> tuple[Channel, Cancel]:
        """Begin a run. Whatever happens to it, the channel will get a Result."""
        if threading.current_thread() is self._thread:
            raise TemplateError(
                "A program cannot start another run on its own model, which would wait for it. "
                "Use p.fork(), or await the other program: `await other(p, ...)`."
            )
        if os.getpid() != self._process:
            raise ModelError("A model's threads do not survive a fork. Load it in each process.")
        dismiss_workers()
        channel = Channel()
        run = Run(self._engine, self._pool, settings, channel.put if streamed else None)
        with self._lock:
            if self._is_closed:
                raise ModelError("The model is closed. Load it again.")
            self._loop.call_soon_threadsafe(self._begin, run, program, inputs, channel)
        return channel, partial(self._post, run.stop)

    def map(
        self, program: Program, rows: Iterable[Any], settings: Mapping[str, Any]
    ) -> Iterator[Result]:
        """Results in the order of `rows`, which are read only as far as keeps the engine busy."""
        pending: deque[tuple[Channel, Cancel]] = deque()
        ended: SimpleQueue[None] = SimpleQueue()  # one for each run that has ended
        running = 0
        source, failure = iter(rows), None
        most = self._engine.concurrency
        try:
            while True:
                while running < most and len(pending) < _ROWS_AHEAD * most and not failure:
                    try:
                        row = next(source)
                    except Exception as error:  # Rows before a bad one still get their results.
                        failure = error
                    else:
                        pending.append(self.start(program, row, settings, streamed=False))
                        running += pending[-1][0].outcome(partial(ended.put, None)) is None
                if not pending and failure:
                    break
                if pending and ended.empty() and (result := pending[0][0].result) is not None:
                    pending.popleft()
                    yield result
                else:
                    ended.get()
                    running -= 1
        finally:
            for _, cancel in pending:
                cancel()
        if failure and not isinstance(failure, StopIteration):
            raise failure

    def close(self) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            self._post(self._loop.stop)
        # The collector may close a dropped model from any thread, and those of a model cannot wait.
        if not threading.current_thread().name.startswith("guidegen-"):
            self._thread.join()

    def _post(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has ended, and every run with it.
            self._loop.call_soon_threadsafe(callback)

    def _serve(self) -> None:
        self._loop.run_forever()
        for run in list(self._runs):
            run.stop(ModelError("The model was closed during this run."))
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._engine.close()
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._loop.close()

    def _begin(self, run: Run, program: Program, inputs: Any, channel: Channel) -> None:
        def end(_: object) -> None:
            if deadline:
                deadline.cancel()
            run.stop()  # Branches that nobody awaited may still be in a call.
            self._runs.remove(run)
            channel.finish(run.result())

        deadline = None
        if seconds := run.settings.get("timeout"):
            late = DeadlineError(f"The run took more than its timeout of {seconds:g} seconds.")
            deadline = self._loop.call_later(seconds, run.stop, late)
        self._runs.add(run)
        run.task = self._loop.create_task(_execute(run, program, inputs))
        run.task.add_done_callback(end)


async def _execute(run: Run, program: Program, inputs: Any) -> None:
    try:
        if not isinstance(inputs, Mapping):
            raise InputError(
                f'Inputs must be a dict of names and values, such as {{"text": ...}}, '
                f"not {inputs!r:.60}."
            )
        run.returned = await program.execute(Transcript(run), inputs)
    except asyncio.CancelledError:
        if not run.is_stopped:
            run.error = TemplateError("Something that the program awaited was cancelled.")
    except BaseException as error:  # SystemExit too, which would otherwise end every other run.
        run.error = run.error or error
