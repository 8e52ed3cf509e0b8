"""A small model as a drafter, with caches of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guidegen.backends.backend import Backend, Cache, Feed, Prediction
from guidegen.engine.drafting.draft_tree import DraftNode
from guidegen.engine.drafting.drafter import DraftToken
from guidegen.engine.drafting.networks import MAX_NEW_TOKENS, NetworkDrafter
from guidegen.engine.local.decoder import Decoder
from guidegen.engine.local.prefix_index import (
    CachedPrefix,
    Key,
    PrefixIndex,
    key_of,
    part_of,
    shared_length,
)
from guidegen.errors import ModelError
from guidegen.text.vocabulary import Mask, Vocabulary


class SmallModelDrafter(NetworkDrafter):
    """Drafts with a small model that has the same vocabulary.

    A decoder that does not fit that model's context or cache budget gets no draft tokens from it.
    """

    def __init__(self, backend: Backend, name: str, target: Vocabulary, width: int) -> None:
        _check_vocabulary(backend.vocabulary, name, target)
        if not backend.limits.takes_trees:
            raise ModelError(f'"{name}" cannot draft, since its cache cannot be cut back.')
        super().__init__(backend.limits, width)
        self._backend = backend
        self._size = backend.vocabulary.size
        self._target_size = target.size
        self._held: dict[Decoder, tuple[Cache, Key]] = {}
        self._index = PrefixIndex(backend.limits.sequences // 2, backend.free)

    def propose(self, nodes: Sequence[DraftNode]) -> list[list[DraftToken]]:
        proposals = super().propose(nodes)
        if nodes[0].parent is None:
            for decoder, trunk in self._trunks.items():
                cache, key = self._held[decoder]
                self._held[decoder] = cache, part_of(key, 0, trunk.start) + key_of(trunk.tokens)
                # Deeper levels feed the last token again, with their tree after it.
                self._trunks[decoder] = replace(
                    trunk, start=decoder.length - 1, tokens=trunk.tokens[-1:]
                )
        return proposals

    def forget(self, decoder: Decoder) -> None:
        super().forget(decoder)
        if decoder in self._held:
            cache, key = self._held.pop(decoder)
            if decoder.finish_reason:
                self._index.add(CachedPrefix(key, cache, decoder.meter, decoder.fixed_length))
            else:  # A pass may have failed in it.
                self._backend.free(cache)

    def close(self) -> None:
        self._backend.close()

    def _trunk(self, decoder: Decoder) -> Feed | None:
        """Prefill a long backlog of the decoder's tokens, and return a feed of the rest."""
        is_crowded = decoder not in self._held and len(self._held) >= self._limits.sequences
        if decoder.length >= self._limits.context or is_crowded:
            return None
        end = self._backend.vocabulary.end[0]
        tokens = [t if t < self._size else end for t in decoder.visible(0, decoder.length)]
        key = key_of(tokens)
        cache, held = self._held.get(decoder) or self._fork(key)
        self._held[decoder] = cache, held
        start = min(shared_length(key, held), len(tokens) - 1)
        if not self._make_room(len(tokens) - start):
            return None
        if len(tokens) - start > min(MAX_NEW_TOKENS, self._limits.pass_tokens):
            for at in range(start, len(tokens) - 1, self._limits.pass_tokens):
                piece = tokens[at : min(at + self._limits.pass_tokens, len(tokens) - 1)]
                self._backend.forward([Feed(cache, at, piece, 0)])
            start = len(tokens) - 1
            self._held[decoder] = cache, key_of(tokens[:start])
        return Feed(cache, start, tokens[start:], 1)

    def _forward(self, feeds: list[Feed]) -> list[Prediction]:
        rows = self._backend.forward(feeds)
        for feed in feeds:
            if feed.tree:
                self._backend.keep(feed, ())
        return [row for some in rows for row in some]

    def _top(self, row: Prediction, allowed: Mask | None) -> list[tuple[int, float]]:
        if self._size != self._target_size:
            given = np.ones(self._target_size, dtype=bool) if allowed is None else allowed
            allowed = np.pad(given, (0, self._size))[: self._size]
        return super()._top(row, allowed)

    def _fork(self, key: Key) -> tuple[Cache, Key]:
        """Return a new cache of the longest computed prefix of `key`, and that prefix."""
        length, source = self._index.find(key)
        for cache, other in self._held.values():
            if (shared := shared_length(key, other)) > length:
                length, source = shared, cache
        return self._backend.fork(source, length), part_of(key, 0, length)

    def _make_room(self, tokens: int) -> bool:
        """Evict finished decoders' caches until `tokens` and a pass fit. Return whether they do."""
        needed = tokens + MAX_NEW_TOKENS * len(self._held) + self._limits.pass_tokens
        while self._backend.used_tokens + needed > self._limits.cache_tokens:
            if not self._index.evict():
                return False
        return True


def _check_vocabulary(own: Vocabulary, name: str, target: Vocabulary) -> None:
    """Raise ModelError unless each text token has the same id in both vocabularies.

    Control tokens and padding may differ.
    """
    for token in range(max(own.size, target.size)):
        ours, theirs = (v.tokens[token] if token < v.size else b"" for v in (own, target))
        is_control = token in own.control or token in target.control
        if ours != theirs and not is_control:
            raise ModelError(
                f'"{name}" cannot draft for this model, since their vocabularies differ: token '
                f"{token} is {ours!r} in the drafter's {own.size} tokens, and {theirs!r} in the "
                f'model\'s {target.size}. Use a small model of the same family, or "lookup".'
            )
