"""The order of an object's keys. It steers the model and has no part in what is valid.

No key comes ahead of a required key that the same `properties` declares before it, and keys that
nothing declares wait for all the required ones that are. An optional key that the model passed
over may still come later: otherwise it would be lost without a word.
"""

from collections.abc import Set
from typing import NamedTuple

from guidegen.constraints.json_schema.formula import AnyOf, Formula, conjuncts
from guidegen.constraints.json_schema.logic.containers import HasKey, Properties


class NextKeys(NamedTuple):
    keys: dict[str, None]
    """The declared keys that may come next."""
    withheld: frozenset[str] | None
    """Any key outside these may come too. None while a declared key is owed."""


def next_keys(
    formula: Formula,
    seen: Set[str],
    needed: frozenset[str] = frozenset(),
    declared: frozenset[str] = frozenset(),
) -> NextKeys:
    """`needed` and `declared` come from the formulas around this one."""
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
