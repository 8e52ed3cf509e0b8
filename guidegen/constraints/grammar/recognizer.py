"""Our own reading of a regex or grammar: it checks finished text and finds the shortest closing.

This is an Earley parser whose item sets are interned, so that a step taken once is a dictionary
look-up ever after. On a regex that makes it a lazy DFA. It never backtracks.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from guidegen.constraints.code_points import (
    contains,
    intersection,
    with_utf8_prefix,
)
from guidegen.constraints.grammar.closing import ShortestTexts, cost, plainest
from guidegen.constraints.grammar.expressions import (
    GAP,
    START,
    Characters,
    Either,
    Expression,
    Reference,
    Repeat,
    Rules,
    Series,
)
from guidegen.errors import ConstraintError

GAP_MARK = b"\xff"  # No UTF-8 text has this byte.

_MAX_REMEMBERED = 20_000  # items and steps, a few megabytes
_MAX_ITEMS = 200_000


@dataclass(slots=True, eq=False)
class Place:
    """What is left of `rule`: `expression` without `done` parts or rounds, and then `after`."""

    rule: str
    expression: Expression | None = None
    done: int = 0
    after: "Place | None" = None
    shape: "Place | None" = None
    """The same place with no spare rounds of a repeat used up. None if this is that place."""
    spent: tuple[int, ...] = ()
    """The spare rounds used, for each repeat. Within one shape, fewer can do all that more can."""
    text: bytes | None = None
    moves: "_Moves | None" = None


@dataclass(slots=True)
class _Moves:
    """What can come first from a place, each with the place that it leads to."""

    reads: list[tuple[Characters, Place]] = field(default_factory=list)
    calls: list[tuple[str, Place]] = field(default_factory=list)
    ends: bool = False


@dataclass(slots=True, eq=False)
class _Origin:
    """For each rule that starts at one point: the items that wait for it, and what closes them."""

    waiting: dict[str, list["_Item"]] = field(default_factory=dict)
    closings: dict[str, bytes] = field(default_factory=dict)


_Item = tuple[Place, _Origin]


@dataclass(slots=True, eq=False)
class State:
    """All that matters of the text read so far."""

    kernel: frozenset[_Item]
    reads: list[tuple[Characters, _Item]]
    can_end: bool
    following: dict[int, "State"] = field(default_factory=dict)
    closing: bytes | None = None


class Recognizer:
    """Every part of `rules` must have a finite text. Threads may race: that only repeats work.

    If the rules have a GAP, each rule that reads characters is a terminal, which goes on for as
    long as it can. A closing then has GAP_MARK wherever two terminals meet.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._is_greedy = GAP in rules
        self._shortest = ShortestTexts(rules)
        self._marked = ShortestTexts(rules, {GAP: GAP_MARK}) if GAP in rules else self._shortest
        self._top = _Origin(closings={START: b""})
        self._room = _MAX_REMEMBERED
        self._forget()

    def step(self, state: State, code: int) -> State:
        """The state after one more character. Its kernel is empty if the text has gone wrong."""
        following = state.following.get(code)
        if following is None:
            if self._remembered > self._room:
                self._forget()
            self._remembered += 1
            kernel = _undominated(
                (self._is_greedy and self._go_on(state, code))
                or [item for wanted, item in state.reads if contains(wanted.ranges, code)]
            )
            following = self._states.get(kernel) or self._expand(kernel)
            state.following[code] = following
        return following

    def ended(self, state: State) -> set[str]:
        """The rules that read the last character themselves, and can end with it."""
        return {place.rule for place, _ in state.kernel if self._moves(place).ends}

    def accepts(self, text: str) -> bool:
        state = self.start
        for letter in text:
            state = self.step(state, ord(letter))
        return state.can_end

    def closing(self, state: State, unfinished: bytes = b"") -> bytes | None:
        """The cheapest way to the end, after the first bytes of a character if any are given."""
        if not unfinished:
            if state.closing is None:
                state.closing = min(map(self._close, state.kernel), key=cost, default=None)
            return state.closing
        candidates = with_utf8_prefix(unfinished)
        ways = [
            letter[len(unfinished) :] + self._close(item)
            for wanted, item in state.reads
            if (letter := plainest(intersection(candidates, wanted.ranges)))
        ]
        return min(ways, key=cost, default=None)

    def _go_on(self, state: State, code: int) -> list[_Item]:
        return [
            (after, origin)
            for place, origin in state.kernel
            for wanted, after in self._moves(place).reads
            if contains(wanted.ranges, code)
        ]

    def _forget(self) -> None:
        self._remembered = 0
        self._places: dict[tuple[object, ...], Place] = {}
        self._origins: dict[frozenset[object], _Origin] = {}
        self._states: dict[frozenset[_Item], State] = {}
        self.start = self._expand(frozenset([(self._entry(START), self._top)]))
        self._room = _MAX_REMEMBERED + 10 * self._remembered  # A wide start is costly to redo.

    def _expand(self, kernel: frozenset[_Item]) -> State:
        """Predict and complete from the items that have just read a character."""
        here, can_end = _Origin(), False
        reads: list[tuple[Characters, _Item]] = []
        seen, agenda = set(kernel), list(kernel)
        while agenda:
            place, origin = agenda.pop()
            moves = self._moves(place)
            reads += [(wanted, (after, origin)) for wanted, after in moves.reads]
            found: list[_Item] = []
            for name, after in moves.calls:
                here.waiting.setdefault(name, []).append((after, origin))
                found.append((self._entry(name), here))
            # A rule that ends where it starts is empty, and `_follow` steps over those.
            if moves.ends and origin is not here:
                can_end |= place.rule == START
                found += origin.waiting.get(place.rule, ())
            agenda += (fresh := set(found) - seen)
            seen |= fresh
            _check_size(len(seen) + len(reads))
        known = self._intern(here)
        if known is not here:
            reads = [(c, (place, known if at is here else at)) for c, (place, at) in reads]
        self._remembered += len(kernel) + len(reads)
        state = self._states[kernel] = State(kernel, reads, can_end)
        return state

    def _intern(self, here: _Origin) -> _Origin:
        calls = [(name, item) for name, items in here.waiting.items() for item in items]
        key = frozenset((name, place, None if at is here else at) for name, (place, at) in calls)
        if known := self._origins.get(key):
            return known
        self._remembered += len(calls)
        changed = True
        while changed:  # Rules that start here wait for each other, in a ring if left-recursive.
            changed = False
            for name, (place, origin) in calls:
                if place.rule in origin.closings:
                    text, before = self._close((place, origin)), here.closings.get(name)
                    if before is None or cost(text) < cost(before):
                        here.closings[name], changed = text, True
        self._origins[key] = here
        return here

    def _close(self, item: _Item) -> bytes:
        place, origin = item
        return self._text(place) + origin.closings[place.rule]

    def _text(self, place: Place) -> bytes:
        if place.text is None:
            match place.expression:
                case None:
                    own = b""
                case Series(parts):
                    own = self._join(parts[place.done :])
                case Repeat(body) as repeat:
                    own = self._join([body]) * (self._least(repeat) - place.done)
                case expression:
                    own = self._join([expression])
            place.text = own + (self._text(place.after) if place.after else b"")
            self._remembered += len(place.text) // 100
        return place.text

    def _join(self, parts: Iterable[Expression]) -> bytes:
        return b"".join([self._marked.of(part) or b"" for part in parts])

    def _entry(self, rule: str) -> Place:
        end = self._places.get((rule,)) or self._places.setdefault((rule,), Place(rule))
        return self._place(self._rules[rule], 0, end)

    def _place(self, expression: Expression, done: int, after: Place) -> Place:
        key = expression, done, after
        if known := self._places.get(key):
            return known
        place = Place(after.rule, *key, spent=after.spent)
        needed = done
        if isinstance(expression, Repeat):
            needed = min(done, self._least(expression))
            place.spent += (done - needed,)
        if any(place.spent):
            place.shape = self._place(expression, needed, after.shape or after)
        self._remembered += 1
        self._places[key] = place
        return place

    def _least(self, repeat: Repeat) -> int:
        return 0 if self._shortest.of(repeat.body) == b"" else repeat.least

    def _moves(self, start: Place) -> _Moves:
        if start.moves is None:
            moves, agenda, seen = _Moves(), [start], _Frontier()
            while agenda:
                if seen.admit(place := agenda.pop()):
                    agenda += self._follow(place, moves)
            start.moves = moves
        return start.moves

    def _follow(self, place: Place, moves: _Moves) -> list[Place]:
        """Note what `place` itself reads or calls, and give the places that it reaches for free."""
        expression, done, after = place.expression, place.done, place.after
        if expression is None or after is None:
            moves.ends = True
            return []
        match expression:
            case Characters():
                moves.reads.append((expression, after))
                return []
            case Reference(name):
                moves.calls.append((name, after))
                return [after] if self._shortest.of(expression) == b"" else []
            case Either(parts):
                return [self._place(part, 0, after) for part in parts]
            case Series(parts):
                rest = self._place(expression, done + 1, after) if done + 1 < len(parts) else after
                return [self._place(parts[done], 0, rest) if parts else after]
            case Repeat(body, _, most):
                least = self._least(expression)
                # Rounds past the least are counted only if there is a most.
                count = min(done + 1, least) if most is None else done + 1
                rest = after if count == most else self._place(expression, count, after)
                return [self._place(body, 0, rest), *([after] if done >= least else [])]


class _Frontier:
    """Turns away a place if one admitted before can do all that it can.

    Without this, `([a-z]{1,20} ?){1,200}` would be at thousands of places at once.
    """

    def __init__(self) -> None:
        self._admitted: dict[tuple[Place, _Origin | None], list[tuple[int, ...]]] = {}

    def admit(self, place: Place, origin: _Origin | None = None) -> bool:
        rivals = self._admitted.setdefault((place.shape or place, origin), [])
        if any(all(map(operator.le, rival, place.spent)) for rival in rivals):
            return False
        rivals.append(place.spent)
        return True


def _undominated(items: list[_Item]) -> frozenset[_Item]:
    frontier = _Frontier()
    items.sort(key=lambda item: item[0].spent)
    return frozenset([item for item in items if frontier.admit(*item)])


def _check_size(items: int) -> None:
    if items > _MAX_ITEMS:
        raise ConstraintError(
            "The constraint can read one text in too many ways. Make its repeats and "
            "alternatives overlap less."
        )
