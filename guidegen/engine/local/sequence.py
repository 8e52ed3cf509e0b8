"""What the scheduler knows of a piece of work: tokens to compute, and the logits that it needs."""

import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable

from guidegen.backends.backend import Cache, Logits, Query
from guidegen.engine.engine import OnProgress
from guidegen.engine.local.fairness import Effort
from guidegen.records.outputs import TopLogprob, Usage
from guidegen.text.vocabulary import Vocabulary


class Meter:
    """Counts the work of one call, over all of its sequences."""

    def __init__(self, on_progress: OnProgress | None = None) -> None:
        self._started = time.perf_counter()
        self._on_progress = on_progress
        self._last_pass = -1
        self._passes = 0
        self._reported = 0
        self.prompt_tokens = 0
        self.cached_tokens: int | None = None
        self.generated_tokens = 0
        self.is_open = True
        """Whether the call may still start sequences, and so wants its caches kept."""

    def count_pass(self, number: int, computed: int) -> None:
        if number != self._last_pass:
            self._last_pass = number
            self._passes += 1
        if self._on_progress and self._reported < min(computed, self.prompt_tokens):
            self._reported = min(computed, self.prompt_tokens)
            self._on_progress(self._reported, self.prompt_tokens)

    def usage(self) -> Usage:
        cached = min(self.cached_tokens or 0, self.prompt_tokens)
        seconds = time.perf_counter() - self._started
        return Usage(self.prompt_tokens, cached, self.generated_tokens, self._passes, seconds)


class Sequence(ABC):
    """Prefill, forced tokens and option scoring are all the same to it: tokens not yet computed."""

    is_worth_keeping = True
    """Whether a later sequence is likely to go on from this one."""

    def __init__(self, tokens: Iterable[int], meter: Meter) -> None:
        self.tokens = list(tokens)
        self.fixed = len(self.tokens)
        """How many of the first tokens will never change."""
        self.first_row = len(self.tokens) - 1
        """The first position whose logits are still needed."""
        self.kept = self.dropped = 0
        """Past the context, the model does not see the `dropped` tokens after the first `kept`."""
        self.cache: Cache | None = None
        self.computed = 0
        """How many of the tokens that the model sees are in the cache. All precede `first_row`."""
        self.reused = 0
        """How many of them came from another sequence's cache."""
        self.is_shifted = False
        self.effort = Effort()
        self.meter = meter

    @property
    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def read(self, position: int, logits: Logits, guessed: Container[int] = ()) -> None:
        """Take the model's prediction for the token after `position`, and move `first_row` on.

        `guessed` has the tokens that the same pass computed in that place.
        """

    def query(self, position: int) -> Query:
        """What `read` is going to ask there. This is called while the pass runs, if at all."""
        return Query()

    @property
    def length(self) -> int:
        """How many tokens the model sees."""
        return len(self.tokens) - self.dropped

    def seen(self, start: int, end: int) -> list[int]:
        """A slice of the tokens that the model sees."""
        after = slice(max(start, self.kept) + self.dropped, end + self.dropped)
        return self.tokens[start : min(end, self.kept)] + self.tokens[after]

    def truncate(self, length: int) -> None:
        self.tokens[length:] = []
        self.first_row = min(self.first_row, length - 1)
        self.computed = max(min(self.computed, self.first_row - self.dropped), 0)


def top_logprobs(logits: Logits, count: int | None, vocabulary: Vocabulary) -> list[TopLogprob]:
    spelled = ((token, vocabulary.tokens[token], p) for token, p in logits.top(count or 0))
    return [TopLogprob(token, data.decode(errors="replace"), data, p) for token, data, p in spelled]
