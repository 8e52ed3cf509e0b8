"""Writes rules out for llguidance, cut into lexemes so that its lexer cannot change their meaning.

llguidance takes each lexeme as far as it can go and never backs up, so `/[0-9]+/ "1"` would reject
11. One lexeme for each character is always right, but makes masks some twenty times as slow. So
lexemes start as large as they can be, and only those that may overrun another's end are split.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import or_

from guidegen.constraints.closing import ShortestTexts
from guidegen.constraints.expressions import (
    EMPTY,
    GAP,
    START,
    Characters,
    Either,
    Expression,
    Reference,
    Repeat,
    Rules,
    Series,
    leaves_first,
    parts_of,
    references,
    series,
    to_regex,
    with_parts,
)
from guidegen.constraints.recognizer import Recognizer, State

_MAX_WORK = 300_000  # Items looked at in the search for overruns: about a second.
_MAX_EXACT_COUNT = 8


def to_lark(rules: Rules) -> str:
    """A grammar with a GAP is meant to be lexed greedily, so its terminals stay as they are."""
    cut = _Cut(rules)
    while GAP not in rules and (overrunning := cut.overrunning()):
        for name in overrunning:
            cut.split(name)
    return cut.spell()


class _Cut:
    """Rules whose leaves are all references, some of them to `lexemes`, named by their regex."""

    def __init__(self, rules: Rules) -> None:
        self._lexemes: Rules = {}
        self._rules: Rules = {}
        self._work = 0
        for name, body in rules.items():
            self._rules[name] = self._gather(body)

    def split(self, name: str) -> None:
        lexeme = self._lexemes.pop(name)
        parts = _words(lexeme) if isinstance(lexeme, Series) else parts_of(lexeme)
        self._rules[name] = with_parts(lexeme, [self._lexeme(part) for part in parts])

    def spell(self) -> str:
        names = {name: f"r{index}" for index, name in enumerate(self._rules)} | {START: "start"}

        def spell(expression: Expression) -> str:
            match expression:
                case Reference(name):
                    return names.get(name, name)
                case Repeat(body, least, most):
                    return f"{group(body)}{{{least},{'' if most is None else most}}}"
            joiner = " | " if isinstance(expression, Either) else " "
            return joiner.join(map(group, parts_of(expression))) or '""'

        def group(expression: Expression) -> str:
            """Each group is a rule of its own, because llguidance allows little nesting."""
            if isinstance(expression, Reference):
                return spell(expression)
            name = f"g{len(groups)}"
            groups[name] = ""
            groups[name] = spell(expression)
            return name

        groups: dict[str, str] = {}
        used = leaves_first(self._rules | self._lexemes)
        bodies = {names[name]: spell(body) for name, body in used.items() if name in names}
        return "\n".join(f"{name}: {body}" for name, body in (bodies | groups).items())

    def overrunning(self) -> list[str]:
        """The lexemes that can read on, with a byte that may follow, where a rival ends."""
        long = [name for name, body in self._lexemes.items() if not isinstance(body, Characters)]
        if self._work > _MAX_WORK or not long:
            return long
        neighbours = _Neighbours(leaves_first(self._rules | self._lexemes), list(self._lexemes))
        if not any(neighbours.after.values()):
            return []
        lexer = Recognizer(
            {name: _widen(body) for name, body in self._lexemes.items()}
            | {START: Either(tuple(map(Reference, self._lexemes)))}
        )
        opening = dict.fromkeys(self._lexemes, 0)
        for wanted, (place, _) in lexer.start.reads:
            opening[place.rule] |= _first_bytes(wanted)
        hazards = {name: neighbours.hazard(name, opening) for name in self._lexemes}
        found: set[str] = set()
        for state in self._explore(lexer):
            for rivals, following in map(hazards.__getitem__, lexer.ended(state)):
                found.update(
                    place.rule
                    for wanted, (place, _) in state.reads
                    if neighbours.bit[place.rule] & rivals and _first_bytes(wanted) & following
                )
        return [name for name in long if name in found or self._work > _MAX_WORK]

    def _explore(self, lexer: Recognizer) -> Iterator[State]:
        agenda, seen = [lexer.start], {lexer.start}
        while agenda and self._work <= _MAX_WORK:
            state = agenda.pop()
            spans = [span for wanted, _ in state.reads for span in wanted.spans]
            codes = {code for low, high in spans for code in (low, high + 1)}
            self._work += len(codes) * (1 + len(state.reads) // 10)
            fresh = {lexer.step(state, code) for code in codes} - seen
            seen |= fresh
            agenda += fresh
            yield from fresh

    def _gather(self, expression: Expression) -> Expression:
        """Make one lexeme of each run of parts that use no rule."""
        if isinstance(expression, Reference):
            return expression
        if not references(expression):
            return self._lexeme(expression)
        parts: list[Expression] = []
        for uses_rules, run in groupby(parts_of(expression), lambda part: bool(references(part))):
            if uses_rules:
                parts += map(self._gather, run)
            else:
                parts.append(self._lexeme(with_parts(expression, run)))
        return with_parts(expression, parts)

    def _lexeme(self, expression: Expression) -> Expression:
        if expression is EMPTY:
            return EMPTY
        name = f"/{to_regex(expression)}/"
        if name not in self._rules:
            self._lexemes.setdefault(name, expression)
        return Reference(name)


class _Neighbours:
    """Which lexemes can come after which. A set of lexemes is the sum of their `bit`s."""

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
        self._choices = {self._first[START], *(self.after[name] for name in lexemes)}

    def hazard(self, name: str, opening: dict[str, int]) -> tuple[int, int]:
        """The lexemes that may start where this one does, and the bytes that may follow it."""
        rivals = reduce(or_, [group for group in self._choices if group & self.bit[name]], 0)
        following = [opening[other] for other, bit in self.bit.items() if bit & self.after[name]]
        return rivals, reduce(or_, following, 0)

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


def _words(lexeme: Series) -> Sequence[Expression]:
    """Its parts, with letters kept in words if it has more: any name would overrun one letter."""

    def is_letter(part: Expression) -> bool:
        return isinstance(part, Characters) and all(chr(low).isalpha() for low, _ in part.spans)

    words: list[Expression] = []
    for are_letters, run in groupby(lexeme.parts, is_letter):
        letters = list(run)
        words += [series(letters)] if are_letters else letters
    return words if len(words) > 1 else lexeme.parts


def _widen(expression: Expression) -> Expression:
    """Drop large repeat counts. That leaves far fewer states, and can only add overruns."""
    parts = [_widen(part) for part in parts_of(expression)]
    match expression:
        case Repeat(_, least, most) if (most or least) > _MAX_EXACT_COUNT:
            return Repeat(parts[0], min(least, 1), None)
    return with_parts(expression, parts)


def _first_bytes(wanted: Characters) -> int:
    """A bit for each byte that one of these characters starts with: the lexer commits by bytes."""
    ends = [(chr(low).encode()[0], chr(high).encode()[0]) for low, high in wanted.spans]
    return reduce(or_, [(2 << last) - (1 << first) for first, last in ends], 0)
