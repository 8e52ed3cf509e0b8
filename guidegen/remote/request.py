"""One choice of a call as a dialect gets it, and the pieces in which its answer comes back."""

import hashlib
import re
import string
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from guidegen.constraints import (
    Language,
    language_to_gbnf,
    prepare,
    regex_to_schema_pattern,
    schema_document,
)
from guidegen.records.calls import DEFAULT_MAX_TOKENS, Call, Constraint
from guidegen.records.outputs import FinishReason, Token, Usage
from guidegen.remote.prompts import ServerPrompt

NO_ID = -1
"""For a piece of text whose tokens the server does not name."""

Enforcer = Literal["guidegen", "server", "string", "nobody"]
"""What holds the model to the constraint: an engine that also ends, spaces and closes values as
ours does; a grammar or schema; the schema of a JSON string that has the text in it; or nothing."""


def language_of(call: Call) -> Language | None:
    """To a server, options are a regex like any other."""
    if call.options is not None:
        return prepare(Constraint("regex", "|".join(map(re.escape, call.options))))
    return prepare(call.constraint) if call.constraint else None


@dataclass(frozen=True)
class ChoiceRequest:
    call: Call
    index: int
    language: Language | None
    prompt: ServerPrompt
    healing_prefix: str
    """Text that was cut from the prompt's end, for the model to write again."""
    room: int
    """How many tokens the context has left."""

    @property
    def max_tokens(self) -> int:
        return min(self.call.max_tokens or DEFAULT_MAX_TOKENS, self.room)

    @property
    def seed(self) -> int:
        """Of 31 bits, which every server takes."""
        digest = hashlib.sha256(repr((self.call.sampling_key, self.index)).encode()).digest()
        return int.from_bytes(digest[:4]) >> 1

    @cached_property
    def followed_by(self) -> tuple[str, ...]:
        """An option that another goes on from has a chance only if any next word can end it."""
        options = sorted(self.call.options or ())
        if any(longer.startswith(shorter) for shorter, longer in pairwise(options)):
            return tuple(string.punctuation + " \n")
        return self.call.followed_by

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        constraint = self.call.constraint
        if constraint is None or constraint.kind != "schema":
            return None
        document = schema_document(constraint.source)
        return document if isinstance(document, dict) else {}

    @cached_property
    def gbnf(self) -> str | None:
        return language_to_gbnf(self.language, self.healing_prefix, self.followed_by)

    @cached_property
    def string_schema(self) -> dict[str, Any] | None:
        """Options or a regex as the schema of a string, for a server that enforces only JSON."""
        call = self.call
        if call.options is not None:
            return {"type": "string", "enum": list(call.options)}
        if not (call.constraint and call.constraint.kind == "regex"):
            return None
        assert self.language is not None
        pattern = regex_to_schema_pattern(self.language)
        return {"type": "string", "pattern": pattern} if pattern else None


@dataclass(frozen=True, slots=True)
class HttpPost:
    url: str
    body: dict[str, Any]
    enforced_by: Enforcer = "server"
    fallback: "HttpPost | None" = None
    """For when this one's answer lacks the lead or is invalid."""
    missing_route_advice: str = ""
    """Advice for when the server has no such route."""


@dataclass(frozen=True, slots=True)
class StreamDelta:
    """What one event of a stream says."""

    tokens: list[Token] = field(default_factory=list)
    thinking: str = ""
    finish_reason: FinishReason | None = None
    usage: Usage | None = None
    progress: tuple[int, int] | None = None
    probabilities: dict[str, float] | None = None
