"""OpenAI's API, which any server that is not known better is taken to speak."""

from itertools import zip_longest
from typing import ClassVar

from pydantic import AliasChoices, BaseModel, Field

from guidegen.errors import ServerError
from guidegen.records.outputs import FinishReason, Usage
from guidegen.remote.address import OPENAI
from guidegen.remote.connection import Json
from guidegen.remote.dialects.dialect import IN_OTHER_TURNS, MID_TURN, Dialect
from guidegen.remote.dialects.replies import (
    Candidate,
    Count,
    Event,
    Items,
    Logprob,
    Text,
    finish_of,
    tokens_of,
)
from guidegen.remote.dialects.sampling import SamplingTable, WireOption, wire_fields
from guidegen.remote.request import ChoiceRequest, Enforcer, HttpPost, StreamDelta

_WRAPPER_TOKENS = 4  # for `{"value": "`


class _Logprobs(BaseModel):
    """A chat has `content`, and a plain completion the three lists."""

    content: Items[Logprob] = []
    tokens: Items[str] = []
    token_logprobs: Items[float | None] = []
    top_logprobs: Items[dict[str, float] | None] = []

    def entries(self) -> list[Logprob]:
        rows = zip_longest(self.tokens, self.token_logprobs, self.top_logprobs)
        return self.content or [
            Logprob(token=token or "", logprob=logprob, top_logprobs=_best_first(top or {}))
            for token, logprob, top in rows
        ]


class _Message(BaseModel):
    content: Text = ""
    reasoning: Text = ""
    reasoning_content: Text = ""
    refusal: Text = ""


class _Choice(BaseModel):
    text: Text = ""
    reasoning_content: Text = ""
    message: _Message | None = Field(
        default=None, validation_alias=AliasChoices("delta", "message")
    )
    logprobs: _Logprobs | None = None
    finish_reason: Text = ""
    native_finish_reason: object = None
    probabilities: dict[str, float] | None = None


class _Cached(BaseModel):
    cached_tokens: Count = 0


class _Usage(BaseModel):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    prompt_tokens_details: _Cached | None = None
    forward_passes: Count = 0

    def record(self) -> Usage:
        cached = (self.prompt_tokens_details or _Cached()).cached_tokens
        return Usage(self.prompt_tokens, cached, self.completion_tokens, self.forward_passes)


class Completion(Event):
    choices: Items[_Choice] = Field(default=[])
    usage: _Usage | None = None

    def delta(self) -> StreamDelta:
        choice = self.choices[0] if self.choices else _Choice()
        message = choice.message or _Message()
        if message.refusal:
            raise ServerError("The server's model declined to answer.")
        entries = choice.logprobs.entries() if choice.logprobs else []
        thinking = message.reasoning_content or message.reasoning or choice.reasoning_content
        text = choice.text or message.content
        reason: FinishReason | None = finish_of(choice.finish_reason)
        return StreamDelta(
            [] if thinking and not text else tokens_of(text, entries),
            thinking,
            "complete" if choice.native_finish_reason == "complete" else reason,
            self.usage.record() if self.usage else None,
            probabilities=choice.probabilities,
        )


class OpenAI(Dialect):
    name = "A plain OpenAI-compatible server"
    event = Completion
    concurrency = 8
    unsupported = frozenset(
        ["probabilities", "min_tokens", "think", "chat_arguments", IN_OTHER_TURNS, MID_TURN]
    )
    sampling_table: ClassVar[SamplingTable] = {
        "temperature": WireOption("temperature"),
        "top_p": WireOption("top_p", lambda p: p or 1e-6),  # Zero is refused, and means the same.
    }

    def post(self, request: ChoiceRequest) -> HttpPost:
        body, is_chat = self.basics(request), request.prompt.role is not None
        if is_chat:
            limit = body.pop("max_tokens")  # The context is only a guess, so none is made up.
            limit += _WRAPPER_TOKENS if request.string_schema else 0
            name = "max_completion_tokens" if self.api == OPENAI else "max_tokens"
            body |= {name: limit} if request.call.max_tokens else {}
            body |= {"reasoning_effort": "none"} if request.call.think == 0 else {}
        if request.schema is not None:
            return self.to_route(request, body | response_format(request.schema))
        if is_chat and request.string_schema:  # OpenAI takes only objects.
            wrapper: Json = {"type": "object", "properties": {"value": request.string_schema}}
            wrapper |= {"required": ["value"], "additionalProperties": False}
            return self.to_route(request, body | response_format(wrapper), "string")
        return self.to_route(request, body, "nobody")

    def basics(self, request: ChoiceRequest) -> Json:
        """Sampling is always stated, since servers' defaults differ from ours."""
        call, prompt = request.call, request.prompt
        body: Json = {
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": request.max_tokens,
            **wire_fields(self.sampling_table, call.sampling),
        }
        body |= {"seed": request.seed} if call.sampling["temperature"] else {}
        if prompt.role is None:
            scores = {} if call.logprobs is None else {"logprobs": call.logprobs}
            return body | {"prompt": prompt.text} | scores
        scores = {} if call.logprobs is None else {"logprobs": True, "top_logprobs": call.logprobs}
        return body | {"messages": prompt.messages} | scores

    def to_route(
        self, request: ChoiceRequest, body: Json, enforced_by: Enforcer = "server"
    ) -> HttpPost:
        if request.prompt.role is None:
            advice = "If it only chats, put the prompt in role blocks or messages."
            return HttpPost(
                f"{self.api}/completions", body, enforced_by, missing_route_advice=advice
            )
        advice = 'If it cannot chat, load it with server="completions", and use plain text.'
        return HttpPost(
            f"{self.api}/chat/completions", body, enforced_by, missing_route_advice=advice
        )


class Completions(OpenAI):
    """For a server that cannot chat, which nothing in its list of models shows."""

    async def discover(self, context: int | None) -> None:
        self.can_chat = False


def response_format(schema: Json) -> Json:
    named = {"name": "value", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _best_first(top: dict[str, float]) -> list[Candidate]:
    ranked = sorted(top.items(), key=lambda entry: -entry[1])
    return [Candidate(token=token, logprob=logprob) for token, logprob in ranked]
