"""Prefix searches in a vocabulary: the tokens that start with some bytes, and the reverse."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray


class PrefixMatcher:
    """A trie over the tokens' bytes, stored as one sorted array in which each branch is a slice.

    For the largest vocabularies this takes a fraction of a second to build, where a trie of nodes
    takes several seconds. It also returns a branch of 30,000 tokens without copying them.
    """

    def __init__(self, tokens: Mapping[int, bytes]) -> None:
        order = sorted(tokens, key=tokens.__getitem__)
        self._keys = [tokens[token] for token in order]
        self._ids = np.array(order, dtype=np.int64)
        self.longest = max(map(len, self._keys), default=0)
        """The most bytes in one token."""

    def starting_with(self, prefix: bytes) -> NDArray[np.int64]:
        """Return the tokens that start with `prefix`, including any that equal it."""
        return self._ids[bisect_left(self._keys, prefix) : self._end_of_branch(prefix)]

    def extends(self, prefix: bytes) -> bool:
        """Return whether some token starts with `prefix` and is longer."""
        after = bisect_left(self._keys, prefix + b"\x00")
        return after < len(self._keys) and self._keys[after].startswith(prefix)

    def prefixes_of(self, data: bytes) -> Iterator[int]:
        """Yield the tokens that `data` starts with, shortest first. Some may have equal bytes."""
        at = 0
        for length in range(1, min(len(data), self.longest) + 1):
            prefix = data[:length]
            at = bisect_left(self._keys, prefix, at)
            while at < len(self._keys) and self._keys[at] == prefix:
                yield int(self._ids[at])
                at += 1
            if at == len(self._keys) or not self._keys[at].startswith(prefix):
                return

    def _end_of_branch(self, prefix: bytes) -> int:
        return bisect_left(self._keys, prefix + b"\xff" * (self.longest + 1))
