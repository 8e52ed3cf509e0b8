"""What the engine needs of a kind of server."""

import asyncio
import re
from abc import ABC, abstractmethod
from typing import ClassVar

from pydantic import BaseModel

from guidegen.errors import InputError
from guidegen.records.calls import Call
from guidegen.remote.connection import Connection, Json
from guidegen.remote.dialects.replies import Card, Event
from guidegen.remote.dialects.sampling import SamplingTable, options_set
from guidegen.remote.prompts import ServerPrompt, looks_like_control
from guidegen.remote.request import ChoiceRequest, HttpPost

IN_OTHER_TURNS = "a call in a turn other than the assistant's"
EMPTY_PROMPT = "an empty prompt"
MID_TURN = "a call in the middle of a turn"

# About a token each. It errs on the high side, so that a chunk of a long text fits.
_PIECE = re.compile(rb"[A-Za-z]{1,4}|[\x80-\xff]{1,2}|[^ ]| {2,16}| (?=[0-9])")
_TEMPLATE_TOKENS = 64


class Dialect(ABC):
    name: ClassVar[str]
    """What error messages call this kind of server."""
    sampling_table: ClassVar[SamplingTable]
    """The sampling options that the server supports, and their names in its requests."""
    unsupported: ClassVar[frozenset[str]]
    """The other things that the server cannot do, as keys of `_features_used`."""
    event: ClassVar[type[Event]]
    is_guidegen: ClassVar[bool] = False
    """Whether the server heals a prompt, and fits the output to the context, as ours would."""
    thinking_markers: tuple[str, str] | None = None
    """If it has them, thinking is plain text, and is led from here as for a local model."""
    concurrency = 32

    def __init__(self, connection: Connection, card: Card) -> None:
        self.connection = connection
        self.api, self.root = connection.address.api, connection.address.root
        self.model = card.id
        self.context: int | None = card.context or None
        self.can_chat = card.can_chat

    async def discover(self, context: int | None) -> None:  # noqa: B027
        """Learn what the list of models did not say. `context` is what the caller asked for."""

    def check(self, call: Call) -> None:
        """Refuse by name what would otherwise be dropped."""
        refused = [
            *(
                name
                for name, used in _features_used(call).items()
                if used and name in self.unsupported
            ),
            *(name for name in options_set(call.sampling) if name not in self.sampling_table),
        ]
        if refused:
            raise InputError(
                f"{self.name} cannot do {refused[0]}. Leave that out, or use a local model or "
                "`guidegen serve`."
            )

    def reads_control_tokens(self, call: Call) -> bool:
        """Whether the server looks for control tokens in this call's text, whoever wrote it."""
        return True

    async def is_control(self, marker: str) -> bool:
        """Whether the server may read this text as a control token."""
        return looks_like_control(marker)

    async def rendered(self, prompt: ServerPrompt) -> ServerPrompt:
        """The prompt in the form in which it is sent."""
        return prompt

    async def count(self, prompt: ServerPrompt) -> int | None:
        """How many tokens a rendered prompt has, if the server tells."""
        return None

    async def plan(self, request: ChoiceRequest) -> HttpPost:
        """Writing a large grammar out is slow, so it is done aside."""
        return await asyncio.to_thread(self.post, request)

    @abstractmethod
    def post(self, request: ChoiceRequest) -> HttpPost: ...

    async def embed(self, texts: list[str]) -> list[list[float]]:
        reply = await self.connection.fetch(
            _Embeddings, f"{self.api}/embeddings", self.embedding_body(texts)
        )
        return [each.embedding for each in sorted(reply.data, key=lambda each: each.index)]

    def embedding_body(self, texts: list[str]) -> Json:
        return {"model": self.model, "input": texts}


def estimate_tokens(prompt: ServerPrompt) -> int:
    text = prompt.text if prompt.role is None else str([prompt.messages, prompt.arguments])
    return len(_PIECE.findall(text.encode(errors="replace"))) + _TEMPLATE_TOKENS


def _features_used(call: Call) -> dict[str, bool]:
    last = call.turns[-1]
    return {
        "probabilities": call.probabilities,
        "min_tokens": call.min_tokens > 0,
        "think": bool(call.think),
        "chat_arguments": bool(call.chat_arguments),
        IN_OTHER_TURNS: last.role not in (None, "assistant"),
        EMPTY_PROMPT: last.role is None and not last.text,
        MID_TURN: last.role == "assistant" and bool(last.text),
    }


class _Embedding(BaseModel):
    index: int = 0
    embedding: list[float]


class _Embeddings(BaseModel):
    data: list[_Embedding]
