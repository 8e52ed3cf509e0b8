"""The keyword `x-quote`: as a Python type, as an atom for the solver, and for the validator."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any

from guidegen.constraints.json_schema.logic.scalars import Length
from guidegen.constraints.quotes.source import Source

KEYWORD = "x-quote"

_source: ContextVar[Source | None] = ContextVar("source", default=None)


@dataclass(frozen=True, slots=True)
class _Quoted:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), KEYWORD: True}


Quote = Annotated[str, _Quoted()]
"""A string that the model can only copy from the source."""


@dataclass(frozen=True, slots=True)
class Copied(Length):
    """Marks a string as a quote. To the solver, which serves every source, it is just not empty."""

    count: int = 1

    def negated(self) -> "Copied":
        return Copied(positive=not self.positive)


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
def checking_against(source: Source) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)
