"""Finds the lexemes that a greedy lexer could carry past the end of another, or of themselves.

A set of bytes, or of lexemes, is an int with a bit for each member.
"""

from collections.abc import Iterable
from functools import cache, reduce
from operator import or_

from guidegen.constraints.grammar.closing import ShortestTexts
from guidegen.constraints.grammar.expressions import (
    START,
    Characters,
    Either,
    Expression,
    Reference,
    Repeat,
    Rules,
    Series,
    parts_of,
    with_parts,
)
from guidegen.constraints.grammar.recognizer import Place, Recognizer, State

_MAX_EXACT_COUNT = 8


class OverrunSearch:
    """Runs all lexemes side by side. One overruns if it can read on where a rival ends, with a
    byte that may follow that rival. `found` may hold too many, but never too few.
    """

    def __init__(self, rules: Rules, lexemes: list[str]) -> None:
        self.found: set[str] = set()
        self._lexer = Recognizer(
            {name: _widen(rules[name]) for name in lexemes}
            | {START: Either(tuple(map(Reference, lexemes)))}
        )
        self._bytes_in = cache(self._find_bytes_in)
        opening = dict.fromkeys(lexemes, 0)
        for wanted, (place, _) in self._lexer.start.reads:
            opening[place.rule] |= self._bytes_in(wanted)
        neighbours = _Neighbours(rules, lexemes)
        self._bit = neighbours.bit
        self._hazards = neighbours.hazards(opening)

    def run(self, most_steps: int) -> int:
        """Search, and say how many steps it took: over `most_steps` if it was cut short."""
        agenda, seen, steps = [self._lexer.start], {self._lexer.start}, 0
        while agenda and steps <= most_steps:
            state = agenda.pop()
            ranges = {code_range for wanted, _ in state.reads for code_range in wanted.ranges}
            codes = sorted({code for low, high in ranges for code in (low, high + 1)})
            steps += len(codes) * (1 + len(state.reads) // 20)
            for following in [self._lexer.step(state, code) for code in codes]:
                if following not in seen:
                    seen.add(following)
                    agenda += [following] if self._inspect(following) else []
        return steps

    def _inspect(self, state: State) -> bool:
        """Note the overruns here, and say whether there can be any further on."""
        now: dict[str, int] = {}
        later: dict[str, int] = {}
        for wanted, (place, _) in state.reads:
            now[place.rule] = now.get(place.rule, 0) | self._bytes_in(wanted)
            later[place.rule] = later.get(place.rule, 0) | self._bytes_from(place)
        self.found |= self._overrunning(self._lexer.ended(state), now)
        return not self._overrunning(now, later) <= self.found

    def _overrunning(self, ending: Iterable[str], reading: dict[str, int]) -> set[str]:
        return {
            name
            for rivals, following in {self._hazards[name] for name in ending}
            for name, read in reading.items()
            if read & following and self._bit[name] & rivals
        }

    def _bytes_from(self, place: Place) -> int:
        if place.expression is None or place.after is None:
            return 0
        rest = place.expression
        parts = rest.parts[place.done :] if isinstance(rest, Series) else [rest]
        return _union(map(self._bytes_in, parts)) | self._bytes_from(place.after)

    def _find_bytes_in(self, expression: Expression) -> int:
        """The first bytes of its characters: llguidance's lexer commits at a first byte."""
        if not isinstance(expression, Characters):
            return _union(map(self._bytes_in, parts_of(expression)))
        ends = [(chr(low).encode()[0], chr(high).encode()[0]) for low, high in expression.ranges]
        return _union((2 << last) - (1 << first) for first, last in ends)


class _Neighbours:
    """Which lexemes can come after which."""

    def __init__(self, rules: Rules, lexemes: list[str]) -> None:
        self.bit = {name: 1 << index for index, name in enumerate(lexemes)}
        self.after = dict.fromkeys([*rules, *lexemes], 0)
        self._first = self.after | self.bit
        self._shortest = ShortestTexts(rules)
        inner = [(name, body) for name, body in rules.items() if name not in self.bit]
        before = None
        while before != (before := (dict(self._first), dict(self.after))):
            for name, body in inner:
                self._first[name] = self._first_of(body)
            for name, body in reversed(inner):
                self._follow(body, self.after[name])

    def hazards(self, opening: dict[str, int]) -> dict[str, tuple[int, int]]:
        """For each lexeme, those that may start where it does, and the bytes that may follow it."""
        alike = {
            name: _union(self.bit[other] for other in opening if opening[other] & opening[name])
            for name in opening
        }
        rivals, before = dict(self.bit), None
        while rivals != before:
            before = dict(rivals)
            # Rivals that start alike may match the same text, and then what follows any can start.
            twins = {rivals[name] & alike[name] for name in opening}
            for group in {self._first[START], *(self._over(twin, self.after) for twin in twins)}:
                rivals |= {name: rivals[name] | group for name in self._members(group)}
        return {name: (rivals[name], self._over(self.after[name], opening)) for name in opening}

    def _members(self, lexemes: int) -> list[str]:
        return [name for name, bit in self.bit.items() if bit & lexemes]

    def _over(self, lexemes: int, sets: dict[str, int]) -> int:
        return _union(sets[name] for name in self._members(lexemes))

    def _first_of(self, expression: Expression) -> int:
        if isinstance(expression, Reference):
            return self._first[expression.name]
        first = 0
        for part in parts_of(expression):
            first |= self._first_of(part)
            if isinstance(expression, Series) and self._shortest.of(part) != b"":
                break
        return first

    def _follow(self, expression: Expression, after: int) -> None:
        if isinstance(expression, Reference):
            self.after[expression.name] |= after
        elif isinstance(expression, Repeat) and expression.most != 1:
            after |= self._first_of(expression)
        for part in reversed(parts_of(expression)):
            self._follow(part, after)
            if isinstance(expression, Series):
                after = self._first_of(part) | (after if self._shortest.of(part) == b"" else 0)


def _widen(expression: Expression) -> Expression:
    """Drop large repeat counts. That leaves far fewer states, and can only add overruns."""
    parts = [_widen(part) for part in parts_of(expression)]
    match expression:
        case Repeat(_, least, most) if (most or least) > _MAX_EXACT_COUNT:
            return Repeat(parts[0], min(least, 1), None)
    return with_parts(expression, parts)


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
