"""A llama.cpp context as a back end: each cache is one of its lanes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, islice

import numpy as np

from guidegen.backends.backend import Cache, Feed, Limits, Logits
from guidegen.backends.llama.batch import Run
from guidegen.backends.llama.context import Context
from guidegen.backends.llama.replay import Replayer
from guidegen.backends.llama.splitting import split
from guidegen.backends.llama.weights import Weights
from guidegen.backends.logits import Floats, HostLogits
from guidegen.backends.slots import SlotTable
from guidegen.errors import ModelError
from guidegen.text.chat import ChatTemplate
from guidegen.text.vocabulary import Vocabulary

_REPLAY_LANES = 4


def lanes_for(sequences: int, branches: int) -> int:
    """Three caches for each running sequence, a few for a moment, the replays and the trees."""
    return 3 * sequences + 4 + _REPLAY_LANES + branches


@dataclass(slots=True)
class _Entry:
    lane: int
    tokens: list[int]
    """What the lane stands for. If llama.cpp could not keep them, they are computed again."""
    branches: list[int] = field(default_factory=list)
    """While it holds a tree: a lane for each leaf but the first, which has `lane`."""


class LlamaBackend:
    """If the native model is gone, `fork` and `free` only keep the books, and `forward` raises."""

    def __init__(
        self,
        weights: Weights,
        context: Context,
        vocabulary: Vocabulary,
        chat: ChatTemplate,
        limits: Limits,
        batch_cost: float | None,
    ) -> None:
        """With a `batch_cost`, a pass is split where that pays."""
        self._batch_cost = batch_cost
        self._weights = weights
        self._context = context
        self._replayer = Replayer(context, range(_REPLAY_LANES))
        self._free_lanes = list(reversed(range(_REPLAY_LANES, context.lanes)))
        self._entries: dict[Cache, _Entry] = {}
        self._table = SlotTable()  # llama.cpp does not tell how many of its cells are in use.
        self.vocabulary = vocabulary
        self.chat = chat
        self.limits = limits

    @property
    def used_tokens(self) -> int:
        return self._table.used_tokens

    def fork(self, cache: Cache | None, length: int) -> Cache:
        if len(self._free_lanes) < 2:  # One is kept for shifting and embedding.
            raise ModelError(f"llama.cpp has no room for more than {len(self._entries)} caches.")
        entry = _Entry(self._free_lanes.pop(), [])
        name = self._table.fork(cache, length)
        self._entries[name] = entry
        if cache is not None:
            source = self._entries[cache]
            entry.tokens = source.tokens[:length]
            with suppress(ModelError), self._weights.use():
                self._context.share(source.lane, entry.lane)
                self._context.cut(entry.lane, len(entry.tokens))
        return name

    def free(self, cache: Cache) -> None:
        entry = self._entries.pop(cache)
        self._table.free(cache)
        self._release([entry.lane, *entry.branches])

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        with self._weights.use():
            self._table.place(list(feeds))
            runs = [self._runs(feed) for feed in feeds]
            logits: dict[int, list[Logits]] = {}
            for numbers, most in self._groups(feeds):
                values = self._context.logits([run for n in numbers for run in runs[n]], most)
                rows = (HostLogits(row.view, self.vocabulary) for row in values)
                logits |= {n: list(islice(rows, len(feeds[n].all_rows))) for n in numbers}
        return [logits[number] for number in range(len(feeds))]

    def keep(self, feed: Feed, path: Sequence[int]) -> None:
        """The lane of any leaf below the path goes on, cut back to the path."""
        entry, tree = self._entries[feed.cache], feed.tree
        lanes = [entry.lane, *entry.branches]
        below = int(tree.ancestry[tree.leaves, path[-1]].argmax()) if path else 0
        entry.lane, entry.branches = lanes.pop(below), []
        entry.tokens += [tree.tokens[node] for node in path]
        self._table.keep(feed, path)
        self._release(lanes)
        with suppress(ModelError), self._weights.use():
            self._context.cut(entry.lane, len(entry.tokens))

    def shift(self, cache: Cache, keep: int, drop: int, length: int) -> Cache | None:
        """The first `keep` tokens stay where they are, and so stay shared."""
        context, source = self._context, self._entries[cache]
        with self._weights.use():
            if not context.can_move:
                return None
            shifted = self.fork(cache, length)
            entry = self._entries[shifted]
            if not context.move(entry.lane, keep + drop, drop, spare=self._free_lanes[-1]):
                self.free(shifted)
                return None
            context.share(source.lane, entry.lane, keep)
        del entry.tokens[keep : keep + drop]
        self._table.place([Feed(shifted, keep, entry.tokens[keep:], 0)])
        return shifted

    def embed(self, texts: Sequence[Sequence[int]]) -> Floats:
        lanes, means = self._free_lanes, []
        with self._weights.use():
            for at in range(0, len(texts), len(lanes)):
                group = zip(lanes, texts[at : at + len(lanes)], strict=False)
                runs = [Run(lane, 0, text, len(text)) for lane, text in group]
                try:
                    sums = self._context.sums(runs)
                finally:
                    for run in runs:
                        self._context.clear(run.lane)
                means += [sums[run.lane] / np.float32(len(run.tokens)) for run in runs]
        return np.stack(means)

    def close(self) -> None:
        self._weights.close()

    def _groups(self, feeds: Sequence[Feed]) -> list[tuple[list[int], int]]:
        sizes = [feed.size for feed in feeds]
        if self._batch_cost is None:
            return [(list(range(len(feeds))), sum(sizes))]
        return split(sizes, [self._table.slots(feed.cache) for feed in feeds], self._batch_cost)

    def _release(self, lanes: list[int]) -> None:
        self._free_lanes += lanes
        with suppress(ModelError), self._weights.use():
            for lane in lanes:
                self._context.clear(lane)

    def _runs(self, feed: Feed) -> list[Run]:
        """Bring the feed's lane to its start. Each token joins the lane of every leaf below it."""
        positions, tree = feed.positions, feed.tree
        if max(positions) >= self.limits.context:  # Learned positions would abort.
            raise ModelError(f"A sequence is longer than the context of {self.limits.context}.")
        entry = self._entries[feed.cache]
        if not self._context.cut(entry.lane, feed.start):
            self._replayer.fill(entry.lane, entry.tokens[: feed.start])
        entry.tokens[feed.start :] = feed.tokens
        for _ in tree.leaves[1:]:
            entry.branches.append(self._free_lanes.pop())
            self._context.share(entry.lane, entry.branches[-1])
        runs = [Run(entry.lane, feed.start, feed.tokens, feed.rows, entry.branches)]
        for node, position in enumerate(positions[len(feed.tokens) :]):
            lane, *others = compress(
                [entry.lane, *entry.branches], tree.ancestry[tree.leaves, node]
            )
            runs.append(Run(lane, position, [tree.tokens[node]], int(node in tree.rows), others))
        return runs
