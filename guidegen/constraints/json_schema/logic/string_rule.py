"""The strings that meet a formula: some listed ones, and languages with a range of lengths."""

import heapq
from collections.abc import Callable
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
        if rest is None or (
            self.formula.holds(text + rest) and (not accept or accept(text + rest))
        ):
            return rest
        return self._search(state, text, accept)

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

    def _search(self, first: State, text: str, accept: Callable[[str], Any] | None) -> str | None:
        """Try further endings, shortest first. A back-reference may need `text`'s characters."""
        waiting, tried = [(0, 0, 0, "", first)], set()
        variety = min(self.exclusions + 2, 64)
        for count in range(_TRIES + 2 * self.exclusions + len(text) * bool(self.guards)):
            if not waiting:
                break
            *_, head, state = heapq.heappop(waiting)
            ending = head + (self.shortest(state, len(text + head)) or "")
            if ending not in tried:
                tried.add(ending)
                if self.formula.holds(text + ending) and (not accept or accept(text + ending)):
                    return ending
            repeated = sorted(set(text + head)) if self.guards else []
            for order, character in enumerate(dict.fromkeys([*state.variety(variety), *repeated])):
                after, longer = state.read(character), head + character
                rest = self.shortest(after, len(text + longer)) if after else None
                if after and rest is not None and self.could_match(text + longer):
                    heapq.heappush(waiting, (len(longer + rest), count, order, longer, after))
        return None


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
