"""One run of a program: what its branches share, and the Result that comes of it."""

import asyncio
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

from guidegen.engine.engine import Engine, OnChoice, Reply
from guidegen.records.calls import Call
from guidegen.records.outputs import Choice, Chunk, Generation, Usage
from guidegen.records.result import Passage, Result

StepPath = tuple[int, ...]
"""Where a step stands in a program: its number in its branch, after those of the forks above.

Results are ordered by it and noise is keyed by it, so neither depends on which branch is faster.
"""


@dataclass(slots=True)
class Captures:
    values: dict[str, Any] = field(default_factory=dict)
    lists: set[str] = field(default_factory=set)

    def add(self, name: str, value: Any, append: bool) -> None:
        if append:
            self.values[name] = [*(self.values[name] if name in self.lists else ()), value]
            self.lists.add(name)
        else:
            self.values[name] = value
            self.lists.discard(name)

    def copy(self) -> "Captures":
        return Captures(dict(self.values), set(self.lists))


class Run:
    def __init__(
        self,
        engine: Engine,
        pool: Executor,
        settings: Mapping[str, Any],
        on_chunk: Callable[[Chunk], None] | None,
    ) -> None:
        self.engine = engine
        self.pool = pool
        """For the caller's sync functions."""
        self.settings = settings
        self.seed: int = settings.get("seed", secrets.randbits(64))
        self.on_chunk = on_chunk
        self.generations: list[tuple[StepPath, Generation]] = []
        self.captures: list[tuple[StepPath, str, Any, bool]] = []
        self.task: asyncio.Task[None] | None = None
        self.error: BaseException | None = None
        self.returned: Any = None
        self.is_stopped = False
        self._passages: list[Passage] = []
        self._usage = Usage()
        self._started = time.perf_counter()
        self._calling: set[asyncio.Task[Any] | None] = set()

    async def call(self, call: Call, on_choice: OnChoice | None) -> Reply:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def on_progress(done: int, total: int) -> None:
            loop.call_soon_threadsafe(self._report, done, total)

        self._calling.add(task)
        try:
            wanted = on_progress if "on_progress" in self.settings else None
            reply = await self.engine.run(call, on_choice, wanted)
        finally:
            self._calling.discard(task)
        self.spend(reply.usage)
        return reply

    def spend(self, usage: Usage) -> None:
        self._usage = self.usage(usage)

    def usage(self, unfinished: Usage | None = None) -> Usage:
        return self._usage.plus(unfinished or Usage(), time.perf_counter() - self._started)

    def show(self, passage: Passage) -> None:
        """Add to the visible text. Generated text has been streamed already."""
        self._passages.append(passage)
        if self.on_chunk and not passage.generated:
            self.on_chunk(Chunk(None, [Choice(text=passage.text)], self.usage(), passage.role))

    def stop(self, error: BaseException | None = None) -> None:
        """End the run and every call that its branches are in. The first error is the one kept."""
        self.error, self.is_stopped = self.error or error, True
        for task in {self.task, *self._calling}:
            if task:
                task.cancel()

    def result(self) -> Result:
        captures = Captures()
        for _, name, value, append in sorted(self.captures, key=lambda entry: entry[0]):
            captures.add(name, value, append)
        generations = [entry[1] for entry in sorted(self.generations, key=lambda entry: entry[0])]
        usage = self.usage()
        return Result(
            captures.values, self._passages, generations, usage, self.error, self.returned
        )

    def _report(self, done: int, total: int) -> None:
        try:
            self.settings["on_progress"](done, total)
        except Exception as error:
            self.stop(error)


class Relay:
    """Passes one call's choices on as chunks, and remembers them in case the call is cancelled."""

    def __init__(
        self, run: Run, call: Call, role: str | None, convert: Callable[[Choice], Choice]
    ) -> None:
        self._run = run
        self._call = call
        self._role = role
        self._convert = convert
        self._sent: dict[int, list[Choice]] = defaultdict(list)
        self._usage = Usage()
        self._lock = threading.Lock()  # The engine's thread may send while the call is cancelled.
        self._is_open = True

    def __call__(self, choice: Choice, usage: Usage) -> None:
        with self._lock:
            if self._is_open:
                self._usage = usage
                self._send(self._convert(choice))

    def cancelled(self, *, announce: bool) -> Generation:
        """What had been streamed. Text cut short of its constraint has no value."""
        with self._lock:
            self._is_open = False
        choices = []
        for index in range(self._call.n):
            sent = self._sent[index]
            text = "".join(choice.text for choice in sent)
            if sent and sent[-1].finish_reason:
                last = sent[-1]
            else:
                is_free = self._call.constraint is None and self._call.options is None
                last = Choice(index, value=text if is_free else None, finish_reason="cancelled")
                if announce:
                    self._send(last)
            tokens = [token for choice in sent for token in choice.tokens]
            thinking = "".join(choice.thinking or "" for choice in sent) or None
            choices.append(replace(last, text=text, tokens=tokens, thinking=thinking))
        self._run.spend(self._usage)
        return Generation(self._call.name, choices, self._usage)

    def _send(self, choice: Choice) -> None:
        # Each partial value holds all that came before, so they are not kept.
        kept = choice if choice.partial is None else replace(choice, partial=None)
        self._sent[choice.index].append(kept)
        if self._run.on_chunk:
            usage = self._run.usage(self._usage)
            self._run.on_chunk(Chunk(self._call.name, [choice], usage, self._role, generated=True))
