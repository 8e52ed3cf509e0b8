"""Drafters that run a network, and the one for an EAGLE head."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from guidegen.backends.backend import Feed, Limits, Prediction, Predictor
from guidegen.engine.drafting.draft_tree import Node, fitting, lay_out
from guidegen.engine.drafting.drafter import Guess
from guidegen.engine.local.decoder import Decoder
from guidegen.text.vocabulary import Mask

MOST_NEW_TOKENS = 16
"""Of one decoder, in a pass of guesses."""

_ODDS = 4.0  # that the model's choice is among the drafter's best few


class NetworkDrafter(ABC):
    """Each level of the trees is one pass of the network."""

    is_slow = True

    def __init__(self, limits: Limits, width: int) -> None:
        self._limits = limits
        self._width = width
        self._trunks: dict[Decoder, Feed] = {}
        self._nodes: dict[Decoder, list[Node]] = {}  # those asked about since the roots

    def guess(self, nodes: Sequence[Node]) -> list[list[Guess]]:
        if nodes[0].parent is None:
            self._trunks = {n.decoder: feed for n in nodes if (feed := self._trunk(n.decoder))}
            self._nodes = {decoder: [] for decoder in self._trunks}
        asked: dict[Decoder, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.decoder in self._trunks:
                asked[node.decoder].append(node)
        feeds, read = [], []
        for decoder, own in asked.items():
            feed, own = self._feed(decoder, own)
            feeds += [feed] if own else []
            read += own
        rows = (row for some in _passes(feeds, self._limits) for row in self._forward(some))
        guesses = {node: self._guesses(node, row) for node, row in zip(read, rows, strict=True)}
        return [guesses.get(node, []) for node in nodes]

    def forget(self, decoder: Decoder) -> None:
        self._trunks.pop(decoder, None)
        self._nodes.pop(decoder, None)

    @abstractmethod
    def _trunk(self, decoder: Decoder) -> Feed | None:
        """The decoder's tokens that the network has yet to see, if it can guess what follows."""

    @abstractmethod
    def _forward(self, feeds: list[Feed]) -> list[Prediction]: ...

    def _top(self, row: Prediction, allowed: Mask | None) -> list[tuple[int, float]]:
        return row.top(self._width, allowed)

    def _feed(self, decoder: Decoder, level: list[Node]) -> tuple[Feed, list[Node]]:
        """A feed with rows for as many of these nodes as fit."""
        trunk, limits = self._trunks[decoder], self._limits
        if level[0].parent is None:
            return trunk, level
        room = min(limits.context - decoder.length, limits.pass_tokens - len(trunk.tokens))
        before = self._nodes[decoder]
        nodes = self._nodes[decoder] = [*fitting([*before, *level], room, limits.branches)]
        level = nodes[len(before) :]
        return replace(trunk, rows=0, tree=lay_out(nodes, level)), level

    def _guesses(self, node: Node, row: Prediction) -> list[Guess]:
        guesses = []
        for rank, (token, logprob) in enumerate(self._top(row, node.allowed)):
            share = math.exp(logprob)
            clues = ("network", node.parent is None), ("network", min(rank, 2), int(share * 5))
            guesses.append(Guess(token, _ODDS * share, clues))
        return guesses


class HeadDrafter(NetworkDrafter):
    """A head reads the model's own caches, so it has nothing to fork or free."""

    def __init__(self, head: Predictor, limits: Limits, width: int) -> None:
        super().__init__(limits, width)
        self._head = head

    def close(self) -> None:
        del self._head

    def _trunk(self, decoder: Decoder) -> Feed | None:
        assert decoder.cache is not None
        if decoder.computed == 0 or decoder.length - decoder.computed > MOST_NEW_TOKENS:
            return None
        tokens = decoder.seen(decoder.computed, decoder.length)
        return Feed(decoder.cache, decoder.computed, tokens, 1)

    def _forward(self, feeds: list[Feed]) -> list[Prediction]:
        return [row for rows in self._head.forward(feeds) for row in rows]


def _passes(feeds: list[Feed], limits: Limits) -> Iterator[list[Feed]]:
    group: list[Feed] = []
    tokens = branches = 0
    for feed in feeds:
        more = len(feed.tree.leaves[1:])
        tokens, branches = tokens + feed.size, branches + more
        if group and (tokens > limits.pass_tokens or branches > limits.branches):
            yield group
            group, tokens, branches = [], feed.size, more
        group.append(feed)
    if group:
        yield group
