"""Grows the trees of a pass, level by level, and learns from how they fared."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence as Several
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from guidegen.backends.backend import Backend, Feed
from guidegen.engine.drafting.acceptance import Bet, Odds
from guidegen.engine.drafting.draft_tree import Draft, Node, fitting, lay_out
from guidegen.engine.drafting.drafter import TOPICS, Drafter, Guess, topic_of
from guidegen.engine.drafting.pass_times import Costs
from guidegen.engine.drafting.payoff import Pace
from guidegen.engine.drafting.sizing import FixedSizing, MeasuredSizing, Sizing, TreeShape
from guidegen.engine.local.decoder import Decoder
from guidegen.engine.local.scheduler import Batch
from guidegen.engine.local.sequence import Sequence

_CHANCE = attrgetter("chance")


class Speculator:
    """With no drafters, it leaves every batch as it is."""

    def __init__(self, backend: Backend, drafters: Several[Drafter], shape: TreeShape) -> None:
        self._limits = backend.limits
        self._vocabulary = backend.vocabulary
        self._drafters = drafters
        self._shape = shape
        self._costs = Costs(backend.limits)
        self._paces = {drafter: Pace() for drafter in drafters if drafter.is_slow}
        self._odds_for = lru_cache(TOPICS)(lambda topic: Odds())
        # Of the pass under way:
        self._drafts: dict[Decoder, Draft] = {}
        self._placed: dict[Sequence, list[Node]] = {}
        self._bets: dict[Node, dict[int, Bet]] = {}
        self._favourites: dict[Node, list[tuple[Pace, int]]] = defaultdict(list)

    @property
    def is_on(self) -> bool:
        return bool(self._drafters)

    def extend(self, batch: Batch) -> Batch:
        """The batch with a tree on each feed that is worth one."""
        tokens = sum(feed.size for feed in batch.values())
        room = self._limits.pass_tokens - tokens
        self._drafts = {
            sequence: Draft(sequence, self._vocabulary)
            for sequence, feed in batch.items()
            if isinstance(sequence, Decoder) and self._drafters and _is_choosing(sequence, feed)
        }
        if not self._drafts or not room:
            return batch
        sizing = (
            FixedSizing()
            if self._shape.is_fixed
            else MeasuredSizing(self._costs, tokens, len(batch))
        )
        try:
            nodes = self._grow(sizing, min(self._shape.size, room // len(self._drafts) + 1))
        finally:
            for draft in self._drafts.values():
                draft.rewind()
        chosen: dict[Decoder, list[Node]] = defaultdict(list)
        for node in sizing.best([*fitting(nodes, room, self._limits.branches)]):
            chosen[node.decoder].append(node)
        extended = dict(batch)
        for decoder, own in chosen.items():
            own = self._placed[decoder] = [
                *fitting(own, self._limits.context - decoder.length, len(own))
            ]
            tree = lay_out(own, own if decoder.call.logprobs is None else None)
            extended[decoder] = replace(batch[decoder], tree=tree)
        return extended if chosen else batch

    def placed(self, sequence: Sequence) -> list[Node]:
        """The nodes of the tree that `extend` gave a sequence, in its order."""
        return self._placed.get(sequence, [])

    def review(self, batch: Batch, seconds: float) -> None:
        """Learn from a pass that has been read, also from guesses that got no place in it."""
        if self._drafters:
            self._costs.record(sum(feed.size for feed in batch.values()), seconds)
        for node, bets in self._bets.items():
            decoder, start = node.decoder, self._drafts[node.decoder].start
            end = start + len(node.ahead)
            written = decoder.tokens[start : end + 1]  # at once: a finished one has a new owner
            if decoder.last_choice >= end and tuple(written[: end - start]) == node.ahead:
                chosen = written[-1] if len(written) > len(node.ahead) else self._vocabulary.end[0]
                self._odds_for(topic_of(decoder)).learn(bets, chosen)
                for pace, favourite in self._favourites[node]:
                    pace.scored(favourite == chosen)

    def drop_drafts(self) -> None:
        """Call this after every pass, however it ended."""
        self._drafts, self._placed, self._bets = {}, {}, {}
        self._favourites.clear()

    def forget(self, sequence: Sequence) -> None:
        if isinstance(sequence, Decoder):
            for drafter in self._drafters:
                drafter.forget(sequence)

    def close(self) -> None:
        for drafter in self._drafters:
            drafter.close()

    def _grow(self, sizing: Sizing, size: int) -> list[Node]:
        """The `size` likeliest nodes of each tree, best first. Ties go to the shallower."""
        trees: dict[Decoder, list[Node]] = {decoder: [] for decoder in self._drafts}
        level = [draft.root for draft in self._drafts.values()]
        drafters = self._drafters
        for _ in range(self._shape.depth):
            drafters = [d for d in drafters if not d.is_slow or self._paces[d].pays(level, sizing)]
            offers = self._offers(level, drafters, sizing)
            level, widths = [], Counter[Decoder]()
            for chance, parent, token in sorted(offers, key=lambda offer: -offer[0]):
                tree = trees[parent.decoder]
                if sizing.gain(chance) <= 0 or (len(tree) == size and chance <= tree[-1].chance):
                    continue
                node = self._drafts[parent.decoder].grow(parent, token, chance)
                if node and sizing.gain(chance, len(node.tokens)) > 0:
                    sizing.add(node)
                    tree[:] = sorted([*tree, node], key=_CHANCE, reverse=True)[:size]
                    widths[node.decoder] += 1
                    if widths[node.decoder] <= self._shape.width:
                        level.append(node)
            if not level:
                break
        return sorted((node for tree in trees.values() for node in tree), key=_CHANCE, reverse=True)

    def _offers(
        self, level: list[Node], drafters: Several[Drafter], sizing: Sizing
    ) -> list[tuple[float, Node, int]]:
        """Each token that may follow a node of the level, with the chance of its whole path."""
        level = [node for node in level if sizing.gain(node.chance) > 0]
        answers = [self._ask(drafter, level, sizing) for drafter in drafters if level]
        offers = []
        for node, *guesses in zip(level, *answers, strict=True):
            odds = self._odds_for(topic_of(node.decoder))
            bets = self._bets[node] = odds.weigh(guess for some in guesses for guess in some)
            offers += [(node.chance * bet.chance, node, token) for token, bet in bets.items()]
        return offers

    def _ask(self, drafter: Drafter, level: list[Node], sizing: Sizing) -> list[list[Guess]]:
        started = time.perf_counter()
        answers = drafter.guess(level)
        if (pace := self._paces.get(drafter)) and any(answers):
            seconds = time.perf_counter() - started if self._costs.is_measured else 0
            pace.took(seconds)
            sizing.spend(seconds)
            for node, guesses in zip(level, answers, strict=True):
                self._favourites[node] += [(pace, guess.token) for guess in guesses[:1]]
        return answers


def _is_choosing(decoder: Decoder, feed: Feed) -> bool:
    """Whether this pass ends in a choice that may be guessed."""
    is_at_end = feed.start + len(feed.tokens) == decoder.length
    may_draft = decoder.call.draft and not decoder.effort.is_slow  # A guess needs a mask too.
    return may_draft and decoder.finish_reason is None and is_at_end and decoder.room > 1
