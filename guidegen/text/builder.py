"""Incremental detokenisation: building text from the bytes of tokens, one token at a time."""

import codecs


class StringBuilder:
    """Text to which a token's bytes can be added, and taken off again, in constant time.

    It shows only whole characters, although a token may end inside one. A vocabulary's bytes
    already hold SentencePiece's spaces, so none is added or lost. Bytes that can never be part of
    a character become U+FFFD.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        # After each token, the bytes so far of a character that is not complete yet.
        self._unfinished: list[bytes] = [b""]
        self.length = 0
        """The number of characters."""

    def extend(self, data: bytes) -> str:
        """Add a token's bytes, and return the characters that they complete."""
        data = self._unfinished[-1] + data
        piece, used = codecs.utf_8_decode(data, "replace", False)
        self._pieces.append(piece)
        self._unfinished.append(data[used:])
        self.length += len(piece)
        return piece

    def pop(self) -> str:
        """Remove the last token, and return the characters that it had completed."""
        piece = self._pieces.pop()
        self._unfinished.pop()
        self.length -= len(piece)
        return piece

    def is_whole_after(self, count: int) -> bool:
        """Return whether the first `count` tokens end where a character ends."""
        return not self._unfinished[count]

    def __str__(self) -> str:
        return "".join(self._pieces)
