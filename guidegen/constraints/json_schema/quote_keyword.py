"""The keyword `x-quote`: as a Python type, an atom for the solver, and a validator's check."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any

from guidegen.constraints.json_schema.logic.scalars import MinLength
from guidegen.constraints.quotes.source import QuoteSource

QUOTE_KEYWORD = "x-quote"

_source: ContextVar[QuoteSource | None] = ContextVar("source", default=None)


@dataclass(frozen=True, slots=True)
class _Quoted:
    """An annotation that makes pydantic add the keyword to a field's schema."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), QUOTE_KEYWORD: True}


Quote = Annotated[str, _Quoted()]
"""A string field that the model can only copy, word for word, from the source text.

Use it in place of `str` in a pydantic model, a dataclass or a `TypedDict`, also as `Quote | None`
or `list[Quote]`. The value is a plain `str`, at run time and to a type checker. In a JSON Schema,
the same is written as `"x-quote": true` on a string.

The source is the text that is given to `extract`, or the `source=` of `gen` and `generate`. A quote
is never empty, starts and ends between words, and keeps the source's case and spacing. This is
enforced on each token, so a quote is never invented, though it can be the wrong passage. Its
position in the source is the `span` of its record in the generation's `fields`.

A call raises `ConstraintError` if it has no source, or if the source has no text that meets the
other rules of a required quote, such as its `pattern`. A field that may be null is null instead.

Examples:
    >>> import pydantic
    >>> class Person(pydantic.BaseModel):
    ...     name: gg.Quote
    >>> text = "Ada Lovelace wrote the first program."
    >>> answer = lm.extract(text, Person)
    >>> start, end = answer.fields["/name"].span
    >>> answer.value.name == text[start:end]
    True
"""


@dataclass(frozen=True, slots=True)
class IsQuote(MinLength):
    """The atom that marks a string as a quote.

    The solver is shared by all source texts, so to it this only means "not empty". The cursors in
    cursors/quotes.py look for this atom and hold the string to the source.
    """

    count: int = 1

    def negated(self) -> "IsQuote":
        return IsQuote(positive=not self.positive)


class QuoteCheck:
    """The validator's test of the keyword, against the source set by `checking_against`."""

    def __init__(self, schema: Any, wanted: Any, path: Any) -> None:
        if not isinstance(wanted, bool):
            raise ValueError(f"{wanted!r:.60} is not true or false")
        self._wanted = wanted

    def validate(self, value: Any) -> None:
        source = _source.get()
        if self._wanted and source and isinstance(value, str) and not source.find(value):
            raise ValueError(f"{value!r:.60} is not a quote of the text")


@contextmanager
def checking_against(source: QuoteSource) -> Iterator[None]:
    """Make `QuoteCheck` test quotes against `source` inside the `with` block."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)
