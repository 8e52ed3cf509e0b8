"""The strings that meet a formula: some listed ones, and languages with a range of lengths."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from guidegen.constraints.json_schema.formula import (
    FALSE,
    TRUE,
    Formula,
    atoms,
    conjuncts,
    rewrite,
    truth,
)
from guidegen.constraints.json_schema.logic.scalars import Among, Length
from guidegen.constraints.json_schema.strings.automaton import State, start_state
from guidegen.constraints.json_schema.strings.patterns import Matches, Pattern

UNBOUNDED = 1 << 62
LONGEST_MADE_UP = 100_000
_TRIES = 200
_MOST_VARIETY = 64


@dataclass(frozen=True, slots=True)
class Lane:
    """The strings of `least` to `most` characters that an automaton accepts, and `formula` too.

    `formula` has the last word, since it leaves out listed strings and has what an automaton
    cannot follow. `guards` are the patterns of that sort which must match.
    """

    start: State
    least: int
    most: int
    formula: Formula
    exclusions: int
    guards: tuple[Pattern, ...]

    def completion(
        self, state: State, text: str, accept: Callable[[str], Any] | None = None
    ) -> str | None:
        """A short ending for `text`, which has led to `state`, of those that `accept` takes."""
        rest = self.shortest(state, len(text))

        def fits(ending: str) -> bool:
            return self.formula.holds(text + ending) and (not accept or bool(accept(text + ending)))

        if rest is None or fits(rest):
            return rest
        others = itertools.islice(self._endings(state, text), _TRIES + 2 * self.exclusions)
        return next(filter(fits, others), None)

    def shortest(self, state: State, length: int) -> str | None:
        """The shortest ending by the automaton and the lengths alone."""
        missing = max(self.least - length, 0)
        if state.formula is TRUE:
            rest = "a" * missing if missing <= LONGEST_MADE_UP else None
        else:
            rest = state.shortest(missing)
        return rest if rest is not None and length + len(rest) <= self.most else None

    def could_match(self, text: str) -> bool:
        return all(guard.could_match(text) for guard in self.guards)

    def _endings(self, first: State, text: str) -> Iterator[str]:
        """Other endings that the automaton takes, the shorter ones sooner."""
        waiting, tried = [(0, 0, "", first)], set()
        variety = min(self.exclusions + 2, _MOST_VARIETY)
        turns = itertools.count(1, -1 if self.guards else 1)  # A guard prunes, so go deep.
        for _ in range(_TRIES + self.exclusions + len(text) * bool(self.guards)):
            if not waiting:
                return
            *_, head, state = heapq.heappop(waiting)
            # A back-reference needs characters that the text has already.
            repeated = sorted(set(text + head)) if self.guards else []
            for character in dict.fromkeys([*state.variety(variety), *repeated]):
                after, longer = state.read(character), head + character
                rest = self.shortest(after, len(text + longer)) if after else None
                if after and rest is not None and self.could_match(text + longer):
                    heapq.heappush(waiting, (len(longer + rest), next(turns), longer, after))
                    if longer + rest not in tried:
                        tried.add(longer + rest)
                        yield longer + rest


class StringRule:
    def __init__(self, formula: Formula) -> None:
        lists = list(atoms(formula, Among))
        listed = dict.fromkeys(value for atom in lists if atom.positive for value in atom.values)
        self.options: list[str] = [text for text in listed if formula.holds(text)]
        self.lanes = _lanes(formula, sum(len(atom.values) for atom in lists if not atom.positive))

    def witness(self) -> str | None:
        found = (lane.completion(lane.start, "") for lane in self.lanes)
        return min([*self.options, *(t for t in found if t is not None)], key=len, default=None)


def _lanes(formula: Formula, exclusions: int) -> list[Lane]:
    """Between two lengths that the formula names, it depends on the patterns alone."""
    unlisted = rewrite(formula, lambda a: truth(not a.positive) if isinstance(a, Among) else a)
    if unlisted is FALSE:
        return []
    cuts = sorted({0, *(atom.count for atom in atoms(unlisted, Length))})
    lanes = []
    for least, stop in zip(cuts, [*cuts[1:], UNBOUNDED], strict=True):
        patterns = _at_length(unlisted, least)
        if patterns is not FALSE:
            needed = [
                a.pattern for a in conjuncts(patterns) if isinstance(a, Matches) and a.positive
            ]
            guards = tuple(pattern for pattern in needed if not pattern.tree.is_exact)
            lanes.append(Lane(start_state(patterns), least, stop - 1, formula, exclusions, guards))
    return lanes


def _at_length(formula: Formula, length: int) -> Formula:
    return rewrite(
        formula, lambda a: truth((length >= a.count) == a.positive) if isinstance(a, Length) else a
    )
