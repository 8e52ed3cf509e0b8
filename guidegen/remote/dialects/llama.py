"""llama.cpp's server. It renders a chat for us, and completes that as plain text."""

from dataclasses import asdict
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from guidegen.errors import ConstraintError
from guidegen.records.outputs import Usage
from guidegen.remote.connection import Json
from guidegen.remote.dialects.dialect import Dialect
from guidegen.remote.dialects.wire import Count, Event, Items, Logprob, Text, finish_of, tokens_of
from guidegen.remote.gbnf import is_left_recursive, to_gbnf
from guidegen.remote.prompts import Prompt
from guidegen.remote.request import Delta, Post, Request
from guidegen.text.chat import ChatTemplate, Message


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

    def delta(self) -> Delta:
        progress = self.prompt_progress
        return Delta(
            tokens_of(self.content, self.completion_probabilities),
            finish_reason=finish_of(self.stop_type or "eos") if self.stop else None,
            usage=Usage(self.tokens_evaluated, self.timings.cache_n, self.tokens_predicted),
            progress=(progress.processed, progress.total) if progress else None,
        )


class Llama(Dialect):
    name = "llama-server"
    event = _Completion
    lacks = frozenset(["probabilities", "min_tokens"])

    async def discover(self, context: int | None) -> None:
        url = f"{self.root}/props?{urlencode({'model': self.model})}"
        found = await self.connection.fetch(_Properties, url)
        self.context = found.default_generation_settings.n_ctx or None
        self.concurrency = found.total_slots or 4
        self.can_chat = bool(found.chat_template)
        self.thinking_markers = ChatTemplate(found.chat_template).thinking_markers

    async def is_control(self, marker: str) -> bool:
        return await self._tokens(marker) != await self._tokens(marker, parse_special=False)

    async def rendered(self, prompt: Prompt) -> Prompt:
        async def render(messages: list[Message]) -> str:
            body = {"messages": messages, "chat_template_kwargs": prompt.arguments}
            url = f"{self.root}/apply-template"
            return (
                await self.connection.fetch(_Rendered, url, {"model": self.model} | body)
            ).prompt

        return await prompt.as_text(render)

    async def count(self, prompt: Prompt) -> int:
        return len(await self._tokens(prompt.text, add_special=True))

    def post(self, request: Request) -> Post:
        call = request.call
        body: Json = {
            "model": self.model,
            "prompt": request.prompt.text,
            "stream": True,
            "n_predict": request.max_tokens,
            "n_probs": 0 if call.logprobs is None else max(call.logprobs, 1),
            "return_progress": True,
            "timings_per_token": True,
            **sampling_of(request),
        }
        if request.schema is not None:
            body["json_schema"] = request.schema
        elif request.rules:
            if is_left_recursive(request.rules):  # It would drop the grammar without a word.
                raise ConstraintError(
                    "llama-server cannot follow rules that start with one another in a cycle. "
                    "Write that part of the grammar with a repeat."
                )
            body["grammar"] = to_gbnf(request.rules)
        return Post(f"{self.root}/completion", body)

    async def _tokens(self, text: str, **options: bool) -> list[int]:
        body = {"model": self.model, "content": text, **options}
        return (await self.connection.fetch(_Tokenized, f"{self.root}/tokenize", body)).tokens


def sampling_of(request: Request) -> Json:
    """All of it is stated, since llama.cpp's defaults filter and penalise."""
    sampling = asdict(request.call.sampling)
    return {"repeat_penalty": sampling.pop("repetition_penalty"), "seed": request.seed, **sampling}
