"""The back end that runs any causal transformers model, one sequence at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import torch

from guidegen.backends.backend import Cache, Feed, Limits, Logits
from guidegen.backends.hf.memory import undo_if_out_of_memory
from guidegen.backends.hf.plain.stepper import CacheState, Stepper
from guidegen.backends.hf.rows import host_rows
from guidegen.backends.logits import Floats
from guidegen.text.chat import ChatTemplate
from guidegen.text.vocabulary import Vocabulary


@dataclass(slots=True)
class _PlainSequence:
    """A sequence's tokens, and the model's own cache for them."""

    tokens: list[int] = field(default_factory=list)
    state: CacheState = field(default_factory=CacheState)
    """It lags behind `tokens` if it could not be trimmed, and catches up at the next feed."""
    stride: int | None = None
    """After running out of memory, the most tokens to recompute in one call."""


class PlainBackend:
    """Runs the feeds of a pass one after another, each on its own transformers cache.

    Caches share no memory here, so each counts in full against the budget.
    """

    def __init__(
        self,
        stepper: Stepper,
        vocabulary: Vocabulary,
        chat: ChatTemplate,
        limits: Limits,
        overhead: int,
    ) -> None:
        """`overhead` is the size of a cache's recurrent state, in tokens' worth of memory."""
        self._stepper = stepper
        self._overhead = overhead
        self._caches: dict[Cache, _PlainSequence] = {}
        self._handles = count()
        self.vocabulary = vocabulary
        self.chat = chat
        self.limits = limits

    @property
    def used_tokens(self) -> int:
        return sum(len(sequence.tokens) + self._overhead for sequence in self._caches.values())

    @torch.inference_mode()
    def fork(self, cache: Cache | None, length: int) -> Cache:
        source = _PlainSequence() if cache is None else self._caches[cache]
        state = self._stepper.prefix(source.state, length, is_shared=True)
        handle = next(self._handles)
        self._caches[handle] = _PlainSequence(source.tokens[:length], state)
        return handle

    def free(self, cache: Cache) -> None:
        del self._caches[cache]

    @torch.inference_mode()
    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        return undo_if_out_of_memory(
            lambda: [self._feed(feed) for feed in feeds], partial(self._roll_back, feeds)
        )

    @torch.inference_mode()
    def keep(self, feed: Feed, path: Sequence[int]) -> None:
        sequence, length = self._caches[feed.cache], feed.start + len(feed.tokens) + len(path)
        sequence.state = self._stepper.prefix(sequence.state, length, is_shared=False)
        del sequence.tokens[length:]

    def shift(self, cache: Cache, keep: int, drop: int, length: int) -> None:
        """Return None: how this model encodes positions is unknown, so tokens cannot be moved."""

    @torch.inference_mode()
    def embed(self, texts: Sequence[Sequence[int]]) -> Floats:
        means = [self._stepper.hidden_states(list(text)).float().mean(0).cpu() for text in texts]
        return torch.stack(means).numpy()

    def close(self) -> None:
        self._caches.clear()
        del self._stepper

    def _roll_back(self, feeds: Sequence[Feed]) -> None:
        """Undo a pass that ran out of memory.

        The model's caches may be half written, so they are dropped and recomputed in smaller steps.
        """
        for feed in feeds:
            sequence = self._caches[feed.cache]
            stride = max(
                (sequence.stride or min(feed.start + feed.size, self.limits.pass_tokens)) // 2, 1
            )
            self._caches[feed.cache] = _PlainSequence(
                sequence.tokens[: feed.start], CacheState(), stride
            )

    def _feed(self, feed: Feed) -> list[Logits]:
        """Bring the feed's cache to its start, run its tokens, and return its rows of logits."""
        sequence = self._caches[feed.cache]
        sequence.state = self._stepper.prefix(sequence.state, feed.start, is_shared=False)
        if stride := sequence.stride:
            for end in range(sequence.state.length, feed.start, stride):
                self._stepper.advance(
                    sequence.state, sequence.tokens[: min(end + stride, feed.start)], 0
                )
        sequence.tokens[feed.start :] = [*feed.tokens, *feed.tree.tokens]  # A tree here is a chain.
        first = len(feed.tokens) - feed.rows
        parts = self._stepper.advance(sequence.state, sequence.tokens, feed.size - first)
        rows = [row for part in parts for row in host_rows(part, self.vocabulary)]
        return [rows[row - first] for row in feed.all_rows]
