"""Follows an unfinished quote through its source, at all of its occurrences at once."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from guidegen.constraints.quotes.source import Offsets, QuoteSource
from guidegen.constraints.quotes.token_trie import ROOT, Symbols, TokenTrie, symbols_of
from guidegen.text.vocabulary import Mask

_FEW_OCCURRENCES = 16  # Up to this many are quicker to compare one by one than with numpy.
_JSON_WIDTHS = np.array([len(json.dumps(chr(c), ensure_ascii=False)) - 2 for c in range(129)])


class SourceIndex:
    """A source, encoded and indexed for one vocabulary.

    `data` has the bytes that a model writes for it: plain, or with `in_json` escaped as inside a
    JSON string.
    """

    def __init__(self, source: QuoteSource, trie: TokenTrie, in_json: bool) -> None:
        self.source = source
        self.trie = trie
        self.in_json = in_json
        text = source.text.rstrip()  # So that from every byte, an end can be reached.
        self.data = (json.dumps(text, ensure_ascii=False)[1:-1] if in_json else text).encode()
        self.symbols = symbols_of(self.data)
        codes = np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
        widths = np.searchsorted([0, 0x80, 0x800, 0x10000], codes, side="right")
        if in_json:
            widths += _JSON_WIDTHS[np.minimum(codes, 128)] - 1
        self.offsets = np.concatenate([[0], np.cumsum(widths)])
        """The byte at which each character starts, and last the length of `data`."""
        self.ends = self.offsets[source.ends]
        self.is_end = np.zeros(len(self.symbols), dtype=bool)
        self.is_end[self.ends] = True
        self.deepest = trie.walk(ROOT, self.symbols, np.arange(len(self.symbols)))
        """For each byte, the deepest node of the trie that the text from there leads to."""
        self._starts = self.offsets[source.starts]
        self.first_tokens = lru_cache(maxsize=4)(
            partial(_first_tokens, trie, self.symbols, self._starts, in_json)
        )
        """Gives the mask of tokens that spell a healing prefix and start a quote. That is the
        costliest mask, so it is cached.
        """

    def start(self) -> "Occurrences":
        """Return the occurrences of the empty quote: every place where a quote may start."""
        return Occurrences(self, self._starts, 0)


def _first_tokens(
    trie: TokenTrie, symbols: Symbols, starts: Offsets, in_json: bool, healing_prefix: bytes
) -> Mask:
    node = trie.node(healing_prefix)
    deepest = starts[:0] if node is None else trie.walk(node, symbols, starts)
    return trie.tokens(deepest, may_close=False if in_json else None)


index_of = lru_cache(maxsize=4)(SourceIndex)


@dataclass(frozen=True, slots=True, eq=False)
class Occurrences:
    """Where the source has an unfinished quote of `length` bytes. `starts` has byte offsets."""

    index: SourceIndex
    starts: Offsets
    length: int

    def after(self, data: bytes) -> "Occurrences | None":
        """Return the occurrences that go on with `data`, or None if there are none."""
        index, starts = self.index, self.starts
        done = 0
        while done < len(data) and len(starts) > _FEW_OCCURRENCES:
            goes_on = index.symbols[self.length + done :].take(starts) == data[done]
            starts, done = starts if goes_on.all() else starts[goes_on], done + 1
        if done < len(data):
            starts = starts[[index.data.startswith(data, s + self.length) for s in starts.tolist()]]
        return Occurrences(index, starts, self.length + len(data)) if len(starts) else None

    def from_first(self, data: bytes) -> "Occurrences":
        """Drop the occurrences that start before the source's first `data`."""
        first = self.starts.searchsorted(self.index.data.find(data))
        return Occurrences(self.index, self.starts[first:], self.length)

    def can_end(self) -> bool:
        return bool(self.length and self.index.is_end[self.length :].take(self.starts).any())

    def forced(self) -> bytes:
        """Return the bytes that all occurrences go on with, up to the first place to end.

        Many occurrences seldom agree, so they are compared only when they are few.
        """
        if len(self.starts) > _FEW_OCCURRENCES:
            return b""
        rests = self._first_rests()
        first, last = min(rests), max(rests)
        return first[: next((n for n, byte in enumerate(first) if byte != last[n]), None)]

    def short_rest(self) -> bytes:
        """Return a short continuation after which the quote can end."""
        return b"" if self.can_end() else min(self._first_rests(), key=len)

    def allowed(self, healing_prefix: bytes = b"") -> Mask:
        """Return the tokens that spell `healing_prefix` and then continue the quote.

        Inside JSON, the tokens that close the string are among them.
        """
        index = self.index
        if not self.length:
            return index.first_tokens(healing_prefix).copy()
        deepest = index.deepest[self.length :].take(self.starts)
        return index.trie.tokens(deepest, may_close=self.can_end() if index.in_json else None)

    def candidate_spans(self) -> Iterator[tuple[int, Offsets]]:
        """Yield each occurrence's start and the ends that it can still have, in characters."""
        index = self.index
        for start in self.starts:
            first = index.ends.searchsorted(start + max(self.length, 1))
            yield int(index.offsets.searchsorted(start)), index.source.ends[first:]

    def _first_rests(self) -> list[bytes]:
        """Return, for the first few occurrences, the bytes up to the next place to end."""
        index, starts = self.index, self.starts[:_FEW_OCCURRENCES]
        ends = index.ends[index.ends.searchsorted(starts + max(self.length, 1))]
        return [index.data[a + self.length : b] for a, b in zip(starts, ends, strict=True)]
