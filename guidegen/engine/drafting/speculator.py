"""Grows the draft trees of each pass level by level, and learns which tokens were accepted."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence as Several
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from guidegen.backends.backend import Backend, Feed
from guidegen.engine.drafting.acceptance import AcceptanceModel, DraftCandidate
from guidegen.engine.drafting.draft_tree import DraftNode, DraftTree, fitting, lay_out
from guidegen.engine.drafting.drafter import MAX_CALL_KINDS, Drafter, DraftToken, call_kind
from guidegen.engine.drafting.pass_times import PassTimes
from guidegen.engine.drafting.payoff import Payoff
from guidegen.engine.drafting.sizing import FixedSizing, MeasuredSizing, Sizing, TreeShape
from guidegen.engine.local.decoder import Decoder
from guidegen.engine.local.scheduler import Batch
from guidegen.engine.local.sequence import Sequence

_PROBABILITY = attrgetter("probability")


class Speculator:
    """Adds draft trees to the loop's batches, from the proposals of all its drafters.

    For each pass the loop calls `extend`, `learn` and `drop_drafts`. With no drafters, every batch
    stays as it is.
    """

    def __init__(self, backend: Backend, drafters: Several[Drafter], shape: TreeShape) -> None:
        self._limits = backend.limits
        self._vocabulary = backend.vocabulary
        self._drafters = drafters
        self._shape = shape
        self._pass_times = PassTimes(backend.limits)
        self._payoffs = {drafter: Payoff() for drafter in drafters if drafter.is_slow}
        self._acceptance_for = lru_cache(MAX_CALL_KINDS)(lambda kind: AcceptanceModel())
        # These belong to the pass under way:
        self._trees: dict[Decoder, DraftTree] = {}
        self._placed: dict[Sequence, list[DraftNode]] = {}
        self._candidates: dict[DraftNode, dict[int, DraftCandidate]] = {}
        self._top_proposals: dict[DraftNode, list[tuple[Payoff, int]]] = defaultdict(list)

    @property
    def is_on(self) -> bool:
        return bool(self._drafters)

    def extend(self, batch: Batch) -> Batch:
        """Return the batch with a draft tree on each feed that is worth one."""
        tokens = sum(feed.size for feed in batch.values())
        room = self._limits.pass_tokens - tokens
        self._trees = {
            sequence: DraftTree(sequence, self._vocabulary)
            for sequence, feed in batch.items()
            if isinstance(sequence, Decoder) and self._drafters and _can_draft(sequence, feed)
        }
        if not self._trees or not room:
            return batch
        sizing = (
            FixedSizing()
            if self._shape.is_fixed
            else MeasuredSizing(self._pass_times, tokens, len(batch))
        )
        try:
            nodes = self._grow(sizing, min(self._shape.size, room // len(self._trees) + 1))
        finally:
            for draft in self._trees.values():
                draft.rewind()
        chosen: dict[Decoder, list[DraftNode]] = defaultdict(list)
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

    def placed(self, sequence: Sequence) -> list[DraftNode]:
        """Return the nodes of the tree that `extend` gave a sequence, in the tree's order."""
        return self._placed.get(sequence, [])

    def learn(self, batch: Batch, seconds: float) -> None:
        """Learn from a committed pass: its time, and which proposals matched the model's choices.

        Proposals that got no place in the pass are scored too.
        """
        if self._drafters:
            self._pass_times.record(sum(feed.size for feed in batch.values()), seconds)
        for node, candidates in self._candidates.items():
            decoder, start = node.decoder, self._trees[node.decoder].start
            end = start + len(node.ahead)
            # Read the tokens in one step: another thread may be retrying a finished decoder.
            written = decoder.tokens[start : end + 1]
            if decoder.last_sampled >= end and tuple(written[: end - start]) == node.ahead:
                chosen = written[-1] if len(written) > len(node.ahead) else self._vocabulary.end[0]
                self._acceptance_for(call_kind(decoder)).learn(candidates, chosen)
                for payoff, token in self._top_proposals[node]:
                    payoff.record_outcome(token == chosen)

    def drop_drafts(self) -> None:
        """Forget the trees of the pass. Call this after every pass, however it ended."""
        self._trees, self._placed, self._candidates = {}, {}, {}
        self._top_proposals.clear()

    def forget(self, sequence: Sequence) -> None:
        """Tell the drafters that a sequence has left the loop."""
        if isinstance(sequence, Decoder):
            for drafter in self._drafters:
                drafter.forget(sequence)

    def close(self) -> None:
        for drafter in self._drafters:
            drafter.close()

    def _grow(self, sizing: Sizing, size: int) -> list[DraftNode]:
        """Grow all trees, and return the `size` likeliest nodes of each, best first.

        Ties go to the shallower node.
        """
        trees: dict[Decoder, list[DraftNode]] = {decoder: [] for decoder in self._trees}
        level = [draft.root for draft in self._trees.values()]
        drafters = self._drafters
        for _ in range(self._shape.depth):
            drafters = [
                d
                for d in drafters
                if not d.is_slow or self._payoffs[d].is_worth_asking(level, sizing)
            ]
            extensions = self._next_tokens(level, drafters, sizing)
            level, widths = [], Counter[Decoder]()
            for probability, parent, token in sorted(
                extensions, key=lambda extension: -extension[0]
            ):
                tree = trees[parent.decoder]
                if sizing.gain(probability) <= 0 or (
                    len(tree) == size and probability <= tree[-1].probability
                ):
                    continue
                node = self._trees[parent.decoder].grow(parent, token, probability)
                if node and sizing.gain(probability, len(node.tokens)) > 0:
                    sizing.add(node)
                    tree[:] = sorted([*tree, node], key=_PROBABILITY, reverse=True)[:size]
                    widths[node.decoder] += 1
                    if widths[node.decoder] <= self._shape.width:
                        level.append(node)
            if not level:
                break
        return sorted(
            (node for tree in trees.values() for node in tree), key=_PROBABILITY, reverse=True
        )

    def _next_tokens(
        self, level: list[DraftNode], drafters: Several[Drafter], sizing: Sizing
    ) -> list[tuple[float, DraftNode, int]]:
        """Return each token that may follow a node of the level, with its path's probability."""
        level = [node for node in level if sizing.gain(node.probability) > 0]
        answers = [self._ask(drafter, level, sizing) for drafter in drafters if level]
        extensions = []
        for node, *proposals in zip(level, *answers, strict=True):
            model = self._acceptance_for(call_kind(node.decoder))
            candidates = self._candidates[node] = model.estimate(
                proposal for some in proposals for proposal in some
            )
            extensions += [
                (node.probability * candidate.probability, node, token)
                for token, candidate in candidates.items()
            ]
        return extensions

    def _ask(
        self, drafter: Drafter, level: list[DraftNode], sizing: Sizing
    ) -> list[list[DraftToken]]:
        """Return a drafter's proposals for a level, and record the time of a slow drafter."""
        started = time.perf_counter()
        answers = drafter.propose(level)
        if (payoff := self._payoffs.get(drafter)) and any(answers):
            seconds = time.perf_counter() - started if self._pass_times.is_measured else 0
            payoff.record_time(seconds)
            sizing.spend(seconds)
            for node, proposals in zip(level, answers, strict=True):
                self._top_proposals[node] += [
                    (payoff, proposal.token) for proposal in proposals[:1]
                ]
        return answers


def _can_draft(decoder: Decoder, feed: Feed) -> bool:
    """Whether this pass ends with the decoder sampling a token, which drafts may follow."""
    is_at_end = feed.start + len(feed.tokens) == decoder.length
    # Each draft token needs a mask too, so a decoder with slow masks gets none.
    may_draft = decoder.call.draft and not decoder.cpu_time.is_slow
    return may_draft and decoder.finish_reason is None and is_at_end and decoder.room > 1
