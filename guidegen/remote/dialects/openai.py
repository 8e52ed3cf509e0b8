"""The dialect of OpenAI's API, which is assumed for any server of an unknown kind."""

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
    Items,
    Logprob,
    StreamEvent,
    Text,
    finish_reason_of,
    token_records,
)
from guidegen.remote.dialects.sampling import SamplingTable, WireOption, wire_fields
from guidegen.remote.request import ChoiceRequest, Enforcer, HttpPost, StreamDelta

_WRAPPER_TOKENS = 4  # for `{"value": "`


class _Logprobs(BaseModel):
    """A choice's logprobs. A chat fills `content`, and a plain completion the three other lists."""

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


class _OpenAIMessage(BaseModel):
    content: Text = ""
    reasoning: Text = ""
    reasoning_content: Text = ""
    refusal: Text = ""


class _OpenAIChoice(BaseModel):
    text: Text = ""
    reasoning_content: Text = ""
    message: _OpenAIMessage | None = Field(
        default=None, validation_alias=AliasChoices("delta", "message")
    )
    logprobs: _Logprobs | None = None
    finish_reason: Text = ""
    native_finish_reason: object = None
    probabilities: dict[str, float] | None = None


class _PromptTokensDetails(BaseModel):
    cached_tokens: Count = 0


class _OpenAIUsage(BaseModel):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    prompt_tokens_details: _PromptTokensDetails | None = None
    forward_passes: Count = 0

    def record(self) -> Usage:
        cached = (self.prompt_tokens_details or _PromptTokensDetails()).cached_tokens
        return Usage(self.prompt_tokens, cached, self.completion_tokens, self.forward_passes)


class _OpenAIEvent(StreamEvent):
    choices: Items[_OpenAIChoice] = Field(default=[])
    usage: _OpenAIUsage | None = None

    def delta(self) -> StreamDelta:
        choice = self.choices[0] if self.choices else _OpenAIChoice()
        message = choice.message or _OpenAIMessage()
        if message.refusal:
            raise ServerError("The server's model declined to answer.")
        entries = choice.logprobs.entries() if choice.logprobs else []
        thinking = message.reasoning_content or message.reasoning or choice.reasoning_content
        text = choice.text or message.content
        reason: FinishReason | None = finish_reason_of(choice.finish_reason)
        return StreamDelta(
            [] if thinking and not text else token_records(text, entries),
            thinking,
            "complete" if choice.native_finish_reason == "complete" else reason,
            self.usage.record() if self.usage else None,
            probabilities=choice.probabilities,
        )


class OpenAI(Dialect):
    """Uses only what OpenAI documents, so the one constraint that it can send is a JSON Schema."""

    name = "A plain OpenAI-compatible server"
    event = _OpenAIEvent
    concurrency = 8
    unsupported = frozenset(
        ["probabilities", "min_tokens", "think", "chat_arguments", IN_OTHER_TURNS, MID_TURN]
    )
    sampling_table: ClassVar[SamplingTable] = {
        "temperature": WireOption("temperature"),
        "top_p": WireOption("top_p", lambda p: p or 1e-6),  # Zero is refused, and means the same.
        "presence_penalty": WireOption("presence_penalty", only_when_set=True),
        "frequency_penalty": WireOption("frequency_penalty", only_when_set=True),
        "logit_bias": WireOption("logit_bias", only_when_set=True),
    }

    def build_request(self, request: ChoiceRequest) -> HttpPost:
        body, is_chat = self.common_body(request), request.prompt.role is not None
        if is_chat:
            # The context length may be a guess, so a limit is sent only if the caller gave one.
            limit = body.pop("max_tokens")
            limit += _WRAPPER_TOKENS if request.string_schema else 0
            name = "max_completion_tokens" if self.api == OPENAI else "max_tokens"
            body |= {name: limit} if request.call.max_tokens else {}
            body |= {"reasoning_effort": "none"} if request.call.think == 0 else {}
        if request.schema is not None:
            return self.http_post(request, body | response_format(request.schema))
        if is_chat and request.string_schema:  # OpenAI takes only objects.
            wrapper: Json = {"type": "object", "properties": {"value": request.string_schema}}
            wrapper |= {"required": ["value"], "additionalProperties": False}
            return self.http_post(request, body | response_format(wrapper), "string")
        return self.http_post(request, body, "nobody")

    def common_body(self, request: ChoiceRequest) -> Json:
        """Return the fields that every request has, whatever its constraint.

        The sampling options are stated even at their defaults, since servers' defaults differ from
        ours.
        """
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

    def http_post(
        self, request: ChoiceRequest, body: Json, enforced_by: Enforcer = "server"
    ) -> HttpPost:
        """Return a request for the chat route, or with a plain prompt for the completions route."""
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
    """The dialect of a server that cannot chat. Its list of models does not show that."""

    async def discover(self, context: int | None) -> None:
        self.can_chat = False


def response_format(schema: Json) -> Json:
    """Return the request field that asks for JSON under `schema`."""
    named = {"name": "value", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _best_first(top: dict[str, float]) -> list[Candidate]:
    ranked = sorted(top.items(), key=lambda entry: -entry[1])
    return [Candidate(token=token, logprob=logprob) for token, logprob in ranked]
