"""Decides whether a slow drafter saves more time than it takes."""

from collections import deque
from collections.abc import Sequence

from guidegen.engine.drafting.draft_tree import DraftNode
from guidegen.engine.drafting.sizing import Sizing

_PROBE_EVERY = 48  # skips. A drafter must be asked now and then, to show that it has improved.
_DECAY = 0.9


class Payoff:
    """A drafter's recent time for one tree level, and the acceptance rate of its best proposal."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=9)
        self._acceptance_rate = 0.7
        self._skips = 0

    def is_worth_asking(self, nodes: Sequence[DraftNode], sizing: Sizing) -> bool:
        """Whether to ask the drafter about these nodes. For roots it is sometimes asked anyway."""
        gain = sum(max(sizing.gain(node.probability * self._acceptance_rate), 0) for node in nodes)
        # Timing noise only adds time, so the fastest recent call is the best estimate.
        if gain > min(self._times, default=0):
            return True
        if nodes[0].parent:
            return False
        self._skips += 1
        return self._skips % _PROBE_EVERY == 0

    def record_time(self, seconds: float) -> None:
        self._times.append(seconds)

    def record_outcome(self, was_accepted: bool) -> None:
        self._acceptance_rate = _DECAY * self._acceptance_rate + (1 - _DECAY) * was_accepted
