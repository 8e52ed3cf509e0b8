"""Whether a slow drafter is worth asking."""

from collections import deque
from collections.abc import Sequence

from guidegen.engine.drafting.draft_tree import Node
from guidegen.engine.drafting.sizing import Sizing

_PROBE_EVERY = 48  # refusals. Only by being asked can a drafter show that it has become useful.
_MEMORY = 0.9


class Pace:
    """What one level of a drafter's guesses has lately cost, and how often the best was right."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=9)
        self._hope = 0.7
        self._refusals = 0

    def pays(self, nodes: Sequence[Node], sizing: Sizing) -> bool:
        gain = sum(max(sizing.gain(node.chance * self._hope), 0) for node in nodes)
        if gain > min(self._times, default=0):  # Noise only adds time, so one good probe is enough.
            return True
        if nodes[0].parent:
            return False
        self._refusals += 1
        return self._refusals % _PROBE_EVERY == 0

    def took(self, seconds: float) -> None:
        self._times.append(seconds)

    def scored(self, was_right: bool) -> None:
        self._hope = _MEMORY * self._hope + (1 - _MEMORY) * was_right
