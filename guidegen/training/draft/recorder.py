"""Records the features that the engine computes anyway, so that no answer is computed twice."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from guidegen.backends.backend import Cache, Feed
from guidegen.backends.hf.eagle.features import FeatureStore
from guidegen.backends.hf.packed.backend import PackedBackend
from guidegen.backends.slots import Slots
from guidegen.training.draft.corpus import TrainingExample

LONGEST_EXAMPLE = 2048
"""The most tokens in an example. A longer one loses its start."""


class Recorder:
    """A `PassObserver` that calls `keep` with an example for each finished answer.

    The back end must run without drafts. An answer starts where logits are first needed, and ends
    when its sequence is missing from a pass.
    """

    def __init__(self, backend: PackedBackend, keep: Callable[[TrainingExample], None]) -> None:
        self._table = backend.table
        self._store = FeatureStore(backend.table, backend.limits.cache_tokens)
        self._keep = keep
        # For each answer in progress: its slots, and the index of its first token.
        self._open: dict[Cache, tuple[Slots, int]] = {}
        backend.observe(self)

    def computed(self, feeds: Sequence[Feed], features: Tensor) -> None:
        # This pass may have taken the slots of a finished sequence, so those are read first.
        self._finish(self._open.keys() - {feed.cache for feed in feeds})
        self._store.computed(feeds, features)
        for feed in feeds:
            slots = self._table.slots(feed.cache)
            if feed.cache in self._open:
                self._open[feed.cache] = slots, self._open[feed.cache][1]
            elif feed.rows:
                self._open[feed.cache] = slots, len(slots) - feed.rows + 1

    def moved(self, old: Slots, new: Slots) -> None:
        self._store.moved(old, new)

    def close(self) -> None:
        """Keep the answers that are still in progress. The engine must have stopped."""
        self._finish(list(self._open))

    def _finish(self, caches: Collection[Cache]) -> None:
        for cache in sorted(caches):
            slots, first = self._open.pop(cache)
            if first < len(slots):
                cut = max(len(slots) - LONGEST_EXAMPLE, 0)
                tokens = torch.from_numpy(self._store.tokens[slots[cut:]])
                self._keep(
                    TrainingExample(tokens, self._store.features(slots[cut:]), max(first - cut, 1))
                )
