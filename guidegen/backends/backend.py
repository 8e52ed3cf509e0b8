"""The seam between the engine and a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.tree import NO_TREE, Tree
from guidegen.errors import ModelError
from guidegen.records.options.calls import SamplingOptions
from guidegen.text.chat import ChatTemplate
from guidegen.text.vocabulary import Mask, Vocabulary

Cache = int
"""A handle for what a back end has computed of one token sequence."""


class OutOfMemory(ModelError):
    """A pass did not fit. Its caches hold what they did before, up to each feed's start."""


@dataclass(frozen=True, slots=True)
class Feed:
    """One sequence's part of a pass. Whatever its cache holds from `start` on is dropped first."""

    cache: Cache
    start: int
    tokens: Sequence[int]
    rows: int
    """How many of the last tokens need logits."""
    tree: Tree = NO_TREE
    """Guesses at what follows. After the pass, `keep` must say which of them stay."""

    @property
    def size(self) -> int:
        return len(self.tokens) + len(self.tree)

    @property
    def all_rows(self) -> list[int]:
        """Where logits are needed, among the tokens followed by the tree's."""
        end = len(self.tokens)
        return [*range(end - self.rows, end), *(end + node for node in self.tree.rows)]

    @property
    def positions(self) -> list[int]:
        end = self.start + len(self.tokens)
        return [*range(self.start, end), *(end + depth for depth in self.tree.depths)]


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
    takes_trees: bool = False
    """Whether a pass can carry guesses. That needs a cache which can be cut back."""
    branches: int = 0
    """How many leaves the trees of a pass may have, beyond one each. With none they are chains."""
    pass_cost: float | None = None
    """What a pass costs apart from its tokens, in tokens. None has it measured."""
    is_async: bool = False
    """Whether `forward` returns while its pass still runs, so that its rows gain by `expect`."""


@dataclass(frozen=True, slots=True)
class Draw:
    token: int
    logprob: float
    constrained_logprob: float


class Pick(NamedTuple):
    """The arguments of `Logits.sample`."""

    mask: Mask | None
    sampling: SamplingOptions
    repeated: Sequence[int]
    sampling_key: bytes


@dataclass(frozen=True, slots=True)
class Query:
    """What is likely to be asked of one row: a sample, the best `top`, and some logprobs."""

    pick: Pick | None = None
    top: int | None = None
    tokens: Sequence[int] = ()


class Prediction(Protocol):
    """A model's prediction for one position, left on its device. Raises ModelError."""

    def top(self, count: int, among: Mask | None = None) -> list[tuple[int, float]]:
        """The likeliest tokens, best first, with their log probabilities within `among`."""


class Logits(Prediction, Protocol):
    def expect(self, query: Query) -> None:
        """A hint, before any row of the pass is read. Its mask must not change until it is used."""

    def sample(
        self,
        mask: Mask | None,
        sampling: SamplingOptions,
        repeated: Sequence[int],
        sampling_key: bytes,
    ) -> Draw:
        """Pick among `mask`, which is not empty. The same `sampling_key` gives the same pick."""

    def logprobs(self, tokens: Sequence[int]) -> list[float]:
        """The model's own log probability of each token."""


class Predictor(Protocol):
    """As much of a back end as guessing tokens with it takes."""

    def fork(self, cache: Cache | None, length: int) -> Cache:
        """A new cache that shares the first `length` tokens of another, or an empty one."""

    def free(self, cache: Cache) -> None: ...

    def forward(self, feeds: Sequence[Feed]) -> Sequence[Sequence[Prediction]]: ...


class Backend(Predictor, Protocol):
    """A model and its cache memory. Only the engine's thread calls these methods."""

    vocabulary: Vocabulary
    chat: ChatTemplate
    limits: Limits

    @property
    def used_tokens(self) -> int:
        """How much cache memory is in use. Tokens that several caches share count once."""

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        """Run one pass, and return each feed's `all_rows`.

        After any error but OutOfMemory, its caches can only be freed.
        """

    def keep(self, feed: Feed, path: Sequence[int]) -> None:
        """Of the tree just computed, let these nodes stay in the cache. They start at its root."""

    def shift(self, cache: Cache, keep: int, drop: int, length: int) -> Cache | None:
        """A new cache of another's first `length` tokens, without the `drop` after `keep`.

        The later tokens move up without being computed again, and no other cache changes. None
        means that this model cannot move them.
        """

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """[texts, width]: the mean of each text's last hidden states. Each fits the context."""

    def close(self) -> None:
        """Let go of the weights and the cache memory."""
