"""Which slots of a cache pool each sequence holds. Sequences share the slots of a common prefix."""

from collections.abc import Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.backend import Cache, Feed

Slots = NDArray[np.int64]


class SlotTable:
    """Counts references to slots, one slot a token. A slot is written once, so sharing is safe.

    The lowest free slots go out first, so that a pool touches no more memory than its peak use.
    """

    def __init__(self) -> None:
        self._references = np.zeros(0, dtype=np.int32)
        self._caches: dict[Cache, Slots] = {}
        self._handles = count()
        self.used_tokens = 0

    @property
    def size(self) -> int:
        """One more than the highest slot handed out, since the last `roll_back`."""
        return len(self._references)

    def slots(self, cache: Cache) -> Slots:
        """The slot of each position, and then those of a tree that awaits `keep`."""
        return self._caches[cache]

    def fork(self, cache: Cache | None, length: int) -> Cache:
        shared = np.zeros(0, dtype=np.int64) if cache is None else self._caches[cache][:length]
        self._references[shared] += 1
        handle = next(self._handles)
        self._caches[handle] = shared
        return handle

    def join(self, fresh: int, shared: Slots) -> Cache:
        """A new cache of `fresh` slots of its own, followed by some that are in use."""
        self._references[shared] += 1
        handle = next(self._handles)
        self._caches[handle] = np.concatenate([self._take(fresh), shared])
        return handle

    def free(self, cache: Cache) -> None:
        self._release(self._caches.pop(cache))

    def place(self, feeds: list[Feed]) -> Slots:
        """Trim each feed's cache to its start, and give its tokens slots. Returns those, packed."""
        for feed in feeds:
            slots = self._caches[feed.cache]
            if feed.start < len(slots):
                self._release(slots[feed.start :])
                self._caches[feed.cache] = slots[: feed.start]
        fresh, at = self._take(sum(feed.size for feed in feeds)), 0
        for feed in feeds:
            own, at = fresh[at : at + feed.size], at + feed.size
            self._caches[feed.cache] = np.concatenate([self._caches[feed.cache], own])
        return fresh

    def keep(self, feed: Feed, path: Sequence[int]) -> None:
        """Release the slots of the feed's tree, but for those on `path`."""
        own, tree = np.split(self._caches[feed.cache], [feed.start + len(feed.tokens)])
        self._release(np.delete(tree, list(path)))
        self._caches[feed.cache] = np.concatenate([own, tree[list(path)]])

    def roll_back(self, feeds: Sequence[Feed]) -> None:
        """Take back what `place` gave these feeds, and forget the free slots at the pool's end."""
        self.place([Feed(feed.cache, feed.start, (), 0) for feed in feeds])
        self._references = np.trim_zeros(self._references, "b")

    def _take(self, number: int) -> Slots:
        missing = number - (self.size - self.used_tokens)
        if missing > 0:
            self._references = np.concatenate([self._references, np.zeros(missing, np.int32)])
        slots = np.flatnonzero(self._references == 0)[:number]
        self._references[slots] = 1
        self.used_tokens += number
        return slots

    def _release(self, slots: Slots) -> None:
        self._references[slots] -= 1
        self.used_tokens -= int(np.count_nonzero(self._references[slots] == 0))
