"""The `p` of a Python program. A template runs on the same object."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, overload

from guidegen.engine.engine import Reply
from guidegen.errors import InputError, TemplateError, UndefinedError, suggest
from guidegen.programs.arguments import checked, checked_text, make_call, options_by_text
from guidegen.programs.fields import located
from guidegen.programs.lists import Item, ListLoop
from guidegen.programs.messages import read_messages
from guidegen.programs.run import Captures, Relay, Run, StepPath
from guidegen.records.calls import Call, Segment, Turn
from guidegen.records.outputs import Choice, Generation, Usage
from guidegen.records.result import Passage

# A model that starts one of these where the source does not has ended its quote.
_AFTER_A_QUOTE = tuple("\"'”\n.,;!?)")


class Raw(str):
    """Text in which control tokens count as control tokens. Never make it of users' text."""

    __slots__ = ()


@dataclass(slots=True)
class _Turns:
    """What the model has been shown so far. The last turn is open."""

    closed: list[Turn] = field(default_factory=list)
    role: str | None = None
    segments: list[Segment] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    cached_encoding: Any = None

    def all(self) -> tuple[Turn, ...]:
        return (*self.closed, Turn(self.role, tuple(self.segments), self.extras))

    def begin(self, role: str | None, extras: dict[str, Any]) -> None:
        turn = Turn(self.role, tuple(self.segments), self.extras)
        if turn.role or turn.text.strip():  # Blank lines between role blocks are only layout.
            self.closed.append(turn)
        self.role, self.segments, self.extras = role, [], extras

    def copy(self) -> "_Turns":
        return replace(self, closed=list(self.closed), segments=list(self.segments))


class Transcript:
    """Each call sees exactly the text written before it. `p[name]` is a capture."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._turns = _Turns()
        self._captures = Captures()
        self._path: StepPath = ()
        self._steps = 0
        self._is_visible = True
        self._is_in_block = False
        self._is_calling = False
        self._last: Generation | None = None
        self._items: list[Item] = []  # of the lists that are open, outermost first

    @property
    def can_chat(self) -> bool:
        """Whether the model takes role blocks."""
        return self._run.engine.can_chat

    @property
    def context(self) -> int:
        """How many tokens the model sees at once."""
        return self._run.engine.context

    @property
    def last(self) -> Generation:
        """The latest call's Generation."""
        if self._last is None:
            raise TemplateError("p.last is the latest call, and none has been made yet.")
        return self._last

    @property
    def usage(self) -> Usage:
        """The work of the whole run so far."""
        return self._run.usage()

    async def count_tokens(self) -> int:
        """Return the length of the prompt that a call would have here."""
        return await self._run.engine.measure(self._call("gen", {}))

    # Writing

    def write(self, text: object) -> None:
        """Add text. It is data, and so never a control token, unless it is `Raw`."""
        self._check_idle()
        plain = checked_text(str(text))
        if plain:
            self._add(Segment(plain, "template" if isinstance(text, Raw) else "value"))

    @contextmanager
    def role(self, role: str, /, **extras: Any) -> Iterator[None]:
        """A turn of any role. `extras` are its message's other keys, such as `tool_calls`."""
        self._check_idle()
        if not isinstance(role, str) or not role.replace("-", "_").isidentifier():
            raise InputError(f'A role must be one word, such as "user", not {role!r}.')
        if self._is_in_block:
            raise TemplateError(
                f"A {role} block is inside a {self._turns.role} block. Close that one first."
            )
        self._turns.begin(role, extras)
        self._is_in_block = True
        try:
            yield
        finally:
            self._is_in_block = False
            self._turns.begin(None, {})

    def system(self) -> AbstractContextManager[None]:
        return self.role("system")

    def user(self) -> AbstractContextManager[None]:
        return self.role("user")

    def assistant(self) -> AbstractContextManager[None]:
        return self.role("assistant")

    def chat(self, messages: Iterable[Mapping[str, Any]]) -> None:
        """Add a turn for each message. Their contents are data."""
        for role, content, extras in read_messages(messages):
            with self.role(role, **extras):
                self.write(content)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """What is written inside is left out of later prompts. Its captures are kept."""
        turns, was_visible = self._turns.copy(), self._is_visible
        texts = [list(item.texts) for item in self._items]
        self._is_visible = False
        try:
            yield
        finally:
            self._turns, self._is_visible = turns, was_visible
            for item, before in zip(self._items, texts, strict=True):
                item.texts = before

    # Calling the model

    async def gen(self, name: str | None = None, **arguments: Any) -> Any:
        """Let the model write, and return the value."""
        given = checked("gen", {"name": name, **arguments})
        if "source" in given and "schema" not in given:
            raise InputError("source= is for a schema's strings. For one quote, use quote().")
        return await self._generate_text("gen", given)

    async def select(self, name: str | None, options: Iterable[Any], **arguments: Any) -> Any:
        """Write the option that the model finds likeliest, and return it."""
        given = checked("select", {"name": name, **arguments})
        by_text = options_by_text(options)

        def convert(choice: Choice) -> Choice:
            shares = choice.probabilities and {
                by_text[t]: p for t, p in choice.probabilities.items()
            }
            return replace(choice, value=by_text.get(choice.value), probabilities=shares)

        return await self._generate(
            self._call("select", given, options=(*by_text,)), given, convert
        )

    async def quote(self, name: str | None, source: str, **arguments: Any) -> Any:
        """Let the model copy a passage of `source`, and return it."""
        given = checked("quote", {"name": name, "source": source, **arguments})
        if "source" not in given:
            raise InputError("quote() needs a text to quote from, not None.")
        return await self._generate_text("quote", given, *_AFTER_A_QUOTE)

    async def geneach(
        self, name: str, item: Callable[[], Awaitable[object]], **arguments: Any
    ) -> list[Any]:
        """Run `item` for as long as the model goes on with the list, and return the items."""
        loop = ListLoop(name, **arguments)
        async for _ in self.list_turns(loop):
            with self.list_item(loop):
                await item()
        return loop.items

    @overload
    def fork(self) -> "Transcript": ...
    @overload
    def fork(self, count: int) -> list["Transcript"]: ...
    def fork(self, count: int | None = None) -> "Transcript | list[Transcript]":
        """A branch that goes on from here, or `count` of them. Await them together to batch them.

        A branch's text stays its own. Its captures and generations are in the Result too.
        """
        if count is not None:
            return [self.fork() for _ in range(count)]
        self._check_idle()
        branch = Transcript(self._run)
        branch._turns, branch._captures = self._turns.copy(), self._captures.copy()
        branch._path, branch._is_visible = self._step(), False
        return branch

    # Captures

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            hint = suggest(name, self._captures.values)
            raise UndefinedError(f'Nothing has been captured as "{name}".{hint}')
        return self._captures.values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._capture(name, value, append=False)

    def __contains__(self, name: object) -> bool:
        return name in self._captures.values

    # The two halves of `geneach`, which a template's loop calls apart

    async def list_turns(self, loop: ListLoop) -> AsyncIterator[ListLoop]:
        self[loop.name] = []
        for outer in self._items[-1:]:
            outer.add(loop.name, loop.items, append=False)
        for index in range(loop.max):
            sign = loop.sign(index)
            if index >= loop.min and not sign.is_in(await self._peek(sign.length)):
                return
            self.write(loop.join if index else "")
            yield loop

    @contextmanager
    def list_item(self, loop: ListLoop) -> Iterator[None]:
        self._items.append(Item(loop.join))
        try:
            yield
        finally:
            item = self._items.pop()
        loop.items.append(item.value())
        self[loop.name] = list(loop.items)

    # The mechanism

    def _step(self) -> StepPath:
        self._steps += 1
        return (*self._path, self._steps)

    def _check_idle(self) -> None:
        if self._is_calling:
            raise TemplateError(
                "This transcript is in the middle of a call. Await each call before going on, and "
                "give calls that should run side by side a p.fork() each."
            )

    def _add(self, segment: Segment, name: str | None = None) -> None:
        turns = self._turns
        turns.segments.append(segment)
        for item in self._items:
            item.texts.append(segment.text)
        if self._is_visible and segment.text:
            is_generated = segment.origin == "generated"
            self._run.show(
                Passage(segment.text, turns.role, len(turns.closed) + 1, is_generated, name)
            )

    def _capture(self, name: str, value: Any, append: bool) -> None:
        self._captures.add(name, value, append)
        self._run.captures.append((self._step(), name, value, append))

    def _call(self, function: str, given: Mapping[str, Any], **rest: Any) -> Call:
        self._check_idle()
        if given.get("list_append") and "name" not in given:
            raise InputError("list_append needs a name for the list.")
        sampling_key = (int(given.get("seed", self._run.seed)), *self._step())
        turns, cached_encoding = self._turns.all(), self._turns.cached_encoding
        return make_call(
            function,
            given,
            self._run.settings,
            turns=turns,
            cached_encoding=cached_encoding,
            sampling_key=sampling_key,
            **rest,
        )

    async def _ask(self, call: Call, relay: Relay | None = None) -> Reply:
        self._is_calling = True
        try:
            return await self._run.call(call, relay)
        finally:
            self._is_calling = False

    async def _peek(self, characters: int) -> str:
        """The next `characters` that the model would write. Only thinking before them is kept."""
        enough = rf"(?s)(?<=\A.{{{characters}}})"
        call = self._call("gen", {})
        limits = {"stop_regex": (enough,), "max_tokens": 4 * characters}
        reply = await self._ask(call.as_free_text(think=call.think, **limits))
        if reply.thinking:
            self._turns.segments += reply.thinking
            thought = Choice(value="", finish_reason="stop", thinking=reply.choices[0].thinking)
            self._run.generations.append(
                (call.sampling_key[1:], Generation(None, [thought], reply.usage))
            )
        return reply.choices[0].text

    async def _generate_text(self, function: str, given: dict[str, Any], *followers: str) -> Any:
        """In a list, the joiner may follow the text too."""
        joiners = [item.join for item in self._items[-1:]]
        given["followed_by"] = (*given.get("followed_by", ()), *joiners, *followers)
        return await self._generate(self._call(function, given), given, lambda choice: choice)

    async def _generate(
        self, call: Call, given: Mapping[str, Any], convert: Callable[[Choice], Choice]
    ) -> Any:
        path, is_kept = call.sampling_key[1:], not given.get("hidden")
        is_streamed = is_kept and self._is_visible and self._run.on_chunk is not None
        relay = Relay(self._run, call, self._turns.role, convert) if is_streamed else None
        try:
            reply = await self._ask(call, relay)
        except asyncio.CancelledError:
            if relay:
                so_far = relay.cancelled(announce=not self._run.error)
                if self._run.is_stopped:  # A program that goes on does so without this call.
                    self._record(path, so_far, given)
            raise
        if is_kept:
            self._turns.segments += reply.thinking
            self._turns.cached_encoding = reply.cached_encoding
        choices = [located(convert(choice), call.constraint) for choice in reply.choices]
        generation = Generation(call.name, choices, reply.usage, reply.prompt)
        self._record(path, generation, given)
        return generation.value

    def _record(self, path: StepPath, generation: Generation, given: Mapping[str, Any]) -> None:
        self._run.generations.append((path, generation))
        self._last = generation
        if not given.get("hidden"):
            self._add(Segment(generation.text, "generated"), generation.name)
        if generation.finish_reason == "cancelled" and generation.value is None:
            return
        append = given.get("list_append", False)
        if generation.name is not None:
            self._capture(generation.name, generation.value, append)
        if self._items and (generation.name is not None or not given.get("hidden")):
            self._items[-1].add(generation.name, generation.value, append)
