"""Going past the context: which tokens are dropped, and which caches can still be used."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from guidegen.backends.backend import Cache
from guidegen.engine.prefix_index import Key, PrefixIndex, shared_length
from guidegen.engine.sequence import Sequence

SINKS = 4
_SHORTEST_OVERLAP = 16  # tokens
_MOST_PLACES = 64  # in one cache at which to try an overlap


@dataclass(frozen=True, slots=True)
class Window:
    """The model sees a sequence's first `keep` tokens, and then its latest ones.

    The middle goes in steps of a quarter of the context. So the cost of a step is spread over many
    tokens, and a given length has the same window in whichever call it is reached.
    """

    context: int
    keep: int
    shifts: bool
    """Whether the tokens that stay keep their cache (StreamingLLM), or are computed again."""

    @classmethod
    def of(cls, overflow: str, context: int, start_tokens: int) -> "Window | None":
        if overflow == "error":
            return None
        keep = SINKS if overflow == "sinks" else start_tokens
        return cls(context, min(keep, context // 4), shifts=overflow == "sinks")

    def tokens_to_drop(self, sequence: Sequence) -> int:
        """How many must be gone, in all, for the next logits that the sequence needs."""
        step = max(self.context // 4, 1)
        excess = sequence.first_row + 1 - self.context
        return max(-(-excess // step) * step, 0)


@dataclass(frozen=True, slots=True)
class Overlap:
    """A cache whose first `length` tokens start a new prompt, once `drop` after `keep` are gone."""

    cache: Cache
    keep: int
    drop: int
    length: int

    @property
    def reused(self) -> int:
        return self.length - self.drop


def find_overlap(
    key: Key, context: int, exact: PrefixIndex, shifted: PrefixIndex
) -> Overlap | None:
    """The earlier state of a chat that goes on in `key`, maybe without its oldest turns.

    Using it changes the logits a little. So it must be clear that this is such a chat: most of the
    cache's end is in the prompt, and with nothing dropped, the context would be nearly full.
    """
    found = []
    for old, cache in (*exact.entries(), *shifted.entries()):
        keep = shared_length(old, key)
        places = _places(old, key[4 * keep : 4 * (keep + _SHORTEST_OVERLAP)], keep)
        for resumes in islice(places, _MOST_PLACES):
            run = shared_length(old[4 * resumes :], key[4 * keep :])
            drop = resumes - keep
            if 2 * run >= len(old) // 4 - resumes and len(key) // 4 + drop > 3 * context // 4:
                found.append(Overlap(cache, keep, drop, resumes + run))
    for old, cache in shifted.entries():
        length = shared_length(old, key)
        if 2 * length > len(old) // 4:
            found.append(Overlap(cache, length, 0, length))
    return max(found, key=lambda overlap: overlap.reused, default=None)


def _places(old: Key, part: Key, start: int) -> Iterator[int]:
    at = old.find(part, 4 * start) if len(part) == 4 * _SHORTEST_OVERLAP else -1
    while at >= 0:
        if at % 4 == 0:
            yield at // 4
        at = old.find(part, at + 1)
