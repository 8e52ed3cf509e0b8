"""The one loop, on the one thread that owns the back end."""

import asyncio
import copy
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from guidegen.backends.backend import Backend, Feed, Logits, OutOfMemory
from guidegen.backends.threads import dismiss_workers
from guidegen.engine.drafting.speculator import Speculator
from guidegen.engine.drafting.verification import announce_rows, read_rows
from guidegen.engine.local.overflow import Window
from guidegen.engine.local.scheduler import Batch, Scheduler
from guidegen.engine.local.sequence import Sequence
from guidegen.errors import GuidegenError, ModelError, describe

T = TypeVar("T")

_IDLE_SECONDS = 0.02  # more than a program takes between two calls
_Action = Callable[[Sequence, Feed, list[Logits]], None]


@dataclass(eq=False)
class _Job:
    """Sequences that one task waits for. If one fails, the others are dropped."""

    unfinished: dict[Sequence, None]
    outcome: Future[None] = field(default_factory=Future)


class Loop:
    """Other threads reach the scheduler and the back end only through the inbox."""

    def __init__(self, backend: Backend, window: Window | None, speculator: Speculator) -> None:
        self._backend = backend
        self._speculator = speculator
        self._scheduler = Scheduler(backend, window)
        self._jobs: dict[Sequence, _Job] = {}
        self._passes = 0
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="guidegen-engine", daemon=True)
        self._thread.start()

    async def run(self, sequences: Collection[Sequence]) -> None:
        """Compute these until all are done. Cancelling drops them before the next pass."""
        job = _Job({sequence: None for sequence in sequences if not sequence.is_done})
        if not job.unfinished:
            return
        self._inbox.put(partial(self._start, job))
        try:
            await asyncio.wrap_future(job.outcome)
        except asyncio.CancelledError:
            self._inbox.put(partial(self._end, job))
            raise

    async def between_passes(self, work: Callable[[Backend], T]) -> T:
        """Do other work with the back end, on its thread."""
        outcome: Future[T] = Future()

        def message() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work(self._backend))
                except Exception as error:
                    outcome.set_exception(_as_ours(error))

        self._inbox.put(message)
        return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while self._read_inbox():
            try:
                self._step()
            except BaseException as error:  # Whatever it was, no reader may be left waiting.
                self._fail(list(self._jobs), error)
            self._speculator.drop_drafts()
        self._fail(list(self._jobs), ModelError("The model was closed."))
        self._speculator.close()
        self._backend.close()

    def _read_inbox(self) -> bool:
        """Act on every message, and sleep while there is no work. False means stop."""
        while self._scheduler.is_idle or not self._inbox.empty():
            if (message := self._next_message()) is None:
                return False
            message()
            del message  # or the last job would live for as long as the loop sleeps
        return True

    def _next_message(self) -> Callable[[], None] | None:
        with suppress(Empty):
            return self._inbox.get(timeout=_IDLE_SECONDS)
        dismiss_workers()  # or they would slow another model, or the caller's own torch
        return self._inbox.get()

    def _step(self) -> None:
        if not (batch := self._scheduler.next_batch()):  # One lost its place to those at rest.
            return
        self._passes += 1
        try:
            batch = self._with_drafts(batch)
            started = time.perf_counter()
            rows = self._backend.forward(list(batch.values()))
        except Exception as error:
            self._abandon(batch, error)
            return
        if self._backend.limits.is_async:
            self._for_each(self._announce, batch, rows)
        self._for_each(self._commit, batch, rows)
        self._speculator.review(batch, time.perf_counter() - started)

    def _with_drafts(self, batch: Batch) -> Batch:
        drafted = batch if self._scheduler.is_short_of_memory else self._speculator.extend(batch)
        return drafted if drafted is batch or self._scheduler.has_room_for(drafted) else batch

    def _abandon(self, batch: Batch, error: Exception) -> None:
        """A lack of memory makes sequences wait. It fails only one that does not fit alone."""
        if not isinstance(error, OutOfMemory):
            self._fail(batch, error)
        elif self._scheduler.give_way(batch):
            for sequence in batch:
                self._speculator.forget(sequence)
        else:
            remedy = "Shorten the prompt, free some memory, or load a smaller or quantised model."
            self._fail(batch, ModelError(f"One sequence alone ran out of memory. {remedy} {error}"))

    def _for_each(self, act: _Action, batch: Batch, rows: list[list[Logits]]) -> None:
        for (sequence, feed), logits in zip(batch.items(), rows, strict=True):
            try:
                if sequence in self._jobs:  # Another of its job may have failed in this pass.
                    act(sequence, feed, logits)
            except Exception as error:
                self._fail([sequence], error)

    def _announce(self, sequence: Sequence, feed: Feed, rows: list[Logits]) -> None:
        """The device is still at work, so the masks that are made here cost no time."""
        announce_rows(sequence, feed, rows, self._speculator.placed(sequence))

    def _commit(self, sequence: Sequence, feed: Feed, rows: list[Logits]) -> None:
        job = self._jobs[sequence]
        sequence.computed = feed.start + len(feed.tokens)
        end = sequence.computed + sequence.dropped
        sequence.meter.count_pass(self._passes, sys.maxsize if rows else end)
        path = read_rows(sequence, feed, rows)
        if feed.tree:
            self._backend.keep(feed, path)
        if sequence.is_done:
            self._remove(sequence, keep=sequence.is_worth_keeping)
            del job.unfinished[sequence]
            if not job.unfinished:
                self._end(job)

    def _remove(self, sequence: Sequence, *, keep: bool) -> None:
        self._scheduler.remove(sequence, keep=keep)
        self._speculator.forget(sequence)
        del self._jobs[sequence]

    def _start(self, job: _Job) -> None:
        for sequence in job.unfinished:
            self._jobs[sequence] = job
            self._scheduler.add(sequence)

    def _end(self, job: _Job, error: GuidegenError | None = None) -> None:
        for sequence in job.unfinished:
            self._remove(sequence, keep=False)
        job.unfinished.clear()
        with suppress(InvalidStateError):  # It was cancelled.
            if error:
                job.outcome.set_exception(error)
            else:
                job.outcome.set_result(None)

    def _fail(self, sequences: Collection[Sequence], cause: BaseException) -> None:
        for job in {self._jobs[sequence] for sequence in sequences if sequence in self._jobs}:
            # Each job gets an error of its own, since each will be given its own place.
            error = _as_ours(cause)
            twin = copy.copy(error)
            twin.__cause__ = error.__cause__
            self._end(job, twin)


def _as_ours(cause: BaseException) -> GuidegenError:
    if isinstance(cause, GuidegenError):
        return cause
    error = ModelError(f"The model failed: {describe(cause)}")
    error.__cause__ = cause
    return error
