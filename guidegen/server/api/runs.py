"""The runs that answer one request, read side by side."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from guidegen.errors import BudgetError
from guidegen.programs.program import Program
from guidegen.programs.stream import Stream
from guidegen.records.outputs import Choice, Chunk, Usage
from guidegen.server.service import Service


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """More of the arguments of an answer's `index`-th call. Its first part has an id and a name."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class AnswerDelta:
    """What is new in one answer. Its last delta has a finish reason."""

    choice: Choice
    tool_call: ToolCallDelta | None = None
    has_tool_calls: bool = False


def merge_deltas(deltas: Sequence[AnswerDelta]) -> AnswerDelta:
    """All of one answer's deltas as one, without its tool calls."""
    choices = [delta.choice for delta in deltas]
    whole = replace(
        choices[-1],
        text="".join([choice.text for choice in choices]),
        tokens=[token for choice in choices for token in choice.tokens],
        thinking="".join([choice.thinking or "" for choice in choices]),
    )
    return replace(deltas[-1], choice=whole)


ChunkReader = Callable[[AsyncIterator[Chunk]], AsyncIterator[AnswerDelta]]


@dataclass(frozen=True, slots=True)
class PlannedRun:
    """One run. `read` makes deltas of its generated chunks."""

    program: Program
    read: ChunkReader
    settings: Mapping[str, Any]
    first_index: int = 0
    """The index of its first choice in the response."""
    repeats_prompt: bool = False
    """Whether an earlier job has the same prompt, which usage counts once."""


def single_call_reader(max_tokens: int | None) -> ChunkReader:
    """For a program of one call."""

    async def read(chunks: AsyncIterator[Chunk]) -> AsyncIterator[AnswerDelta]:
        async for chunk in chunks:
            for choice in chunk.choices:
                if max_tokens and len(choice.tokens) > max_tokens:  # `select` has no budget.
                    raise BudgetError(
                        f"The chosen option takes {len(choice.tokens)} tokens, but only "
                        f"{max_tokens} are allowed. Raise max_tokens."
                    )
                yield AnswerDelta(replace(choice, partial=None))  # Each holds all that came before.

    return read


class RunGroup:
    def __init__(self, service: Service, runs: Sequence[PlannedRun]) -> None:
        self._service = service
        self._runs = runs
        self._usages: dict[int, Usage] = {}  # by each job's `first_index`
        self._inbox: asyncio.Queue[tuple[PlannedRun, AnswerDelta, Usage] | Exception | None] = (
            asyncio.Queue()
        )

    @property
    def usage(self) -> Usage:
        """Up to the last delta that was given."""
        return reduce(
            lambda a, b: a.plus(b, max(a.seconds, b.seconds)), self._usages.values(), Usage()
        )

    async def deltas(self) -> AsyncGenerator[AnswerDelta, None]:
        """The first failure is raised. Closing the generator cancels what is left of every run."""
        tasks = [asyncio.create_task(self._run(planned)) for planned in self._runs]
        try:
            for _ in tasks:
                while (item := await self._inbox.get()) is not None:
                    if isinstance(item, Exception):
                        raise item
                    planned, delta, self._usages[planned.first_index] = item
                    yield _numbered(delta, planned.first_index)
        finally:
            for task in tasks:
                task.cancel()
            self._service.metrics.count_usage(self.usage)

    async def _run(self, planned: PlannedRun) -> None:
        usage = Usage()

        async def generated(stream: Stream) -> AsyncIterator[Chunk]:
            """The prompt is that of the first call. Those of later calls only repeat it."""
            nonlocal usage
            first = Usage() if planned.repeats_prompt else None
            async for chunk in stream:
                if chunk.generated:
                    first = first or chunk.usage
                    prompt, cached = first.prompt_tokens, first.cached_tokens
                    usage = replace(chunk.usage, prompt_tokens=prompt, cached_tokens=cached)
                    yield chunk

        try:
            with self._service.model.stream(planned.program, **planned.settings) as stream:
                async for delta in planned.read(generated(stream)):
                    self._inbox.put_nowait((planned, delta, usage))
            self._inbox.put_nowait(None)
        except Exception as error:
            self._inbox.put_nowait(error)


def _numbered(delta: AnswerDelta, first: int) -> AnswerDelta:
    choice = delta.choice
    return replace(delta, choice=replace(choice, index=first + choice.index)) if first else delta
