"""The order in which an object's keys are written. It steers the model, and is not validated.

No key comes ahead of a required key that the same `properties` declares before it. Keys that
nothing declares wait until all the declared, required keys are written. An optional key that the
model passed over may still come later: otherwise its value would be lost silently.
"""

from collections.abc import Set
from typing import NamedTuple

from guidegen.constraints.json_schema.formula import AnyOf, Formula, conjuncts
from guidegen.constraints.json_schema.logic.containers import HasKey, Properties


class NextKeys(NamedTuple):
    """The keys that the order allows next."""

    keys: dict[str, None]
    """The declared keys that may come next."""
    withheld: frozenset[str] | None
    """Any key outside this set may come too. It is None while a declared key is still required."""


def next_keys(
    formula: Formula,
    seen: Set[str],
    needed: frozenset[str] = frozenset(),
    declared: frozenset[str] = frozenset(),
) -> NextKeys:
    """Return the keys that may come next in an object that has the keys `seen`.

    In a recursive call, `needed` and `declared` have the keys of the enclosing formulas.
    """
    parts = conjuncts(formula)
    needed = needed.union([part.key for part in parts if type(part) is HasKey])
    keys: dict[str, None] = {}
    for part in parts:
        if type(part) is Properties and part.declares:
            for key in part.values:
                if key not in seen and key not in declared:
                    keys[key] = None
                    if key in needed:
                        break
            declared = declared.union(part.values)
    withheld = declared if needed.isdisjoint(declared) else None
    for clause in parts:
        if type(clause) is AnyOf:
            branches = [next_keys(branch, seen, needed, declared) for branch in clause.parts]
            for branch in branches:
                keys |= branch.keys
            opened = [branch.withheld for branch in branches if branch.withheld is not None]
            if withheld is not None:
                withheld = withheld.union(frozenset.intersection(*opened)) if opened else None
    return NextKeys(keys, withheld)
