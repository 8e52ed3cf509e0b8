"""Text in which to look up what followed the same bytes before."""

from bisect import bisect_left
from collections.abc import Iterator

END = b"\xff"
"""Stands where a text ended. No UTF-8 holds this byte."""

LENGTHS = (3, 4, 6, 8, 12, 16, 24, 32)
"""The lengths of match that are told apart, in bytes."""

_SEQUEL = 24  # bytes
_SHORTER = (0, 2, 4)  # steps down LENGTHS from the longest match, where other sequels may be


class Corpus:
    """Bytes, not tokens, so that `Blue` in a JSON string finds ` Blue` in the prompt."""

    def __init__(self, most: int) -> None:
        self._text = bytearray()
        self._most = most

    def add(self, text: bytes) -> None:
        self._text += text
        del self._text[: -self._most]

    def sequels(self, tail: bytes, most: int) -> Iterator[tuple[int, bytes]]:
        """What followed the ends of `tail`, with each match's length. Long and late go first."""
        text, end = self._text, len(self._text) - 1
        missing = bisect_left(
            LENGTHS, True, key=lambda n: n > len(tail) or text.rfind(tail[-n:], 0, end) < 0
        )
        seen: set[int] = set()
        for length in (LENGTHS[missing - 1 - down] for down in _SHORTER if down < missing):
            needle, after = tail[-length:], end + 1
            while len(seen) < most and (at := text.rfind(needle, 0, after - 1)) >= 0:
                after = at + length
                if after not in seen:
                    seen.add(after)
                    yield length, bytes(text[after : after + _SEQUEL]).partition(END)[0]
