"""Finds the lexemes that a greedy lexer could carry past the end of another, or of themselves.

`lexemes` explains why that matters. Here a set of bytes, or of lexemes, is an int with a bit for
each member.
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
    subexpressions,
    with_subexpressions,
)
from guidegen.constraints.grammar.recognizer import EarleyState, Recognizer, RulePosition

_MAX_EXACT_COUNT = 8


class OverrunSearch:
    """Runs all lexemes side by side, and collects in `found` those that may overrun.

    A lexeme's rivals are the lexemes that may start where it does, itself included. It overruns if,
    where a rival ends, it can read on with a byte that may follow that rival. `found` may hold too
    many lexemes, but never too few.
    """

    def __init__(self, rules: Rules, lexemes: list[str]) -> None:
        self.found: set[str] = set()
        self._lexer = Recognizer(
            {name: _widen(rules[name]) for name in lexemes}
            | {START: Either(tuple(map(Reference, lexemes)))}
        )
        self._bytes_in = cache(self._find_bytes_in)
        first_bytes = dict.fromkeys(lexemes, 0)
        for wanted, (position, _) in self._lexer.start.reads:
            first_bytes[position.rule] |= self._bytes_in(wanted)
        neighbours = _Neighbours(rules, lexemes)
        self._bit = neighbours.bit
        self._hazards = neighbours.hazards(first_bytes)

    def run(self, max_steps: int) -> int:
        """Search, and return the count of steps taken: over `max_steps` if it was cut short."""
        agenda, seen, steps = [self._lexer.start], {self._lexer.start}, 0
        while agenda and steps <= max_steps:
            state = agenda.pop()
            ranges = {code_range for wanted, _ in state.reads for code_range in wanted.ranges}
            codes = sorted({code for low, high in ranges for code in (low, high + 1)})
            steps += len(codes) * (1 + len(state.reads) // 20)
            for following in [self._lexer.step(state, code) for code in codes]:
                if following not in seen:
                    seen.add(following)
                    agenda += [following] if self._inspect(following) else []
        return steps

    def _inspect(self, state: EarleyState) -> bool:
        """Record the overruns at `state`, and return whether new ones may lie beyond it."""
        now: dict[str, int] = {}
        later: dict[str, int] = {}
        for wanted, (position, _) in state.reads:
            now[position.rule] = now.get(position.rule, 0) | self._bytes_in(wanted)
            later[position.rule] = later.get(position.rule, 0) | self._bytes_from(position)
        self.found |= self._overrunning(self._lexer.ended(state), now)
        return not self._overrunning(now, later) <= self.found

    def _overrunning(self, ending: Iterable[str], reading: dict[str, int]) -> set[str]:
        """Return the lexemes that overrun one of `ending`, given the bytes that each can read."""
        return {
            name
            for rivals, following in {self._hazards[name] for name in ending}
            for name, read in reading.items()
            if read & following and self._bit[name] & rivals
        }

    def _bytes_from(self, position: RulePosition) -> int:
        """Return the first bytes of all characters that a lexeme can read from `position` on."""
        if position.expression is None or position.after is None:
            return 0
        rest = position.expression
        parts = rest.parts[position.done :] if isinstance(rest, Series) else [rest]
        return _union(map(self._bytes_in, parts)) | self._bytes_from(position.after)

    def _find_bytes_in(self, expression: Expression) -> int:
        """Return the first bytes of its characters: llguidance's lexer commits at a first byte."""
        if not isinstance(expression, Characters):
            return _union(map(self._bytes_in, subexpressions(expression)))
        ends = [(chr(low).encode()[0], chr(high).encode()[0]) for low, high in expression.ranges]
        return _union((2 << last) - (1 << first) for first, last in ends)


class _Neighbours:
    """The FIRST and FOLLOW sets of a grammar: which lexemes can start, and follow, each rule."""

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

    def hazards(self, first_bytes: dict[str, int]) -> dict[str, tuple[int, int]]:
        """Return for each lexeme its rivals, and the bytes that may follow it."""
        alike = {
            name: _union(
                self.bit[other] for other in first_bytes if first_bytes[other] & first_bytes[name]
            )
            for name in first_bytes
        }
        rivals, before = dict(self.bit), None
        while rivals != before:
            before = dict(rivals)
            # Rivals that start alike may match the same text, and then what follows any can start.
            twins = {rivals[name] & alike[name] for name in first_bytes}
            for group in {self._first[START], *(self._over(twin, self.after) for twin in twins)}:
                rivals |= {name: rivals[name] | group for name in self._members(group)}
        return {
            name: (rivals[name], self._over(self.after[name], first_bytes)) for name in first_bytes
        }

    def _members(self, lexemes: int) -> list[str]:
        return [name for name, bit in self.bit.items() if bit & lexemes]

    def _over(self, lexemes: int, sets: dict[str, int]) -> int:
        """Return the union of `sets` over the given lexemes."""
        return _union(sets[name] for name in self._members(lexemes))

    def _first_of(self, expression: Expression) -> int:
        if isinstance(expression, Reference):
            return self._first[expression.name]
        first = 0
        for part in subexpressions(expression):
            first |= self._first_of(part)
            if isinstance(expression, Series) and self._shortest.of(part) != b"":
                break
        return first

    def _follow(self, expression: Expression, after: int) -> None:
        if isinstance(expression, Reference):
            self.after[expression.name] |= after
        elif isinstance(expression, Repeat) and expression.most != 1:
            after |= self._first_of(expression)
        for part in reversed(subexpressions(expression)):
            self._follow(part, after)
            if isinstance(expression, Series):
                after = self._first_of(part) | (after if self._shortest.of(part) == b"" else 0)


def _widen(expression: Expression) -> Expression:
    """Drop large repeat counts. That leaves far fewer states, and can only add overruns."""
    parts = [_widen(part) for part in subexpressions(expression)]
    match expression:
        case Repeat(_, least, most) if (most or least) > _MAX_EXACT_COUNT:
            return Repeat(parts[0], min(least, 1), None)
    return with_subexpressions(expression, parts)


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
