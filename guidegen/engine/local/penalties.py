"""Turns a call's penalty options and its output so far into an adjustment of the next logits.

To add a penalty or a bias, declare it in `SamplingOptions` and add its arithmetic to
`Penalties._offsets`. The samplers, the decoder and drafting need no change.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from guidegen.backends.backend import Adjustment
from guidegen.errors import InputError
from guidegen.records.options.calls import SamplingOptions, options_set

_APPLIED_BY_SAMPLERS = ("temperature", "top_k", "top_p", "min_p")


def has_penalties(sampling: Mapping[str, object]) -> bool:
    """Whether any option that this module applies differs from its default."""
    return any(name not in _APPLIED_BY_SAMPLERS for name in options_set(sampling))


class Penalties:
    """The penalties of one choice. They count its output tokens, forced ones too, but no prompt.

    A decoder has one only if `has_penalties`. It is made before the choice's first pass, so an
    option that does not fit the vocabulary can be refused here with InputError.
    """

    def __init__(self, sampling: SamplingOptions, vocabulary_size: int) -> None:
        if (highest := max(sampling["logit_bias"], default=0)) >= vocabulary_size:
            raise InputError(
                f"logit_bias has the token id {highest}, but this model's ids end at "
                f"{vocabulary_size - 1}. Use the ids of this model's tokenizer."
            )
        self._sampling = sampling
        self._counts: Counter[int] = Counter()

    def add(self, token: int) -> None:
        """Count a token that was committed to the output."""
        self._counts[token] += 1

    def remove(self, token: int) -> None:
        """Stop counting a token that was rolled back."""
        self._counts[token] -= 1
        if not self._counts[token]:
            del self._counts[token]

    def adjustment(self, ahead: Sequence[int] = ()) -> Adjustment:
        """Return the adjustment for the position after the output and the draft tokens `ahead`."""
        counts = self._counts
        if ahead:
            counts = counts.copy()
            counts.update(ahead)
        penalty = self._sampling["repetition_penalty"]
        return Adjustment(sorted(counts) if penalty != 1 else (), penalty, self._offsets(counts))

    def _offsets(self, counts: Mapping[int, int]) -> dict[int, float]:
        """Return what to add to the logits, by token id. Every count in `counts` is above 0."""
        offsets = dict(self._sampling["logit_bias"])
        presence, frequency = (
            self._sampling["presence_penalty"],
            self._sampling["frequency_penalty"],
        )
        if presence or frequency:
            for token, count in counts.items():
                offsets[token] = offsets.get(token, 0.0) - presence - frequency * count
        return offsets
