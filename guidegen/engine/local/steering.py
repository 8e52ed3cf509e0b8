"""Applies a constraint's `Steering`: from bonuses for texts to offsets for the next token."""

import codecs
import math
from collections.abc import Mapping
from dataclasses import replace

from guidegen.backends.backend import Draw, Logits
from guidegen.engine.local.committed import CommittedTokens
from guidegen.records.calls import Steering
from guidegen.text.vocabulary import Mask


def steering_offsets(sequence: CommittedTokens, steering: Steering) -> dict[int, float]:
    """Return what to add to the logit of each token that agrees with a favoured continuation.

    A token that only starts some continuations gets the best of their bonuses, so the choice
    between them is left to later tokens. One that goes past some gets the bonus of the longest.
    """
    forced = sequence.guide.open_bytes  # Every allowed token starts with these, or is a part.
    known = b"".join([token.bytes for token in sequence.output.tokens])
    known += forced[len(sequence.guide.healing_prefix) :]
    text, length = codecs.utf_8_decode(known, "replace", False)
    bonuses, begun = steering(text), known[length:]  # `known` may end inside a character.
    prefixes, spellings = sequence.vocabulary.prefixes, sequence.vocabulary.tokens
    passing: dict[int, float] = {}
    starting: dict[int, float] = {}
    for continuation in sorted(bonuses, key=len):
        if not (encoded := continuation.encode()).startswith(begun):
            continue
        data, bonus = forced + encoded[len(begun) :], bonuses[continuation]
        passing.update(dict.fromkeys(prefixes.starting_with(data).tolist(), bonus))
        for token in prefixes.prefixes_of(data):
            if len(spellings[token]) > len(forced):
                starting[token] = max(bonus, starting.get(token, -math.inf))
    return passing | starting


def with_steered_logprob(
    draw: Draw, logits: Logits, offsets: Mapping[int, float], mask: Mask | None
) -> Draw:
    """Return the draw with a `constrained_logprob` that counts the offsets, as confidence must."""
    if not math.isfinite(draw.logprob):
        return draw
    tokens = [token for token in offsets if mask is None or mask[token]]
    allowed_total = draw.logprob - draw.constrained_logprob
    shares = [math.exp(min(logprob - allowed_total, 0.0)) for logprob in logits.logprobs(tokens)]
    steered = sum(s * math.exp(offsets[token]) for token, s in zip(tokens, shares, strict=True))
    total = steered + max(1 - sum(shares), 0.0)
    logprob = draw.constrained_logprob + offsets.get(draw.token, 0.0) - math.log(total)
    return replace(draw, constrained_logprob=min(logprob, 0.0))
