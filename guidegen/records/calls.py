"""What a program asks of an engine."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Segment:
    """A piece of a transcript, and who wrote it. Only `template` text can hold control tokens."""

    text: str
    origin: Literal["template", "value", "generated"]
    thinking: bool = False


@dataclass(frozen=True, eq=False)
class Turn:
    """The text of one role block, or with no role, text outside of any."""

    role: str | None
    segments: tuple[Segment, ...]
    extras: dict[str, Any] = field(default_factory=dict)
    """A message's other keys, such as `tool_calls`, for the chat template."""

    @cached_property
    def text(self) -> str:
        return "".join([segment.text for segment in self.segments])


@dataclass(frozen=True, slots=True)
class Constraint:
    """A regex, schema, grammar or text to quote as the caller gave it, not yet compiled."""

    kind: Literal["regex", "schema", "grammar", "quote"]
    source: Any
    whitespace: str | int | None = None
    quoted: str | None = None
    """The text that a schema's quotes come from."""


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0


@dataclass(frozen=True, slots=True)
class Call:
    """One `gen`, `select` or `quote`. The model continues the last of `turns`."""

    turns: tuple[Turn, ...]
    name: str | None = None
    constraint: Constraint | None = None
    options: tuple[str, ...] | None = None
    probabilities: bool = False
    stop: tuple[str, ...] = ()
    stop_regex: tuple[str, ...] = ()
    followed_by: tuple[str, ...] = ()
    """Texts that may come after the call. Starting one of them ends a value that is complete."""
    max_tokens: int | None = None
    min_tokens: int = 0
    on_limit: Literal["close", "error"] = "close"
    think: int | None = None
    n: int = 1
    sampling: Sampling = Sampling()
    noise: tuple[int, ...] = (0,)
    """The seed, then the call's place in its program. Equal keys give equal draws."""
    logprobs: int | None = None
    token_healing: bool = True
    draft: bool = True
    """Whether passes may carry guesses. It changes the speed, and not the output."""
    chat_arguments: dict[str, Any] = field(default_factory=dict)
    memo: Any = None
    """`Reply.memo` of this transcript's last call."""

    def as_free_text(self, **settings: Any) -> "Call":
        """A call with this one's prompt and sampling, and none of its rules for the output."""
        prompt = Call(self.turns, chat_arguments=self.chat_arguments, memo=self.memo, think=0)
        kept: dict[str, Any] = {
            "sampling": self.sampling,
            "noise": self.noise,
            "token_healing": self.token_healing,
            "draft": self.draft,
        }
        return replace(prompt, **kept | settings)
