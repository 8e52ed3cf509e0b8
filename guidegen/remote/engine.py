"""The engine for a model on a server: it turns each choice of a call into a streamed request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from guidegen.constraints import Language
from guidegen.engine.engine import OnChoice, OnProgress, Reply
from guidegen.engine.thinking import think
from guidegen.errors import ConstraintError, ContextError, ServerError, TemplateError
from guidegen.records.calls import DEFAULT_MAX_TOKENS, Call, Segment, Turn
from guidegen.records.outputs import Choice, Usage
from guidegen.remote.choice_reader import ChoiceReader
from guidegen.remote.dialects.dialect import Dialect, estimate_tokens
from guidegen.remote.prompts import ServerPrompt, prompt_for
from guidegen.remote.request import ChoiceRequest, HttpPost, language_of
from guidegen.text import prompts as local

T = TypeVar("T")
Emit = Callable[[Choice], None]

ASSUMED_CONTEXT = 8192
_EMBEDDED_AT_ONCE = 32
_MOST_MARKERS = 10_000


class RemoteEngine:
    def __init__(self, dialect: Dialect, context: int | None, concurrency: int | None) -> None:
        self.dialect = dialect
        self.context = context or dialect.context or ASSUMED_CONTEXT
        self.concurrency = concurrency or dialect.concurrency
        self.can_chat = dialect.can_chat
        self.chat_template = None  # The server renders it.
        self._markers: dict[str, bool] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        dialect.connection.open(self.concurrency)

    async def run(
        self, call: Call, on_choice: OnChoice | None = None, on_progress: OnProgress | None = None
    ) -> Reply:
        self.dialect.check(call)
        return await _Answer(self, on_choice, on_progress).reply(call)

    async def measure(self, call: Call) -> int:
        prompt = await self.dialect.rendered(await self.prompt(call))
        return await self.dialect.count(prompt) or estimate_tokens(prompt)

    async def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        calls = [Call((Turn(None, (Segment(text, "value"),)),)) for text in texts]
        safe = [(await self.prompt(call)).text for call in calls]
        starts = range(0, len(safe), _EMBEDDED_AT_ONCE)
        parts = await _all(self.dialect.embed(safe[at : at + _EMBEDDED_AT_ONCE]) for at in starts)
        rows = [row for part in parts for row in part]
        if len(rows) != len(texts) or len({len(row) for row in rows}) > 1:
            raise ServerError("The server did not give one vector of one width for each text.")
        return np.array(rows or np.zeros((0, 0)), dtype=np.float32)

    async def prompt(self, call: Call) -> ServerPrompt:
        """Every request starts here, so this is where the connections' event loop is learnt."""
        self._loop = asyncio.get_running_loop()
        is_read = self.dialect.reads_control_tokens(call)

        async def is_control(marker: str) -> bool:
            if is_read and marker not in self._markers:
                verdict = await self.dialect.is_control(marker)
                if len(self._markers) >= _MOST_MARKERS:
                    self._markers.clear()
                self._markers[marker] = verdict
            return is_read and self._markers[marker]

        prompt = await prompt_for(call, is_control)
        if prompt.role and not self.can_chat:
            raise TemplateError(
                "The server's model has no chat template, so it cannot take role blocks or "
                "messages. Use plain text, or start the server with a template."
            )
        return prompt

    def close(self) -> None:
        """It is called on the loop's own thread, once that loop has stopped."""
        if self._loop:
            self._loop.run_until_complete(self.dialect.connection.aclose())


class _Prepared(NamedTuple):
    prompt: ServerPrompt
    healing_prefix: str
    room: int


class _Answer:
    """One call, from its turns to its choices."""

    def __init__(
        self, engine: RemoteEngine, on_choice: OnChoice | None, on_progress: OnProgress | None
    ) -> None:
        self._engine = engine
        self._dialect = engine.dialect
        self._on_choice = on_choice
        self._on_progress = on_progress
        self._readings: list[ChoiceReader] = []
        self._started = time.perf_counter()

    async def reply(self, call: Call) -> Reply:
        is_free = call.constraint is None and call.options is None
        language = None if is_free else await asyncio.to_thread(language_of, call)
        prompt = await self._prepare(call)
        replies = await _all(self._choice(call, prompt, language, i) for i in range(call.n))
        return Reply([reply.choices[0] for reply in replies], self._usage(), replies[0].thinking)

    async def _prepare(self, call: Call) -> _Prepared:
        prompt, healing_prefix = await self._engine.prompt(call), ""
        if call.token_healing and not self._dialect.is_guidegen:
            prompt, healing_prefix = prompt.healed()
        prompt = await self._dialect.rendered(prompt)
        return _Prepared(prompt, healing_prefix, await self._room(call, prompt))

    async def _room(self, call: Call, prompt: ServerPrompt) -> int:
        """How many tokens may follow. Some servers refuse a limit that the context cannot hold."""
        context, wanted = self._engine.context, call.max_tokens or DEFAULT_MAX_TOKENS
        if self._dialect.is_guidegen:
            return wanted
        # No token is shorter than a byte, so most prompts need no counting.
        most = estimate_tokens(prompt) + len(ascii([prompt.text, prompt.closed, prompt.arguments]))
        if most + wanted + (call.think or 0) <= context:
            return context - most
        count = await self._dialect.count(prompt) if self._dialect.context else None
        if count is None:
            return max(context - estimate_tokens(prompt), call.max_tokens or context // 8)
        if count >= context:
            raise ContextError(
                f"The prompt has {count} tokens and needs 1 more for its output, but the context "
                f"holds {context}. Shorten it, or start the server with a longer context."
            )
        return context - count

    async def _choice(
        self, call: Call, prepared: _Prepared, language: Language | None, index: int
    ) -> Reply:
        async def generate(free: Call, is_thought: bool) -> tuple[Choice, local.EncodedPrompt]:
            emit = self._emit_thought if is_thought and self._on_choice else None
            choice = await self._ask(free, await self._prepare(free), None, index, emit)
            return choice, local.EncodedPrompt()

        thought = None
        if markers := self._dialect.thinking_markers:
            so_far = local.EncodedPrompt(prepared.prompt.text)
            if thought := await think(call, so_far, markers, prepared.room, generate):
                call, prepared = thought.call, await self._prepare(thought.call)
        emit = self._emit if self._on_choice else None
        choice = await self._ask(call, prepared, language, index, emit)
        choice = replace(choice, thinking=thought.text) if thought else choice
        return Reply([choice], Usage(), thought.segments if thought else ())

    async def _ask(
        self,
        call: Call,
        prepared: _Prepared,
        language: Language | None,
        index: int,
        emit: Emit | None,
    ) -> Choice:
        request = ChoiceRequest(call, index, language, *prepared)
        post = await self._dialect.plan(request)
        if post.fallback:
            with suppress(ConstraintError):
                return await self._send(request, post, emit)
            post = post.fallback
            if post.enforced_by != "server":  # Only a grammar makes the model write the lead.
                request = replace(request, healing_prefix="")
        return await self._send(request, post, emit)

    async def _send(self, request: ChoiceRequest, post: HttpPost, emit: Emit | None) -> Choice:
        dialect = self._dialect
        tries: list[ChoiceReader] = []

        async def attempt() -> None:
            reading = await asyncio.to_thread(ChoiceReader, request, post, emit)
            tries.append(reading)
            self._readings.append(reading)
            events = dialect.connection.events(dialect.event, post.url, post.body)
            async with aclosing(events):
                async for event in events:
                    delta = event.delta()
                    if delta.progress and self._on_progress:
                        self._on_progress(*delta.progress)
                    reading.read(delta)
                    if reading.has_enough:  # Hanging up is what stops the server's work.
                        return

        try:
            await dialect.connection.retrying(attempt, lambda: not tries[-1].has_emitted)
        except ServerError as error:
            if error.status in (404, 405, 501):
                error.args = (f"{error.args[0]} {post.missing_route_advice}".rstrip(),)
            raise error.at(post.url) from None
        return await asyncio.to_thread(tries[-1].finish)

    def _usage(self) -> Usage:
        total = Usage()
        for reading in self._readings:
            total = total.plus(reading.usage, time.perf_counter() - self._started)
        return total

    def _emit(self, new: Choice) -> None:
        if self._on_choice:
            self._on_choice(new, self._usage())

    def _emit_thought(self, new: Choice) -> None:
        self._emit(Choice(new.index, thinking=new.text))


async def _all(work: Iterable[Awaitable[T]]) -> list[T]:
    """As `gather`, but the first failure ends the rest."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
