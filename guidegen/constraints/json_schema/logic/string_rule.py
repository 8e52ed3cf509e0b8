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
from guidegen.constraints.json_schema.logic.scalars import Among, MinLength
from guidegen.constraints.json_schema.strings.automaton import DfaState, start_state
from guidegen.constraints.json_schema.strings.patterns import Matches, Pattern

UNBOUNDED = 1 << 62
MAX_FILLER_LENGTH = 100_000
_TRIES = 200
_MOST_VARIETY = 64


@dataclass(frozen=True, slots=True)
class StringBranch:
    """The strings of `min_length` to `max_length` characters that an automaton accepts, and `formula` too.

    `formula` has the last word, since it leaves out listed strings and has what an automaton
    cannot follow. `inexact_patterns` are the patterns of that sort which must match.
    """

    start: DfaState
    min_length: int
    max_length: int
    formula: Formula
    excluded_count: int
    inexact_patterns: tuple[Pattern, ...]

    def completion(
        self, state: DfaState, text: str, accept: Callable[[str], Any] | None = None
    ) -> str | None:
        """A short ending for `text`, which has led to `state`, of those that `accept` takes."""
        rest = self.shortest(state, len(text))

        def fits(ending: str) -> bool:
            return self.formula.holds(text + ending) and (not accept or bool(accept(text + ending)))

        if rest is None or fits(rest):
            return rest
        others = itertools.islice(self._endings(state, text), _TRIES + 2 * self.excluded_count)
        return next(filter(fits, others), None)

    def shortest(self, state: DfaState, length: int) -> str | None:
        """The shortest ending by the automaton and the lengths alone."""
        missing = max(self.min_length - length, 0)
        if state.formula is TRUE:
            rest = "a" * missing if missing <= MAX_FILLER_LENGTH else None
        else:
            rest = state.shortest(missing)
        return rest if rest is not None and length + len(rest) <= self.max_length else None

    def could_match(self, text: str) -> bool:
        return all(pattern.could_match(text) for pattern in self.inexact_patterns)

    def _endings(self, first: DfaState, text: str) -> Iterator[str]:
        """Other endings that the automaton takes, the shorter ones sooner."""
        waiting, tried = [(0, 0, "", first)], set()
        variety = min(self.excluded_count + 2, _MOST_VARIETY)
        tie_breakers = itertools.count(
            1, -1 if self.inexact_patterns else 1
        )  # A guard prunes, so go deep.
        for _ in range(_TRIES + self.excluded_count + len(text) * bool(self.inexact_patterns)):
            if not waiting:
                return
            *_, head, state = heapq.heappop(waiting)
            # A back-reference needs characters that the text has already.
            repeated = sorted(set(text + head)) if self.inexact_patterns else []
            for character in dict.fromkeys([*state.variety(variety), *repeated]):
                after, longer = state.read(character), head + character
                rest = self.shortest(after, len(text + longer)) if after else None
                if after and rest is not None and self.could_match(text + longer):
                    heapq.heappush(waiting, (len(longer + rest), next(tie_breakers), longer, after))
                    if longer + rest not in tried:
                        tried.add(longer + rest)
                        yield longer + rest


class StringRule:
    def __init__(self, formula: Formula) -> None:
        lists = list(atoms(formula, Among))
        listed = dict.fromkeys(value for atom in lists if atom.positive for value in atom.values)
        self.literals: list[str] = [text for text in listed if formula.holds(text)]
        self.branches = _branches(
            formula, sum(len(atom.values) for atom in lists if not atom.positive)
        )

    def witness(self) -> str | None:
        found = (branch.completion(branch.start, "") for branch in self.branches)
        return min([*self.literals, *(t for t in found if t is not None)], key=len, default=None)


def _branches(formula: Formula, excluded_count: int) -> list[StringBranch]:
    """Between two lengths that the formula names, it depends on the patterns alone."""
    unlisted = rewrite(formula, lambda a: truth(not a.positive) if isinstance(a, Among) else a)
    if unlisted is FALSE:
        return []
    cuts = sorted({0, *(atom.count for atom in atoms(unlisted, MinLength))})
    branches = []
    for min_length, stop in zip(cuts, [*cuts[1:], UNBOUNDED], strict=True):
        patterns = _at_length(unlisted, min_length)
        if patterns is not FALSE:
            needed = [
                a.pattern for a in conjuncts(patterns) if isinstance(a, Matches) and a.positive
            ]
            inexact_patterns = tuple(pattern for pattern in needed if not pattern.tree.is_exact)
            branches.append(
                StringBranch(
                    start_state(patterns),
                    min_length,
                    stop - 1,
                    formula,
                    excluded_count,
                    inexact_patterns,
                )
            )
    return branches


def _at_length(formula: Formula, length: int) -> Formula:
    return rewrite(
        formula,
        lambda a: truth((length >= a.count) == a.positive) if isinstance(a, MinLength) else a,
    )
