"""Guessed tokens that branch from the end of a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

ROOT = -1
"""As a parent: the sequence's own last token."""


@dataclass(frozen=True)
class Tree:
    """Each token sees the sequence and its own ancestors. A parent comes before its children."""

    tokens: Sequence[int] = ()
    parents: Sequence[int] = ()
    rows: Sequence[int] = ()
    """The nodes that need logits, in rising order."""

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def depths(self) -> list[int]:
        """How many ancestors each node has. Its position is that far past the sequence's end."""
        depths: list[int] = []
        for parent in self.parents:
            depths.append(0 if parent == ROOT else depths[parent] + 1)
        return depths

    @cached_property
    def ancestry(self) -> NDArray[np.bool_]:
        """[nodes, nodes]: a node's row marks itself and its ancestors."""
        marks = np.eye(len(self), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != ROOT:
                marks[node] |= marks[parent]
        return marks

    @cached_property
    def leaves(self) -> list[int]:
        return sorted(set(range(len(self))).difference(self.parents))

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to this one."""
        return np.flatnonzero(self.ancestry[node]).tolist()


NO_TREE = Tree()
