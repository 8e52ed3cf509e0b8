"""Which guesses are worth their place in a pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from guidegen.engine.drafting.draft_tree import Node
from guidegen.engine.drafting.pass_times import Costs
from guidegen.records.options.loading import LoadSettings

_NODE_SECONDS = 2e-4  # to find a guess and its mask


@dataclass(frozen=True, slots=True)
class TreeShape:
    """The most levels of a tree, nodes to go on from in each level, and nodes in all."""

    depth: int = 48
    width: int = 6
    size: int = 64
    is_fixed: bool = False
    """Whether trees fill this shape whatever they cost."""

    @classmethod
    def of(cls, options: LoadSettings) -> "TreeShape":
        depth, width, size = options["draft_depth"], options["draft_width"], options["draft_size"]
        if depth or width or size:  # The rest is as in the EAGLE-2 paper.
            return cls(depth or 6, width or 10, size or 60, is_fixed=True)
        return cls()


class FixedSizing:
    def gain(self, chance: float, tokens: int = 1) -> float:
        return math.inf

    def add(self, node: Node) -> None:
        pass

    def spend(self, seconds: float) -> None:
        pass

    def best(self, nodes: Sequence[Node]) -> Sequence[Node]:
        return nodes


class MeasuredSizing:
    """Seeks the least waste for each choice that the model makes.

    A token of the output has to be computed at some time, for at least the floor's price. All else
    in a pass's time is waste: its fixed cost, and wrong guesses. Right guesses spread it over more
    choices. A batch that fills the machine has next to no waste, and so gets no guesses.
    """

    def __init__(self, costs: Costs, tokens: int, choices: int) -> None:
        self._costs = costs
        self._bare = tokens, choices
        self._spent = self._token_seconds = self._choice_seconds = 0.0
        self._tokens = tokens
        self._useful = float(tokens)
        self._choices = float(choices)
        self._appraise()

    def gain(self, chance: float, tokens: int = 1) -> float:
        """The seconds that one more node can be hoped to save."""
        saved = chance * (self._choice_seconds + tokens * self._costs.floor)
        return saved - tokens * self._token_seconds - _NODE_SECONDS

    def add(self, node: Node) -> None:
        self._count(node)
        self._appraise()

    def spend(self, seconds: float) -> None:
        """Count time that went into guessing."""
        self._spent += seconds
        self._appraise()

    def best(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """The first nodes, as many as waste the least. Costs need not rise evenly with size."""
        self._tokens, self._choices = self._bare
        self._useful = self._tokens
        wastes = [self._waste()]
        for node in nodes:
            self._count(node)
            wastes.append(self._waste())
        return nodes[: wastes.index(min(wastes))]

    def _count(self, node: Node) -> None:
        tokens = len(node.tokens)
        self._tokens += tokens
        self._useful += node.chance * tokens
        self._choices += node.chance

    def _waste(self) -> float:
        seconds = self._costs.of(self._tokens) + self._spent
        return (seconds - self._useful * self._costs.floor) / self._choices

    def _appraise(self) -> None:
        costs, tokens = self._costs, self._tokens
        now = costs.of(tokens)
        slope = min((costs.of(tokens + 2) - now) / 2, (costs.of(tokens + 16) - now) / 16)
        self._token_seconds = max(slope, costs.floor / 2)  # A flat stretch may be only noise.
        self._choice_seconds = self._waste()


Sizing = FixedSizing | MeasuredSizing
