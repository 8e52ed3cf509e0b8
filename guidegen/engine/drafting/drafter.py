"""The seam between speculation and whatever guesses tokens."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from guidegen.engine.drafting.draft_tree import Node
from guidegen.engine.local.decoder import Decoder

TOPICS = 32
"""For how many kinds of call a model remembers what it learnt."""


@dataclass(frozen=True, slots=True)
class Guess:
    token: int
    odds: float
    """Of this token, against all that were not guessed. Several guesses at one token add up."""
    clues: tuple[Hashable, ...] = ()
    """What kind of guess it is. How far each clue can be trusted is learnt from the outcomes."""


class Drafter(Protocol):
    """Guesses change no output, however bad they are. Only the engine's thread calls these."""

    @property
    def is_slow(self) -> bool:
        """Whether guessing takes a pass of its own, so that it may cost more than it saves."""

    def guess(self, nodes: Sequence[Node]) -> list[list[Guess]]:
        """The tokens that may follow each node.

        Before a pass this is called with the roots, and then with each level of children in turn.
        """

    def forget(self, decoder: Decoder) -> None:
        """The decoder has left the loop, finished or not."""

    def close(self) -> None: ...


def topic_of(decoder: Decoder) -> Hashable:
    """Calls of one topic are likely to write alike, such as those of one program's many rows."""
    call = decoder.call
    return call.name, call.constraint and call.constraint.kind, call.sampling["temperature"] > 0
