"""llama.cpp's server. It renders a chat for us, and completes that as plain text."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from guidegen.constraints import is_left_recursive, is_one_word, tokens_to_gbnf
from guidegen.errors import ConstraintError
from guidegen.records.outputs import Usage
from guidegen.remote.connection import Json
from guidegen.remote.dialects.dialect import EMPTY_PROMPT, Dialect
from guidegen.remote.dialects.replies import (
    Count,
    Event,
    Items,
    Logprob,
    Text,
    finish_of,
    tokens_of,
)
from guidegen.remote.dialects.sampling import SamplingTable, WireOption, wire_fields
from guidegen.remote.prompts import MARKER, ServerPrompt
from guidegen.remote.request import ChoiceRequest, HttpPost, StreamDelta
from guidegen.text.chat import ChatTemplate, Message

_APART = -1  # Among texts to tokenise, a number is passed on as it is.


class _Slot(BaseModel):
    n_ctx: Count = 0


class _Properties(BaseModel):
    default_generation_settings: _Slot = _Slot()
    total_slots: Count = 0
    chat_template: Text = ""


class _Rendered(BaseModel):
    prompt: str


class _Tokenized(BaseModel):
    tokens: list[int]


class _Progress(BaseModel):
    processed: int
    total: int


class _Timings(BaseModel):
    cache_n: Count = 0


class _Completion(Event):
    content: str
    stop: bool
    stop_type: Text = ""
    completion_probabilities: Items[Logprob] = Field(default=[])
    tokens_evaluated: Count = 0
    tokens_predicted: Count = 0
    timings: _Timings = _Timings()
    prompt_progress: _Progress | None = None

    def delta(self) -> StreamDelta:
        progress = self.prompt_progress
        return StreamDelta(
            tokens_of(self.content, self.completion_probabilities),
            finish_reason=finish_of(self.stop_type or "eos") if self.stop else None,
            usage=Usage(self.tokens_evaluated, self.timings.cache_n, self.tokens_predicted),
            progress=(progress.processed, progress.total) if progress else None,
        )


class Llama(Dialect):
    name = "llama-server"
    event = _Completion
    unsupported = frozenset(["probabilities", "min_tokens", EMPTY_PROMPT])
    # These are always sent, since llama.cpp's own defaults filter and penalise.
    sampling_table: ClassVar[SamplingTable] = {
        "temperature": WireOption("temperature"),
        "top_k": WireOption("top_k"),
        "top_p": WireOption("top_p"),
        "min_p": WireOption("min_p"),
        "repetition_penalty": WireOption("repeat_penalty"),
    }

    async def discover(self, context: int | None) -> None:
        url = f"{self.root}/props?{urlencode({'model': self.model})}"
        found = await self.connection.fetch(_Properties, url)
        self.context = found.default_generation_settings.n_ctx or None
        self.concurrency = found.total_slots or 4
        self.can_chat = bool(found.chat_template)
        self.thinking_markers = ChatTemplate(found.chat_template).thinking_markers
        first, *between, _ = await self._tokens("a 1")
        self._adds_space = first == (await self._tokens("b a"))[-1]
        self._bare_space = between[-1:]  # where digits have no token with a space

    async def is_control(self, marker: str) -> bool:
        return len(await self._tokens(marker)) == 1

    async def rendered(self, prompt: ServerPrompt) -> ServerPrompt:
        async def render(messages: list[Message]) -> str:
            body = {"messages": messages, "chat_template_kwargs": prompt.arguments}
            url = f"{self.root}/apply-template"
            return (
                await self.connection.fetch(_Rendered, url, {"model": self.model} | body)
            ).prompt

        return await prompt.as_text(render)

    async def count(self, prompt: ServerPrompt) -> int:
        return len(await self._tokens(prompt.text, add_special=True))

    async def plan(self, request: ChoiceRequest) -> HttpPost:
        """Options go as their tokens. As text, a model that wants " a" gets " average".

        An older server drops such a grammar, and is then asked again with the text.
        """
        post = await super().plan(request)
        texts = [request.healing_prefix + option for option in request.call.options or ()]
        if not texts or (self._adds_space and not all(text[:1] == " " for text in texts)):
            return post
        content = [part for text in texts for part in (text[self._adds_space :], _APART)]
        runs = groupby(await self._tokens(content, parse_special=False), _APART.__eq__)
        paths = [list(run) for is_apart, run in runs if not is_apart]
        if len(paths) != len(texts):  # One is empty.
            return post
        grammar = tokens_to_gbnf(paths, request.followed_by)
        return HttpPost(post.url, post.body | {"grammar": grammar}, fallback=post)

    def post(self, request: ChoiceRequest) -> HttpPost:
        call = request.call
        body: Json = {
            "model": self.model,
            "prompt": request.prompt.text,
            "stream": True,
            "n_predict": request.max_tokens,
            "n_probs": 0 if call.logprobs is None else max(call.logprobs, 1),
            "return_progress": True,
            "timings_per_token": True,
            "preserved_tokens": MARKER.findall("".join(self.thinking_markers or ())),
            "seed": request.seed,
            **wire_fields(self.sampling_table, call.sampling),
        }
        if request.schema is not None:
            body["json_schema"] = request.schema
        elif request.gbnf:
            if is_left_recursive(request.language):  # It would drop the grammar without a word.
                raise ConstraintError(
                    "llama-server cannot follow rules that start with one another in a cycle. "
                    "Write that part of the grammar with a repeat."
                )
            body["grammar"] = request.gbnf
        if request.healing_prefix and call.options is None and is_one_word(request.language):
            # A model picks a bare space when it wants a digit next. If only letters may follow, it
            # then writes half a word, so that token is banned.
            bans = [[token, False] for token in self._bare_space]
            body["logit_bias"] = [*body.get("logit_bias", ()), *bans]
        return HttpPost(f"{self.root}/completion", body)

    async def _tokens(self, content: str | Sequence[object], **options: bool) -> list[int]:
        body = {"model": self.model, "content": content, **options}
        return (await self.connection.fetch(_Tokenized, f"{self.root}/tokenize", body)).tokens
