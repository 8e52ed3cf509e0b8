"""Works out which keys an object can take, including keys that its formula does not name."""

import math
from collections.abc import Callable, Iterator, Mapping

from guidegen.constraints.json_schema.formula import (
    FALSE,
    TRUE,
    Formula,
    all_of,
    atoms,
    conjuncts,
    rewrite,
)
from guidegen.constraints.json_schema.logic.containers import HasKey, MemberCount, Properties
from guidegen.constraints.json_schema.logic.scalars import among
from guidegen.constraints.json_schema.logic.string_rule import StringRule


def named_keys(formula: Formula) -> dict[str, None]:
    """Return the keys that `formula` declares or requires, as an ordered set."""
    declared = (key for atom in atoms(formula, Properties) for key in atom.values)
    return dict.fromkeys([*declared, *(atom.key for atom in atoms(formula, HasKey))])


def possible_keys(formula: Formula, has_value: Callable[[Formula], object]) -> Formula:
    """Return a formula over strings that leaves out the keys for which no value would do.

    `has_value` says whether any value meets a formula.
    """
    is_last = _room(formula) == 1

    def keys_for(atom: Formula) -> Formula:
        if is_last and isinstance(atom, MemberCount) and atom.at_least:
            return atom.keys
        if not isinstance(atom, MemberCount) or atom.at_least or atom.count > 1:
            return TRUE
        return TRUE if has_value(atom.value.negated()) else atom.keys.negated()

    return rewrite(formula, keys_for)


def keys_to_try(
    needed: MemberCount, formula: Formula, rules: Mapping[Formula, StringRule]
) -> Iterator[str]:
    """Yield unused keys that count towards `needed`, for the solver to try.

    The named keys come first. Then comes one made-up key from inside and one from outside each set
    of keys that the formula counts, such as those that match a pattern.
    """
    named = named_keys(formula)
    yield from (key for key in named if key not in needed.taken and needed.keys.holds(key))
    possible = possible_keys(formula, lambda value: value is not FALSE)
    fresh = all_of([needed.keys, possible, among([*named, *needed.taken]).negated()])
    classes = [atom.keys for atom in atoms(formula, MemberCount) if atom.keys is not TRUE]
    tried = set()
    for keys in [TRUE, *classes, *(keys.negated() for keys in classes)]:
        # A made-up key should be readable, so the empty key is the last resort.
        for narrower in (among([""]).negated(), among([""])):
            key = rules[all_of([fresh, keys, narrower])].witness()
            if key is not None and key not in tried:
                tried.add(key)
                yield key
                break


def counts_conflict(formula: Formula) -> bool:
    """Return whether more members are needed than may come.

    Without this check, the solver would try every set of keys before it gave up.
    """
    counts = [atom for atom in conjuncts(formula) if isinstance(atom, MemberCount)]
    return any(atom.at_least and atom.count > _room(formula) for atom in counts)


def _room(formula: Formula) -> float:
    """Return how many more members may come."""
    caps = [a for a in conjuncts(formula) if isinstance(a, MemberCount) and not a.at_least]
    return min([a.count - 1 for a in caps if a.keys is TRUE and a.value is TRUE], default=math.inf)
