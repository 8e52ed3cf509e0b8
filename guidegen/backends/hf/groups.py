"""Plans the attention calls of a pass: which queries meet which slots of the pool."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.slots import Slots

Member = tuple[Slots, int]
"""A sequence's slots in order, and how many of the last ones are this pass's queries."""

_GATHER_COST = 2  # of reading one key, in units of one query meeting one key
_SHORTEST_PREFIX = 32  # A shorter one saves less than its own call costs.


@dataclass
class Group:
    """Neighbouring sequences that attend in one call."""

    members: list[Member]
    slots: Slots  # of all of them, sorted
    queries: int

    def visible(self, window: int | None) -> NDArray[np.bool_]:
        """[queries, slots]: each query sees its own sequence, up to itself and within `window`."""
        rows = []
        for slots, new in self.members:
            key_positions = np.full(len(self.slots), len(slots))
            key_positions[np.searchsorted(self.slots, slots)] = np.arange(len(slots))
            distance = np.arange(len(slots) - new, len(slots))[:, None] - key_positions
            rows.append((distance >= 0) & (distance < (window or len(slots))))
        return np.concatenate(rows)


def common_prefix(members: Sequence[Member]) -> int:
    """How many first slots all the sequences share, if that is worth a call of its own."""
    length = min(len(slots) - new for slots, new in members)
    if len(members) == 1 or length < _SHORTEST_PREFIX:
        return 0
    starts = np.stack([slots[:length] for slots, _ in members])
    differs = (starts != starts[0]).any(axis=0)
    length = int(differs.argmax()) if differs.any() else length
    return length if length >= _SHORTEST_PREFIX else 0


def group(members: Sequence[Member], call_cost: int) -> list[Group]:
    """Let a sequence join the group before it where one call is cheaper than two."""

    def cost(group: Group) -> int:
        return call_cost + (group.queries + _GATHER_COST) * len(group.slots)

    groups: list[Group] = []
    for member in members:
        alone = Group([member], np.sort(member[0]), member[1])
        if groups:
            last = groups[-1]
            slots = np.union1d(last.slots, alone.slots)
            joined = Group([*last.members, member], slots, last.queries + alone.queries)
            if cost(joined) < cost(last) + cost(alone):
                groups[-1] = joined
                continue
        groups.append(alone)
    return groups
