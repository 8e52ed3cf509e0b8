"""The caches of finished sequences, found by the longest prefix that they share with a new one."""

from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence

import numpy as np

from guidegen.backends.backend import Cache
from guidegen.engine.sequence import Meter

Key = bytes
"""Tokens at four bytes each, so that Python compares them at the speed of memory."""


def key_of(tokens: Sequence[int]) -> Key:
    return array("I", tokens).tobytes()


def shared_length(a: Key, b: Key) -> int:
    count = min(len(a), len(b)) // 4
    differs = np.frombuffer(a, np.uint32, count) != np.frombuffer(b, np.uint32, count)
    return int(differs.argmax()) if differs.any() else count


class PrefixIndex:
    """Keys are kept sorted, which puts the best match for any key right beside it.

    The back end shares the memory of common prefixes, so evicting an entry frees only what no
    other holds, and a prefix in common use outlives the rows that came after it.
    """

    def __init__(self, capacity: int, free: Callable[[Cache], None]) -> None:
        self._capacity = capacity
        self._free = free
        self._sorted: list[Key] = []
        self._entries: dict[Key, tuple[Cache, Meter]] = {}  # oldest first

    def find(self, key: Key) -> tuple[int, Cache | None]:
        """The longest shared length, and a cache that holds those tokens."""
        at = bisect_left(self._sorted, key)
        neighbours = self._sorted[max(at - 1, 0) : at + 1]
        length, best = max(((shared_length(key, k), k) for k in neighbours), default=(0, b""))
        return (length, self._entries[best][0]) if length else (0, None)

    def entries(self) -> list[tuple[Key, Cache]]:
        return [(key, cache) for key, (cache, _) in self._entries.items()]

    def add(self, key: Key, cache: Cache, owner: Meter) -> None:
        """Take over `cache`. No entry is a prefix of another, since the longer serves both."""
        at = bisect_left(self._sorted, key)
        if at < len(self._sorted) and self._sorted[at].startswith(key):
            self._free(cache)
            key = self._sorted[at]
            self._entries[key] = self._entries.pop(key)[0], owner
            return
        if at and key.startswith(self._sorted[at - 1]):
            self._remove(self._sorted[at - 1])
        insort(self._sorted, key)
        self._entries[key] = cache, owner
        self._trim()

    def evict(self) -> bool:
        """Free the oldest entry, if there is one. Those of calls still under way go last."""
        if not self._entries:
            return False
        self._remove(min(self._entries, key=lambda key: self._entries[key][1].is_open))
        return True

    def _trim(self) -> None:
        """Entries of calls still under way do not count, up to twice the capacity."""
        closed = sum(not owner.is_open for _, owner in self._entries.values())
        for _ in range(max(closed - self._capacity, len(self._entries) - 2 * self._capacity)):
            self.evict()

    def _remove(self, key: Key) -> None:
        del self._sorted[bisect_left(self._sorted, key)]
        self._free(self._entries.pop(key)[0])
