"""The decode loop, which runs on the one thread that owns the back end."""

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
class _Submission:
    """Sequences that one task waits for. If one fails, the others are dropped."""

    unfinished: dict[Sequence, None]
    outcome: Future[None] = field(default_factory=Future)


class Loop:
    """Runs forward passes over all the sequences that calls have submitted.

    Its thread alone uses the scheduler and the back end. Other threads put functions in an inbox,
    which the loop runs between passes.
    """

    def __init__(self, backend: Backend, window: Window | None, speculator: Speculator) -> None:
        self._backend = backend
        self._speculator = speculator
        self._scheduler = Scheduler(backend, window)
        self._submissions: dict[Sequence, _Submission] = {}
        self._passes = 0
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="guidegen-engine", daemon=True)
        self._thread.start()

    async def run(self, sequences: Collection[Sequence]) -> None:
        """Compute the sequences until all are done. Cancelling drops them before the next pass."""
        submission = _Submission({sequence: None for sequence in sequences if not sequence.is_done})
        if not submission.unfinished:
            return
        self._inbox.put(partial(self._start, submission))
        try:
            await asyncio.wrap_future(submission.outcome)
        except asyncio.CancelledError:
            self._inbox.put(partial(self._end, submission))
            raise

    async def between_passes(self, work: Callable[[Backend], T]) -> T:
        """Run `work` with the back end, on the loop's thread, and return its result."""
        outcome: Future[T] = Future()

        def message() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work(self._backend))
                except Exception as error:
                    outcome.set_exception(_as_guidegen_error(error))

        self._inbox.put(message)
        return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        """Stop the loop, which fails the calls under way and closes the back end."""
        self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while self._read_inbox():
            try:
                self._step()
            except BaseException as error:  # Whatever it was, no caller may be left waiting.
                self._fail(list(self._submissions), error)
            self._speculator.drop_drafts()
        self._fail(list(self._submissions), ModelError("The model was closed."))
        self._speculator.close()
        self._backend.close()

    def _read_inbox(self) -> bool:
        """Run every message, and sleep while there is no work. Return False to stop the loop."""
        while self._scheduler.is_idle or not self._inbox.empty():
            if (message := self._next_message()) is None:
                return False
            message()
            del message  # It would keep the last submission alive while the loop sleeps.
        return True

    def _next_message(self) -> Callable[[], None] | None:
        with suppress(Empty):
            return self._inbox.get(timeout=_IDLE_SECONDS)
        dismiss_workers()  # Idle compute threads would slow another model, or the caller's torch.
        return self._inbox.get()

    def _step(self) -> None:
        """Run one pass: schedule, draft, forward, and then sample and commit."""
        batch = self._scheduler.next_batch()
        if not batch:
            # The sequence whose turn it was has been preempted for memory, and all that still run
            # are slow ones that sit this pass out.
            return
        self._passes += 1
        try:
            batch = self._with_drafts(batch)
            started = time.perf_counter()
            rows = self._backend.forward(list(batch.values()))
        except Exception as error:
            self._handle_failed_pass(batch, error)
            return
        self._sample_and_commit(batch, rows)
        self._speculator.learn(batch, time.perf_counter() - started)

    def _sample_and_commit(self, batch: Batch, rows: list[list[Logits]]) -> None:
        if self._backend.limits.is_async:
            self._for_each(self._announce, batch, rows)
        self._for_each(self._commit, batch, rows)

    def _with_drafts(self, batch: Batch) -> Batch:
        """Return the batch with draft tokens added, if the memory has room for them."""
        drafted = batch if self._scheduler.is_short_of_memory else self._speculator.extend(batch)
        return drafted if drafted is batch or self._scheduler.has_room_for(drafted) else batch

    def _handle_failed_pass(self, batch: Batch, error: Exception) -> None:
        """Fail the batch's calls, or after an OutOfMemory, have a smaller pass tried.

        A lack of memory fails only a sequence that does not fit alone.
        """
        if not isinstance(error, OutOfMemory):
            self._fail(batch, error)
        elif self._scheduler.shrink_after_oom(batch):
            for sequence in batch:
                self._speculator.forget(sequence)
        else:
            remedy = "Shorten the prompt, free some memory, or load a smaller or quantised model."
            self._fail(batch, ModelError(f"One sequence alone ran out of memory. {remedy} {error}"))

    def _for_each(self, act: _Action, batch: Batch, rows: list[list[Logits]]) -> None:
        """Apply `act` to each sequence of the batch. An error fails only that one's submission."""
        for (sequence, feed), logits in zip(batch.items(), rows, strict=True):
            try:
                # It is gone if another sequence of its submission has failed in this pass.
                if sequence in self._submissions:
                    act(sequence, feed, logits)
            except Exception as error:
                self._fail([sequence], error)

    def _announce(self, sequence: Sequence, feed: Feed, rows: list[Logits]) -> None:
        """Tell the rows what will be asked of them. Their masks are made while the pass runs."""
        announce_rows(sequence, feed, rows, self._speculator.placed(sequence))

    def _commit(self, sequence: Sequence, feed: Feed, rows: list[Logits]) -> None:
        """Let a sequence read its rows, keep its accepted drafts, and remove it if it is done."""
        submission = self._submissions[sequence]
        sequence.computed = feed.start + len(feed.tokens)
        end = sequence.computed + sequence.dropped
        sequence.meter.count_pass(self._passes, sys.maxsize if rows else end)
        path = read_rows(sequence, feed, rows)
        if feed.tree:
            self._backend.keep(feed, path)
        if sequence.is_done:
            self._remove(sequence, keep=sequence.is_worth_keeping)
            del submission.unfinished[sequence]
            if not submission.unfinished:
                self._end(submission)

    def _remove(self, sequence: Sequence, *, keep: bool) -> None:
        self._scheduler.remove(sequence, keep=keep)
        self._speculator.forget(sequence)
        del self._submissions[sequence]

    def _start(self, submission: _Submission) -> None:
        for sequence in submission.unfinished:
            self._submissions[sequence] = submission
            self._scheduler.add(sequence)

    def _end(self, submission: _Submission, error: GuidegenError | None = None) -> None:
        """Drop a submission's unfinished sequences, and wake the task that waits for it."""
        for sequence in submission.unfinished:
            self._remove(sequence, keep=False)
        submission.unfinished.clear()
        with suppress(InvalidStateError):  # It was cancelled.
            if error:
                submission.outcome.set_exception(error)
            else:
                submission.outcome.set_result(None)

    def _fail(self, sequences: Collection[Sequence], cause: BaseException) -> None:
        for submission in {
            self._submissions[sequence] for sequence in sequences if sequence in self._submissions
        }:
            # Each gets its own copy, since callers add their place in the program to the error.
            error = _as_guidegen_error(cause)
            own = copy.copy(error)
            own.__cause__ = error.__cause__
            self._end(submission, own)


def _as_guidegen_error(cause: BaseException) -> GuidegenError:
    if isinstance(cause, GuidegenError):
        return cause
    error = ModelError(f"The model failed: {describe(cause)}")
    error.__cause__ = cause
    return error
