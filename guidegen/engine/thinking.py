"""Lets a reasoning model think freely within a budget, before it answers under the constraint."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from guidegen.records.calls import Call, Segment
from guidegen.records.outputs import Choice

DEFAULT_BUDGET = 1024
"""The most tokens of thinking when the chat template opens it and the call gave no `think`."""

Generate = Callable[[Call, bool], Awaitable[tuple[Choice, Any]]]
"""Answers a free-text call, and streams it as thinking if the flag is set.

It returns the choice and its `Reply.cached_encoding`.
"""


@dataclass(frozen=True, slots=True)
class Thought:
    """What the model thought before one choice, and the call that follows it."""

    text: str
    segments: tuple[Segment, ...]
    """The thought and its markers, as they stand in the prompt."""
    call: Call
    """The call to answer now, with the thought in its last turn."""


async def think(
    call: Call, prompt: str, markers: tuple[str, str], room: int, generate: Generate
) -> Thought | None:
    """Let the model think, if the prompt opens a thinking block or the model does so itself.

    `markers` open and close such a block, and `room` is the tokens that the context has left.
    Returns None if there is no thinking.
    """
    opener, closer = markers
    tail = prompt[-200:].rstrip()
    is_open = tail.endswith(opener)
    if call.think is None:
        last = call.turns[-1]
        if not (is_open and last.role == "assistant" and not last.segments):
            return None
    elif not is_open and (call.think == 0 or tail.endswith(closer)):
        return None

    segments: list[Segment] = []
    cached_encoding = call.cached_encoding

    def with_segments() -> Call:
        *closed, last = call.turns
        turn = replace(last, segments=(*last.segments, *segments))
        return replace(call, turns=(*closed, turn), cached_encoding=cached_encoding)

    def free_text(step: int, **settings: Any) -> Call:
        return with_segments().as_free_text(sampling_key=(*call.sampling_key, -step), **settings)

    if not is_open:
        # Stop at the opening marker, or at once (with no stop text) if the model starts otherwise.
        opening = rf"\s*{re.escape(opener)}"
        either = rf"\A{opening}|\A(?!{opening})"
        peek, _ = await generate(
            free_text(1, stop_regex=(either,), max_tokens=len(opener) + 4), False
        )
        if not peek.stop_text:
            return None
        segments.append(Segment(peek.stop_text, "template", thinking=True))

    # The answer keeps its `max_tokens`, or half of the context that is left if that is less.
    room -= len(opener) + len(closer) + min(call.max_tokens or room, room // 2)
    budget = min(DEFAULT_BUDGET if call.think is None else call.think, room)
    text = ""
    if budget > 0:
        thought, cached_encoding = await generate(
            free_text(2, stop=(closer,), max_tokens=budget), True
        )
        text = thought.text
    segments += [Segment(text, "generated", True), Segment(closer, "template", True)]

    # Models differ in the blank lines that they put before the answer.
    gap, cached_encoding = await generate(free_text(3, stop_regex=(r"\S",), max_tokens=2), False)
    segments.append(Segment(gap.text, "generated", thinking=True))
    return Thought(text, tuple(segments), with_segments())
