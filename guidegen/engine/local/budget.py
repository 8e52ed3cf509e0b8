"""Ends a constrained output validly within its budget of tokens.

The model writes freely until the budget is spent. Tokens are then rolled back until the matcher's
closing, a short text that makes the output valid, fits in the room that this frees. Streamed text
cannot be rolled back, so a token is streamed only once a closing after it is known to fit.
"""

import math

from guidegen.engine.local.committed import CommittedTokens
from guidegen.errors import BudgetError, ConstraintError


def check_budget(sequence: CommittedTokens) -> None:
    """Raise BudgetError, before anything is committed, if the shortest value found is too long.

    If the matcher finds no closing, the call goes ahead, since the model may still end it validly.
    """
    closing = sequence.guide.closing()
    if closing is not None and len(closing) > sequence.budget:
        raise BudgetError(
            f"The shortest valid value found takes {len(closing)} tokens, but only "
            f"{sequence.budget} are allowed. Raise max_tokens, or shorten the prompt."
        )


def streamable_count(sequence: CommittedTokens) -> int:
    """Return how many output tokens are final: they are scored, and a closing after them fits."""
    count = sequence.first_row + 1 - sequence.output_start
    if sequence.guide.matcher:
        room = sequence.room if sequence.call.on_limit == "close" else math.inf
        if sequence.guide.closes_within(room):
            sequence.closable_count = sequence.count
        count = min(count, sequence.closable_count)
    return max(count, 0)


def end_at_budget(sequence: CommittedTokens) -> None:
    """Finish an output that has spent its budget, or raise BudgetError if `on_limit` says so.

    Free text just ends. Constrained text is rolled back until a closing fits, and gets that.
    """
    guide = sequence.guide
    if not guide.matcher:
        sequence.finish("length")
    text = sequence.output.text
    if sequence.call.on_limit == "error" and sequence.finish_reason != "stop":
        raise budget_error(sequence.budget, text, "")
    if sequence.finish_reason:
        return
    sequence.was_closed = not guide.can_end()
    while not guide.closes_within(sequence.room):
        if sequence.count <= sequence.output.released:
            raise budget_error(sequence.budget, text, " No way to close it validly was found.")
        sequence.roll_back()
    for token in (*sequence.vocabulary.encode(guide.healing_prefix), *(guide.closing() or ())):
        if not sequence.commit(token):
            raise dead_end_error(sequence.output.text)
    sequence.finish("length")


def budget_error(budget: int, text: str, detail: str) -> BudgetError:
    return BudgetError(
        f"The output did not end within {budget} tokens.{detail} Raise max_tokens, or "
        f"shorten the prompt. It ended with {text[-60:]!r}.",
        partial_text=text,
    )


def dead_end_error(text: str) -> ConstraintError:
    return ConstraintError(
        f"No token can go on validly after {text[-60:]!r}. Loosen the constraint."
    )
