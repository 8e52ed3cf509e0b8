"""Chooses the tokens of each pass, and keeps the caches inside their memory budget."""

from collections import deque

from guidegen.backends.backend import Backend, Cache, Feed
from guidegen.engine.prefix_index import Key, PrefixIndex, key_of, shared_length
from guidegen.engine.sequence import Sequence

Batch = dict[Sequence, Feed]

_WORTH_WAITING = 8  # tokens. A shorter shared prefix is cheaper to compute twice than to wait for.


class Scheduler:
    """Running sequences are served oldest first, and waiting ones fill the rest of the pass.

    When memory is short, finished sequences' caches go first. Then the youngest running sequence
    goes back to wait, and is computed again later.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._limits = backend.limits
        self._index = PrefixIndex(self._limits.sequences, backend.free)
        self._waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, Key] = {}

    @property
    def is_idle(self) -> bool:
        return not self._waiting and not self._running

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def remove(self, sequence: Sequence, *, keep: bool) -> None:
        """Forget a sequence. If `keep`, what it computed stays for others, as the budget allows."""
        if sequence.cache is None:
            self._waiting.remove(sequence)
            return
        del self._running[sequence]
        kept = self._backend.fork(sequence.cache, sequence.computed) if keep else None
        self._backend.free(sequence.cache)
        if kept is not None:
            self._index.add(key_of(sequence.tokens[: sequence.computed]), kept, sequence.meter)
        sequence.cache, sequence.computed = None, 0
        self._make_room(0)

    def next_batch(self) -> Batch:
        batch: Batch = {}
        left = self._limits.pass_tokens
        for sequence in list(self._running):
            if left and sequence in self._running:
                left -= self._schedule(sequence, batch, left)
        deferred: list[Sequence] = []
        while (
            left and self._waiting and len(self._running) + len(deferred) < self._limits.sequences
        ):
            sequence = self._waiting[0]
            key = key_of(sequence.tokens)
            length, source, length_soon = self._find_prefix(sequence, key)
            if length_soon - length >= _WORTH_WAITING:
                deferred.append(self._waiting.popleft())
            elif self._admit(sequence, key, source, length):
                left -= self._schedule(sequence, batch, left)
            else:
                break
        self._waiting.extendleft(reversed(deferred))
        return batch

    def _schedule(self, sequence: Sequence, batch: Batch, most: int) -> int:
        """Put the sequence's next tokens in the batch, and return how many."""
        assert sequence.cache is not None
        start = sequence.computed
        tokens = sequence.tokens[start : start + most]
        if self._backend.used_tokens + self._limits.pass_tokens > self._limits.cache_tokens:
            needed = len(tokens) + sum(len(feed.tokens) for feed in batch.values())
            while not self._make_room(needed) and len(self._running) > 1:
                youngest = next(reversed(self._running))
                self.remove(youngest, keep=True)
                self._waiting.appendleft(youngest)
                if youngest is sequence:
                    return 0
        rows = max(start + len(tokens) - sequence.first_row, 0)
        batch[sequence] = Feed(sequence.cache, start, tokens, rows)
        return len(tokens)

    def _find_prefix(self, sequence: Sequence, key: Key) -> tuple[int, Cache | None, int]:
        """The longest computed prefix, its cache, and the longest that a running one will have."""
        # The tokens whose logits are needed are never served from a cache.
        key = key[: 4 * sequence.first_row]
        length, source = self._index.find(key)
        length_soon = length
        for other, other_key in self._running.items():
            shared = min(shared_length(key, other_key), other.fixed)
            length_soon = max(length_soon, shared)
            if min(shared, other.computed) > length:
                length, source = min(shared, other.computed), other.cache
        return length, source, length_soon

    def _admit(self, sequence: Sequence, key: Key, source: Cache | None, length: int) -> bool:
        """Start the first waiting sequence, if it fits beside what the running ones need."""
        cache = self._backend.fork(source, length)  # first, so that eviction spares its prefix
        needed = sum(len(other.tokens) - other.computed + 1 for other in self._running)
        if not self._make_room(needed + len(sequence.tokens) - length) and self._running:
            self._backend.free(cache)
            return False
        self._waiting.popleft()
        self._running[sequence] = key
        sequence.cache, sequence.computed = cache, length
        if sequence.meter.cached_tokens is None:
            sequence.meter.cached_tokens = length
        return True

    def _make_room(self, tokens: int) -> bool:
        while self._backend.used_tokens + tokens > self._limits.cache_tokens:
            if not self._index.evict():
                return False
        return True
