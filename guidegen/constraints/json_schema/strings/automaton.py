"""A deterministic automaton for a formula of patterns, built as far as texts lead into it."""

import heapq
import string
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise

from guidegen.constraints.code_points import LAST_CHARACTER, Ranges, contains, union
from guidegen.constraints.json_schema.formula import (
    FALSE,
    AllOf,
    AnyOf,
    Formula,
    atoms,
    rewrite,
)
from guidegen.constraints.json_schema.strings import nfa
from guidegen.constraints.json_schema.strings.patterns import Matches, Running

# Text that guidegen has to make up takes the first of these characters that will do.
_PREFERRED = string.ascii_lowercase + string.digits + string.ascii_uppercase + "-._:/@ "
_PREFERRED += "".join(c for c in string.punctuation if c not in _PREFERRED + '"\\') + '"\\'
_RANK = {ord(character): rank for rank, character in enumerate(_PREFERRED)}
_SURROGATES = 0xD800
_MOST_STATES = 5_000
_MOST_SEARCHED = 3_000
_LONGEST_SEARCHED = 10_000
_SEARCH_SECONDS = 0.5


class Alphabet:
    """Characters in classes that no pattern tells apart, in order of preference."""

    def __init__(self, sets: frozenset[Ranges]) -> None:
        edges = {edge for ranges in sets for low, high in ranges for edge in (low, high + 1)}
        *self.cuts, end = sorted({0, _SURROGATES, 0xE000, LAST_CHARACTER + 1, *edges})
        marks = [0] * len(self.cuts)
        for bit, ranges in enumerate(sets):
            for low, high in ranges:
                for run in range(bisect_left(self.cuts, low), bisect_right(self.cuts, high)):
                    marks[run] |= 1 << bit
        runs: dict[int, list[tuple[int, int]]] = {}
        for mark, (low, stop) in zip(marks, pairwise([*self.cuts, end]), strict=True):
            if not _SURROGATES <= low < 0xE000:
                runs.setdefault(mark, []).append((low, stop - 1))
        best = {
            mark: next(characters_by_preference(union(ranges))) for mark, ranges in runs.items()
        }
        order = sorted(runs, key=lambda mark: _RANK.get(best[mark], len(_RANK) + best[mark]))
        self.classes = [union(runs[mark]) for mark in order]
        self.samples = "".join(chr(best[mark]) for mark in order)
        numbers = {mark: number for number, mark in enumerate(order)}
        self.class_of_run = [numbers.get(mark, 0) for mark in marks]

    def class_of(self, character: int) -> int:
        return self.class_of_run[bisect_right(self.cuts, character) - 1]


def characters_by_preference(ranges: Ranges) -> Iterator[int]:
    """The characters in `ranges`, the most ordinary first."""
    yield from (code for code in _RANK if contains(ranges, code))
    for least, most in ((0xC0, LAST_CHARACTER), (0, 0xBF)):
        runs = (range(max(low, least), min(high, most) + 1) for low, high in ranges)
        yield from (code for code in chain.from_iterable(runs) if code not in _RANK)


class DfaState:
    """What the patterns still ask after some text."""

    def __init__(
        self, formula: Formula, alphabet: Alphabet, states: dict[Formula, "DfaState"]
    ) -> None:
        self.formula = formula
        self.alphabet = alphabet
        self.accepts = formula.holds("")
        self.distance = _distance(formula)
        self._states = states
        self._moves: dict[int, DfaState | None] = {}
        self._shortest: dict[int, str | None] = {0: ""} if self.accepts else {}

    def move(self, number: int) -> "DfaState | None":
        """The state after a character of one class, or None if it breaks a pattern."""
        try:
            return self._moves[number]
        except KeyError:
            character = ord(self.alphabet.samples[number])
            formula = rewrite(self.formula, lambda atom: atom.after(character))
            after = self._moves[number] = None if formula is FALSE else self._state(formula)
            return after

    def read(self, text: str) -> "DfaState | None":
        state: DfaState | None = self
        for character in text:
            if state is None:
                break
            state = state.move(self.alphabet.class_of(ord(character)))
        return state

    def moves(self) -> "list[tuple[int, DfaState]]":
        """Each class that may come next, with the state that it leads to."""
        return [(n, after) for n in range(len(self.alphabet.classes)) if (after := self.move(n))]

    @cached_property
    def next_characters(self) -> Ranges:
        return union(run for number, _ in self.moves() for run in self.alphabet.classes[number])

    def shortest(self, least: int = 0) -> str | None:
        """The shortest accepted text of `least` characters or more: of those, the preferred one."""
        if least not in self._shortest:
            self._shortest[least] = self._search(least)
        path = self._shortest[least]
        return path and path.translate(self.alphabet.samples)

    def variety(self, count: int) -> Iterator[str]:
        """Up to `count` characters of each class that may come next."""
        for number, _ in self.moves():
            yield from map(
                chr, islice(characters_by_preference(self.alphabet.classes[number]), count)
            )

    def _search(self, least: int) -> str | None:
        """A*. A path has a character for each class taken, so that paths sort by preference."""
        waiting: list[tuple[int, str, DfaState | None]] = [(0, "", self)]
        seen: set[tuple[DfaState, int]] = set()
        most = _MOST_SEARCHED + min(max(least, self.distance), _LONGEST_SEARCHED)
        deadline = time.thread_time() + _SEARCH_SECONDS
        while waiting and len(seen) < most and (len(seen) % 16 or time.thread_time() < deadline):
            _, path, state = heapq.heappop(waiting)
            if state is None:
                return path
            missing = max(least - len(path), 0)
            if (state, missing) in seen:
                continue
            seen.add((state, missing))
            if missing in state._shortest:
                if (rest := state._shortest[missing]) is not None:
                    heapq.heappush(waiting, (len(path + rest), path + rest, None))
                continue
            for number, after in state.moves():
                estimate = len(path) + 1 + max(after.distance, missing - 1)
                heapq.heappush(waiting, (estimate, path + chr(number), after))
        if not waiting:
            for state, missing in seen:
                state._shortest[missing] = None
        return None

    def _state(self, formula: Formula) -> "DfaState":
        if len(self._states) > _MOST_STATES:
            for state in list(self._states.values()):
                state._moves = {}
            self._states.clear()
        known = self._states.get(formula)
        return known or self._states.setdefault(
            formula, DfaState(formula, self.alphabet, self._states)
        )


def _distance(formula: Formula) -> int:
    if isinstance(formula, AllOf):
        return max(map(_distance, formula.parts), default=0)
    if isinstance(formula, AnyOf):
        return min(map(_distance, formula.parts), default=0)
    assert isinstance(formula, Running)
    return nfa.distance(formula.paths) if formula.positive else 0


@lru_cache(maxsize=128)
def start_state(patterns: Formula) -> DfaState:
    """The automaton for a formula whose atoms are all `Matches`."""
    sets = (ranges for atom in atoms(patterns, Matches) for ranges in atom.pattern.character_sets)
    formula = rewrite(patterns, Matches.running)
    states: dict[Formula, DfaState] = {}
    return states.setdefault(formula, DfaState(formula, Alphabet(frozenset(sets)), states))
