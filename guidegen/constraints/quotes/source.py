"""A text to quote from, and where in it a quote may start and end."""

from functools import cached_property, lru_cache

import numpy as np
import regex
from numpy.typing import NDArray

Offsets = NDArray[np.intp]

# These scripts put no space between words, or in Korean, between a word and its particles.
_UNSPACED = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_LETTER = r"[[\p{L}\p{N}]--[" + "".join(rf"\p{{scx={name}}}" for name in _UNSPACED) + "]]"
_LETTERS = f"(?:[a-zA-Z0-9]+|{_LETTER})"  # The first branch is only for speed.
_WORD = rf"{_LETTERS}(?:{_LETTERS}|[\p{{M}}\u200c\u200d]|(?<=\d)[.,]\d)*+"
# A unit is a word, a number, or one character as a reader sees it, such as a flag.
_UNITS = regex.compile(rf"(\s*+)({_WORD}|\X)", regex.V1)


class QuoteSource:
    """A text to quote from.

    A quote is a run of whole units (words, numbers and single characters), with no white space at
    either end.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _edges(self) -> Offsets:
        """The start and the end of each unit, in turn."""
        pairs = _UNITS.findall(self.text.rstrip())
        return np.cumsum([len(part) for pair in pairs for part in pair], dtype=np.intp)

    @cached_property
    def starts(self) -> Offsets:
        """The character offsets at which a quote may start, in order."""
        return self._edges[0::2].copy()

    @cached_property
    def ends(self) -> Offsets:
        """The character offsets at which a quote may end, in order."""
        return self._edges[1::2].copy()

    def find(self, quote: str, after: int = 0) -> tuple[int, int] | None:
        """Return the span of the first occurrence of `quote` from the offset `after` on, or None.

        An occurrence counts only if it starts and ends where a quote may.
        """
        start = self.text.find(quote, after) if quote else -1
        while start >= 0:
            if _is_among(start, self.starts) and _is_among(start + len(quote), self.ends):
                return start, start + len(quote)
            start = self.text.find(quote, start + 1)
        return None


def _is_among(offset: int, offsets: Offsets) -> bool:
    at = offsets.searchsorted(offset)
    return bool(at < len(offsets) and offsets[at] == offset)


source_of = lru_cache(maxsize=8)(QuoteSource)
"""Returns the `QuoteSource` of a text. Those of the last few texts are cached."""
