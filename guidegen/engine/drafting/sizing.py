"""Decides which draft tokens are worth their place in a pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from guidegen.engine.drafting.draft_tree import DraftNode
from guidegen.engine.drafting.pass_times import PassTimes
from guidegen.records.options.loading import LoadSettings

_NODE_SECONDS = 2e-4  # to propose a draft token and compute its mask


@dataclass(frozen=True, slots=True)
class TreeShape:
    """The limits of a draft tree: its levels, the nodes expanded in each, and its nodes in all."""

    depth: int = 48
    width: int = 6
    size: int = 64
    is_fixed: bool = False
    """Whether trees fill this shape whatever they cost."""

    @classmethod
    def of(cls, options: LoadSettings) -> "TreeShape":
        """Return a fixed shape if the options give any part of one, and else the adaptive one."""
        depth, width, size = options["draft_depth"], options["draft_width"], options["draft_size"]
        if depth or width or size:  # The rest is as in the EAGLE-2 paper.
            return cls(depth or 6, width or 10, size or 60, is_fixed=True)
        return cls()


class FixedSizing:
    """Keeps every node, whatever it costs. Its methods are those of `MeasuredSizing`."""

    def gain(self, probability: float, tokens: int = 1) -> float:
        return math.inf

    def add(self, node: DraftNode) -> None:
        pass

    def spend(self, seconds: float) -> None:
        pass

    def best(self, nodes: Sequence[DraftNode]) -> Sequence[DraftNode]:
        return nodes


class MeasuredSizing:
    """Sizes the trees of one pass so that the least time is wasted for each sampled token.

    Every token of the output has to be computed at some time, for at least `PassTimes.floor`. The
    rest of a pass's time is waste: its fixed cost, and draft tokens that are not accepted. Accepted
    ones spread the waste over more choices of the model. A batch that fills the machine has almost
    no waste, and so gets no draft tokens.
    """

    def __init__(self, times: PassTimes, tokens: int, choices: int) -> None:
        self._pass_times = times
        self._without_drafts = tokens, choices
        self._spent = self._token_seconds = self._choice_seconds = 0.0
        self._tokens = tokens
        self._useful = float(tokens)
        self._choices = float(choices)
        self._update_prices()

    def gain(self, probability: float, tokens: int = 1) -> float:
        """Return the expected seconds saved by a node with this probability and these tokens."""
        saved = probability * (self._choice_seconds + tokens * self._pass_times.floor)
        return saved - tokens * self._token_seconds - _NODE_SECONDS

    def add(self, node: DraftNode) -> None:
        """Count a node as part of the pass."""
        self._count(node)
        self._update_prices()

    def spend(self, seconds: float) -> None:
        """Count time that a drafter took as part of the pass."""
        self._spent += seconds
        self._update_prices()

    def best(self, nodes: Sequence[DraftNode]) -> Sequence[DraftNode]:
        """Return the prefix of `nodes` that wastes least. Times need not rise evenly with size."""
        self._tokens, self._choices = self._without_drafts
        self._useful = self._tokens
        wastes = [self._waste()]
        for node in nodes:
            self._count(node)
            wastes.append(self._waste())
        return nodes[: wastes.index(min(wastes))]

    def _count(self, node: DraftNode) -> None:
        tokens = len(node.tokens)
        self._tokens += tokens
        self._useful += node.probability * tokens
        self._choices += node.probability

    def _waste(self) -> float:
        """Return the expected seconds wasted for each choice that the model makes in this pass."""
        seconds = self._pass_times.of(self._tokens) + self._spent
        return (seconds - self._useful * self._pass_times.floor) / self._choices

    def _update_prices(self) -> None:
        """Recompute what one more token costs, and what one more choice saves."""
        times, tokens = self._pass_times, self._tokens
        now = times.of(tokens)
        slope = min((times.of(tokens + 2) - now) / 2, (times.of(tokens + 16) - now) / 16)
        self._token_seconds = max(slope, times.floor / 2)  # A flat stretch may be only noise.
        self._choice_seconds = self._waste()


Sizing = FixedSizing | MeasuredSizing
