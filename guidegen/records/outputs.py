"""What an engine gives back: tokens, choices, chunks and generations."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pydantic_core

Origin = Literal["sampled", "forced", "drafted"]
FinishReason = Literal["stop", "endoftext", "complete", "length", "cancelled"]

# Strict JSON has no -Infinity. This is the stand-in that OpenAI's API uses.
_LOWEST_LOGPROB = -9999.0


def jsonable(value: Any) -> Any:
    """`value` as plain JSON data, also if it is a pydantic model, a dataclass or an enum."""
    return pydantic_core.to_jsonable_python(value, inf_nan_mode="null", fallback=str)


def finite(logprob: float | None) -> float | None:
    return None if logprob is None else max(logprob, _LOWEST_LOGPROB)


@dataclass(frozen=True, slots=True)
class TopLogprob:
    """One of the tokens that the model found likeliest at a position."""

    id: int
    text: str
    bytes: bytes
    logprob: float

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, "text": self.text, "bytes": [*self.bytes], "logprob": self.logprob}


@dataclass(frozen=True, slots=True)
class Token:
    """An output token. `text` is the characters that it completes, and may be empty.

    `text` and `bytes` leave out what belongs to the healed prompt or to a stop.
    """

    id: int
    text: str
    bytes: bytes
    logprob: float | None = None
    constrained_logprob: float | None = None
    top_logprobs: list[TopLogprob] = field(default_factory=list)
    origin: Origin = field(default="sampled", compare=False)
    """Not compared: a token that one run had guessed ahead is the same token."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The work done. `cached_tokens` is the part of `prompt_tokens` that was not computed again."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    forward_passes: int = 0
    seconds: float = 0.0

    @property
    def tokens_per_second(self) -> float:
        return self.generated_tokens / self.seconds if self.seconds else 0.0

    @property
    def tokens_per_pass(self) -> float:
        return self.generated_tokens / self.forward_passes if self.forward_passes else 0.0

    def plus(self, other: "Usage", seconds: float) -> "Usage":
        """The sum of the counts. Calls overlap, so the time of both is not the sum of theirs."""
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.cached_tokens + other.cached_tokens,
            self.generated_tokens + other.generated_tokens,
            self.forward_passes + other.forward_passes,
            seconds,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "tokens_per_second": self.tokens_per_second,
            "tokens_per_pass": self.tokens_per_pass,
        }


@dataclass(frozen=True, slots=True)
class Field:
    """What is known of one value inside a JSON answer."""

    confidence: float | None = None
    span: tuple[int, int] | None = None
    """Where the value stands in the source: `source[start:end]`."""
    filled: bool = False
    """Whether it was filled in to meet the token budget, and so is not the model's answer."""


@dataclass(frozen=True, slots=True)
class Choice:
    """One answer to a call. In a chunk, `text`, `tokens` and `thinking` hold only what is new."""

    index: int = 0
    text: str = ""
    value: Any = None
    finish_reason: FinishReason | None = None
    stop_text: str | None = None
    tokens: list[Token] = field(default_factory=list, repr=False)
    thinking: str | None = None
    partial: Any = None
    probabilities: dict[Any, float] | None = None
    span: tuple[int, int] | None = None
    fields: dict[str, Field] = field(default_factory=dict, repr=False)
    """By JSON pointer."""

    def to_dict(self) -> dict[str, Any]:
        optional = {
            "value": self.value,
            "thinking": self.thinking,
            "partial": self.partial,
            "probabilities": self.probabilities,
            "span": self.span,
        }
        return {
            "index": self.index,
            "text": self.text,
            "finish_reason": self.finish_reason,
            "stop_text": self.stop_text,
            **{key: jsonable(value) for key, value in optional.items() if value is not None},
            "fields": jsonable(self.fields),
            "logprobs": {
                "tokens": [token.text for token in self.tokens],
                "ids": [token.id for token in self.tokens],
                "origins": [token.origin for token in self.tokens],
                "token_logprobs": [finite(token.logprob) for token in self.tokens],
                "constrained_logprobs": [finite(t.constrained_logprob) for t in self.tokens],
                "top_logprobs": [[top.to_dict() for top in t.top_logprobs] for t in self.tokens],
            },
        }


@dataclass(frozen=True, slots=True)
class _Choices:
    name: str | None
    choices: list[Choice]
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        """The record as strict JSON data."""
        return {
            "name": self.name,
            "choices": [choice.to_dict() for choice in self.choices],
            "usage": self.usage.to_dict(),
        }


@dataclass(frozen=True, slots=True)
class Chunk(_Choices):
    """Text that has become final, with the run's usage so far. Template text has no name."""

    role: str | None = None
    generated: bool = False

    @property
    def text(self) -> str:
        """What this chunk adds to the transcript, which is choice 0's new text."""
        return "".join(choice.text for choice in self.choices if choice.index == 0)


@dataclass(frozen=True, slots=True)
class Generation(_Choices):
    """The outcome of one call. It has its first choice's fields as its own."""

    prompt: str = field(default="", compare=False, repr=False)

    @property
    def index(self) -> int:
        return self.choices[0].index

    @property
    def text(self) -> str:
        return self.choices[0].text

    @property
    def value(self) -> Any:
        return self.choices[0].value

    @property
    def finish_reason(self) -> FinishReason | None:
        return self.choices[0].finish_reason

    @property
    def stop_text(self) -> str | None:
        return self.choices[0].stop_text

    @property
    def tokens(self) -> list[Token]:
        return self.choices[0].tokens

    @property
    def thinking(self) -> str | None:
        return self.choices[0].thinking

    @property
    def partial(self) -> Any:
        return self.choices[0].partial

    @property
    def probabilities(self) -> dict[Any, float] | None:
        return self.choices[0].probabilities

    @property
    def span(self) -> tuple[int, int] | None:
        return self.choices[0].span

    @property
    def fields(self) -> dict[str, Field]:
        return self.choices[0].fields

    def __str__(self) -> str:
        return self.text
