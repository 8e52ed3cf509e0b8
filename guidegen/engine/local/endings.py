"""Lets a constrained output end inside a token, which also starts the text after it.

After `"pub`, a model wants the token `",`. The regex `"[a-z]+"` has no comma, so its mask would
push the model on into `"pubs`. Here such a token stands for the part of it that ends the value.
Finding all of them at each step would be slow, so only the likeliest masked tokens are tried, and
only near a value's end, when the mask has removed enough probability to matter.
"""

import math
from dataclasses import replace

from guidegen.backends.backend import Draw, Logits
from guidegen.engine.local.committed import CommittedTokens
from guidegen.engine.local.sequence import top_logprobs
from guidegen.text.vocabulary import Mask

_CANDIDATES = 8
_NEGLIGIBLE = 0.02  # With a temperature, masked tokens with less probability in all are not tried.


def spanning_endings(
    sequence: CommittedTokens, logits: Logits, mask: Mask, draw: Draw
) -> dict[int, list[int]]:
    """Return the likely tokens outside `mask` that end the value, each with the tokens of that end.

    `draw` was sampled under `mask`, and so shows how much probability the mask removed.
    """
    guide, call, vocabulary = sequence.guide, sequence.call, sequence.vocabulary
    removed = -math.expm1(draw.logprob - draw.constrained_logprob)
    needed = _NEGLIGIBLE if call.sampling["temperature"] else math.exp(draw.logprob)
    if removed <= needed or not guide.may_end_in_token() or mask.all():
        return {}
    endings = {}
    for token, _ in logits.top(_CANDIDATES, ~mask):
        ending = None if token in vocabulary.control else guide.ending_in(token)
        tokens = vocabulary.encode(ending) if ending else []
        is_long_enough = sequence.count + len(tokens) >= call.min_tokens
        # The mask lacks the first token if backtracking has banned this ending.
        if tokens and mask[tokens[0]] and is_long_enough and len(tokens) <= sequence.room:
            endings[token] = tokens
    return endings


def commit_ending(sequence: CommittedTokens, logits: Logits, draw: Draw, tokens: list[int]) -> None:
    """Commit the value's part of the drawn token, and finish the output."""
    first, *rest = tokens
    (logprob,) = logits.logprobs([first])
    top = top_logprobs(logits, sequence.call.logprobs, sequence.vocabulary)
    count = sequence.count
    sequence.commit(first, replace(draw, token=first, logprob=logprob), top, "sampled")
    for token in rest:
        sequence.commit(token)
    sequence.unsettled = sequence.count - count
    sequence.finish("endoftext" if sequence.guide.can_go_on() else "complete")
