"""Cursors that hold a schema's quotes to one source. The plans beneath them know of no source."""

from collections.abc import Iterable, Iterator
from itertools import islice

from guidegen.constraints.json_schema.cursors.cursor import (
    BYTES,
    Cursor,
    Either,
    InString,
    either,
    read,
)
from guidegen.constraints.json_schema.cursors.layout import spell
from guidegen.constraints.json_schema.cursors.text import Text
from guidegen.constraints.json_schema.formula import TRUE, Formula, atoms
from guidegen.constraints.json_schema.logic.string_rule import Lane
from guidegen.constraints.json_schema.memo import Memo
from guidegen.constraints.json_schema.quote_keyword import Copied
from guidegen.constraints.quotes.places import Places

_MARK = b'"'
_MOST_CANDIDATES = 200_000
_CLOSINGS_TRIED = 200

_is_quote: Memo[Formula, bool] = Memo(lambda formula: Copied() in atoms(formula, Copied))


def readings(cursor: Cursor | None) -> list[Cursor]:
    return cursor.readings if type(cursor) is Either else [cursor] if cursor else []


class Quotation(InString):
    """Within a quote that began at `opening`. `string` follows it through the schema."""

    __slots__ = ("_opening", "places", "string")

    def __init__(self, opening: Text, string: Cursor, places: Places) -> None:
        self._opening = opening
        self.string = string
        self.places = places

    def step(self, byte: int) -> Cursor | None:
        return self.leap(BYTES[byte], 0)[0]

    def leap(self, data: bytes, at: int) -> tuple[Cursor | None, int]:
        string, end = self.string.leap(data, at)
        if string and not isinstance(string, InString):  # That was the closing mark.
            return string if self.places.can_end() else None, end
        places = string and self.places.after(data[at:end])
        if string and places and any(_quotes(self._opening.lane, places)):
            return Quotation(self._opening, string, places), end
        return None, end

    def next_bytes(self) -> Iterable[int]:
        return self.string.next_bytes()

    def forced(self) -> bytes:
        return self.places.forced()

    def closing(self) -> bytes | None:
        for quote in islice(_quotes(self._opening.lane, self.places), _CLOSINGS_TRIED):
            if (tail := self._opening.slot.closing_after(quote)) is not None:
                return spell(quote)[1 + self.places.length :] + tail
        return None


class Sourced(Cursor):
    """Any cursor, with a source. It turns each quote that opens into a Quotation."""

    __slots__ = ("_starts", "inner")

    def __init__(self, inner: Cursor, starts: Memo[Lane, Places | None]) -> None:
        self.inner = inner
        self._starts = starts

    @classmethod
    def at(cls, first: Cursor, everywhere: Places) -> "Sourced":
        """A pattern's first match may be far into the source, so it is sought once."""

        def starts(lane: Lane) -> Places | None:
            quote = next(_quotes(lane, everywhere), None)
            return everywhere.from_first(spell(quote)[1:-1]) if quote else None

        return cls(first, Memo(starts))

    def step(self, byte: int) -> Cursor | None:
        return self.leap(BYTES[byte], 0)[0]

    def leap(self, data: bytes, at: int) -> tuple[Cursor | None, int]:
        end = data.find(_MARK, at) + 1 or len(data)
        after = self._bound(read(self.inner, data[at:end]))
        return after and Sourced(after, self._starts), end

    def next_bytes(self) -> Iterable[int]:
        return self.inner.next_bytes()

    def can_end(self) -> bool:
        return self.inner.can_end()

    def forced(self) -> bytes:
        """No further than a quote's opening, after which the schema alone does not decide."""
        return b"".join(self.inner.forced().partition(_MARK)[:2])

    def closing(self) -> bytes | None:
        """The schema's own closing, with null or a real quote for each quote that it made up."""
        cursor: Cursor | None = self.inner
        done, rest = bytearray(), self.inner.closing()
        while cursor and rest:
            head, mark, rest = rest.partition(_MARK)
            before = read(cursor, head)
            cursor = read(before, mark)
            if any(map(_opens_quote, readings(cursor))):
                null = read(before, b"null")
                cursor, mark = (null, b"null") if null else (self._bound(cursor), mark)
                rest = cursor.closing() if cursor else None
            done += head + mark
        return bytes(done) if cursor and rest is not None else None

    def _bound(self, cursor: Cursor | None) -> Cursor | None:
        return either(self._quotation(r) if _opens_quote(r) else r for r in readings(cursor))

    def _quotation(self, opening: Cursor) -> Quotation | None:
        assert isinstance(opening, Text)
        places = self._starts[opening.lane]
        return Quotation(opening, opening, places) if places else None


def _opens_quote(cursor: Cursor) -> bool:
    return type(cursor) is Text and _is_quote[cursor.lane.formula]


def _quotes(lane: Lane, places: Places) -> Iterator[str]:
    """The quotes that `places` can become, and that the string's other keywords take."""
    candidates = islice(_candidates(lane, places), _MOST_CANDIDATES)
    return (quote for quote in candidates if quote and lane.formula.holds(quote))


def _candidates(lane: Lane, places: Places) -> Iterator[str]:
    """An empty one stands for work that found nothing."""
    text = places.index.source.text
    for start, ends in places.futures():
        state, done = lane.start, start
        for end in map(int, ends):
            after = state if state.formula is TRUE else state.read(text[done:end])
            if after is None or end - start > lane.most:
                break
            state, done = after, end
            yield text[start:end] if state.accepts and end - start >= lane.least else ""
