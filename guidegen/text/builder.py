"""Text built from tokens, one at a time."""

import codecs


class StringBuilder:
    """Extends and pops by a token's bytes in constant time, and shows only whole characters.

    A vocabulary's bytes already hold SentencePiece's spaces, so none is added or lost. Bytes that
    can never be part of a character become U+FFFD.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._unfinished: list[bytes] = [b""]  # the start of a character, after each token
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
        """Take back the last token, and return the characters that go with it."""
        piece = self._pieces.pop()
        self._unfinished.pop()
        self.length -= len(piece)
        return piece

    def is_whole_after(self, count: int) -> bool:
        """Whether the first `count` tokens end where a character ends."""
        return not self._unfinished[count]

    def __str__(self) -> str:
        return "".join(self._pieces)
