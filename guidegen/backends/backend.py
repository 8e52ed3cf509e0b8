"""The seam between the engine and a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from guidegen.records.calls import Sampling
from guidegen.text.chat import ChatTemplate
from guidegen.text.vocabulary import Mask, Vocabulary

Cache = int
"""A handle for what a back end has computed of one token sequence."""


@dataclass(frozen=True, slots=True)
class Feed:
    """One sequence's part of a pass. Whatever its cache holds from `start` on is dropped first."""

    cache: Cache
    start: int
    tokens: Sequence[int]
    rows: int
    """How many of the last tokens need logits."""


@dataclass(frozen=True, slots=True)
class Limits:
    context: int
    """The longest sequence, in tokens."""
    cache_tokens: int
    """The memory budget. Only a sequence that runs alone goes past it, up to `context`."""
    sequences: int
    """How many sequences run at once. Up to three times as many caches exist."""
    pass_tokens: int
    """The most tokens in one pass."""


@dataclass(frozen=True, slots=True)
class Draw:
    token: int
    logprob: float
    constrained_logprob: float


class Logits(Protocol):
    """The model's prediction for one position, left on its device. Raises ModelError."""

    def sample(
        self, mask: Mask | None, sampling: Sampling, repeated: Sequence[int], noise: bytes
    ) -> Draw:
        """Pick among `mask`, which is not empty. The same `noise` gives the same pick."""

    def logprobs(self, tokens: Sequence[int]) -> list[float]:
        """The model's own log probability of each token."""

    def top(self, count: int) -> list[tuple[int, float]]:
        """The likeliest tokens and their log probabilities, best first."""


class Backend(Protocol):
    """A model and its cache memory. Only the engine's thread calls these methods."""

    vocabulary: Vocabulary
    chat: ChatTemplate
    limits: Limits

    @property
    def used_tokens(self) -> int:
        """How much cache memory is in use. Tokens that several caches share count once."""

    def fork(self, cache: Cache | None, length: int) -> Cache:
        """A new cache that shares the first `length` tokens of another, or an empty one."""

    def free(self, cache: Cache) -> None: ...

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        """Run one pass, and return each feed's rows. If it raises, its caches are only freed."""

    def shift(self, cache: Cache, keep: int, drop: int, length: int) -> Cache | None:
        """A new cache of another's first `length` tokens, without the `drop` after `keep`.

        The later tokens move up without being computed again, and no other cache changes. None
        means that this model cannot move them.
        """

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """[texts, width]: the mean of each text's last hidden states. Each fits the context."""

    def close(self) -> None:
        """Let go of the weights and the cache memory."""
