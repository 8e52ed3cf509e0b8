"""The prefix matcher: which tokens start with some bytes, and which do they start with."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray


class PrefixMatcher:
    """A trie over token bytes, flattened by sorting: each branch is a run of one array.

    That takes a fraction of a second to build for the largest vocabularies, where a trie of
    nodes takes several, and it hands out a branch of 30,000 tokens as one slice.
    """

    def __init__(self, tokens: Mapping[int, bytes]) -> None:
        order = sorted(tokens, key=tokens.__getitem__)
        self._keys = [tokens[token] for token in order]
        self._ids = np.array(order, dtype=np.int64)
        self._longest = max(map(len, self._keys), default=0)

    def starting_with(self, prefix: bytes) -> NDArray[np.int64]:
        """The tokens that equal `prefix` or go on from it."""
        return self._ids[bisect_left(self._keys, prefix) : self._end_of_branch(prefix)]

    def extends(self, prefix: bytes) -> bool:
        """Whether some token starts with `prefix` and is longer."""
        after = bisect_left(self._keys, prefix + b"\x00")
        return after < len(self._keys) and self._keys[after].startswith(prefix)

    def prefixes_of(self, data: bytes) -> Iterator[int]:
        """The tokens that `data` starts with, shortest first. Several may have the same bytes."""
        at = 0
        for length in range(1, min(len(data), self._longest) + 1):
            prefix = data[:length]
            at = bisect_left(self._keys, prefix, at)
            while at < len(self._keys) and self._keys[at] == prefix:
                yield int(self._ids[at])
                at += 1
            if at == len(self._keys) or not self._keys[at].startswith(prefix):
                return

    def _end_of_branch(self, prefix: bytes) -> int:
        return bisect_left(self._keys, prefix + b"\xff" * (self._longest + 1))
