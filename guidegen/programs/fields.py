"""What is known of each value in a JSON answer: how sure the model was, and where it stands."""

import json
import math
from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import accumulate

from guidegen.constraints import source_of
from guidegen.records.calls import Constraint
from guidegen.records.json_text import JsonPath, Span, parts_of, pointer
from guidegen.records.outputs import Choice, Field


def located(choice: Choice, constraint: Constraint | None) -> Choice:
    """Return a finished choice with its `span` if it is a quote, or its `fields` if it is JSON."""
    if constraint and constraint.reader:
        return constraint.reader.read(choice)
    if constraint and constraint.kind == "quote":
        return replace(choice, span=source_of(constraint.source).find(choice.text))
    if constraint and constraint.kind == "schema":
        return replace(choice, fields=_fields(choice, constraint.quoted))
    return choice


def _fields(choice: Choice, source: str | None) -> dict[str, Field]:
    """Return a Field for each leaf, and for each list that the token budget cut short."""
    text, fields = choice.text, {}
    evidence, finder = _TokenEvidence(choice), _SpanFinder(source)
    for path, start, end, is_leaf in parts_of(text):
        # Only what comes after a number shows that it has ended.
        decided = end + text[end - 1].isdigit()
        if is_leaf:
            span = finder.span(path, json.loads(text[start:end])) if text[start] == '"' else None
            fields[pointer(path)] = evidence.field(start, decided, span)
        elif text[start] == "[" and end > evidence.own:
            fields[pointer(path)] = Field(0.0, None, True)
    return fields


class _TokenEvidence:
    """What an answer's tokens say about how sure the model was of each part of its text."""

    def __init__(self, choice: Choice) -> None:
        self._tokens = tokens = choice.tokens
        self._ends = list(accumulate(len(token.text) for token in tokens))
        pairs = zip(self._ends, tokens, strict=True)
        chosen = max((end for end, token in pairs if token.origin != "forced"), default=0)
        self.own = chosen if choice.finish_reason == "length" else math.inf
        """The offset up to which the text is the model's own, and not filled in for the budget."""

    def field(self, start: int, end: int, span: Span | None = None) -> Field:
        """Return the Field of a value that `text[start:end]` decided."""
        is_filled = end > self.own
        return Field(0.0 if is_filled else self.probability(start, end), span, is_filled)

    def probability(self, start: int, end: int) -> float | None:
        """Return the joint probability of the tokens that write `text[start:end]`.

        That includes a token with only the first bytes of a character, which has no text.
        """
        total = 0.0
        for token in self._tokens[
            bisect_right(self._ends, start) : bisect_left(self._ends, end) + 1
        ]:
            if token.constrained_logprob is None:
                return None
            total += token.constrained_logprob
        return min(math.exp(total), 1.0) if self._tokens else None


class _SpanFinder:
    """Finds an answer's strings in the source.

    A list's items mostly come in the source's order, so each is first sought after the one before.
    """

    def __init__(self, source: str | None) -> None:
        self._source = source_of(source) if source else None
        self._reached: dict[tuple[str | None, ...], int] = {}

    def span(self, path: JsonPath, value: str) -> Span | None:
        if not self._source:
            return None
        column = tuple(step if isinstance(step, str) else None for step in path)
        after = self._reached.get(column, 0)
        span = self._source.find(value, after) or self._source.find(value)
        if span:
            self._reached[column] = span[1]
        return span
