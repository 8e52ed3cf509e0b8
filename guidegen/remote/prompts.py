"""From a transcript's turns to what a server is shown, with data kept from being control tokens."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from guidegen.errors import TemplateError
from guidegen.records.calls import Call, Segment, Turn
from guidegen.text.chat import Message
from guidegen.text.prompts import broken, check_roles, is_prefilled, without_thinking

MARKER = re.compile(r"<[\w|｜▁/:.\-]{1,64}>|\[[\w/]{2,40}\]|\]~!?b[\[\]]|\[e~\[")
"""The shapes that models' control tokens have."""

_EVERY_MARKER = re.compile(f"(?=({MARKER.pattern}))")  # also those that overlap
_PLAIN = re.compile(r"</?(?!s>|[bes]o[sp]>|pad>|unk>)[A-Za-z]+[0-9]?>|\[(?![\w/]*[A-Z]{2})[\w/]+\]")
_BREAK = "\u200b"  # A server tokenises text itself, so the break has to be a real character.
_CURSOR = "\ue000cursor\ue000"

IsControl = Callable[[str], Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class ServerPrompt:
    """The closed turns, and the `text` to go on from: that of a turn, or with no `role`, all."""

    text: str
    role: str | None = None
    closed: list[Message] = field(default_factory=list)
    extras: Message = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    is_prefilled: bool = False

    @property
    def is_mid_turn(self) -> bool:
        return self.role is not None and (self.role != "assistant" or bool(self.text))

    @property
    def messages(self) -> list[Message]:
        last = {**self.extras, "role": self.role, "content": self.text}
        return [*self.closed, last] if self.is_mid_turn else self.closed

    def healed(self) -> tuple["ServerPrompt", str]:
        """Without a last space, and that space. A model writes it as the start of a word."""
        if self.text.endswith(" ") and self.text != " ":
            return replace(self, text=self.text[:-1]), " "
        return self, ""

    async def as_text(self, render: Callable[[list[Message]], Awaitable[str]]) -> "ServerPrompt":
        """The chat as plain text. `render` writes messages out, and opens the reply to them."""
        if self.role is None:
            return self
        if self.role == "assistant" and not self.is_prefilled:
            return ServerPrompt(await render(self.closed) + self.text)
        # Servers treat a last turn in ways of their own, so this one is made an earlier turn.
        marked = {**self.extras, "role": self.role, "content": self.text + _CURSOR}
        after = [{"role": "user", "content": "."}] * (self.role in ("assistant", "system"))
        text, cursor, _ = (await render([*self.closed, marked, *after])).rpartition(_CURSOR)
        if not cursor:
            raise TemplateError(
                f"The server's chat template rewrites the end of a {self.role} turn, so the model "
                "cannot go on from there. Put the call at the start of an assistant block."
            )
        return ServerPrompt(text)


def looks_like_control(marker: str) -> bool:
    """For a server that cannot be asked: all but what looks like an HTML tag or a footnote."""
    return not _PLAIN.fullmatch(marker)


async def prompt_for(call: Call, is_control: IsControl) -> ServerPrompt:
    async def text_of(turn: Turn) -> str:
        spans = [m.span(1) for m in _EVERY_MARKER.finditer(turn.text) if await is_control(m[1])]
        return broken(turn, spans, _BREAK)

    async def data_of(data: Any) -> Any:
        if isinstance(data, str):
            return await text_of(Turn(None, (Segment(data, "value"),)))
        if isinstance(data, Mapping):
            return {await data_of(key): await data_of(value) for key, value in data.items()}
        return [await data_of(item) for item in data] if isinstance(data, list | tuple) else data

    *earlier, last = call.turns
    if last.role is None and not earlier:
        return ServerPrompt(await text_of(last))
    check_roles(call.turns)
    closed = [
        {**await data_of(turn.extras), "role": turn.role, "content": await text_of(turn)}
        for turn in map(without_thinking, earlier)
        if turn.role
    ]
    extras, arguments = await data_of(last.extras), await data_of(call.chat_arguments)
    return ServerPrompt(
        await text_of(last), last.role, closed, extras, arguments, is_prefilled(last)
    )
