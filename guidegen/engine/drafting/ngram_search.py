"""Text in which to look up what followed the same bytes before."""

from bisect import bisect_left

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

    def sequels(self, tail: bytes, most: int) -> dict[bytes, list[int]]:
        """What followed the ends of `tail`, with each match's length. Long and late go first."""
        text, end = self._text, len(self._text) - 1
        missing = bisect_left(
            LENGTHS, True, key=lambda n: n > len(tail) or text.rfind(tail[-n:], 0, end) < 0
        )
        matches: dict[int, int] = {}  # lengths, by where they end
        for length in (LENGTHS[missing - 1 - down] for down in _SHORTER if down < missing):
            needle, after = tail[-length:], end + 1
            while len(matches) < most and (at := text.rfind(needle, 0, after - 1)) >= 0:
                matches.setdefault(after := at + length, length)
        found: dict[bytes, list[int]] = {}
        for after, length in matches.items():
            sequel = bytes(text[after : after + _SEQUEL]).partition(END)[0]
            found.setdefault(sequel, []).append(length)
        return found
