"""Lowers `unevaluatedProperties` and `unevaluatedItems`.

These keywords apply to the members that no other subschema of the same value has evaluated. That
can depend on the value: an alternative of `anyOf` evaluates its properties only if it holds. So
each set of members that a subschema evaluates, called a cover, is paired with the formula for when
it does, and the result has a case for each combination of covers.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Any, TypeVar

from guidegen.constraints.json_schema.formula import FALSE, TRUE, Formula, all_of, any_of
from guidegen.constraints.json_schema.logic.containers import (
    HasKey,
    Properties,
    every_item,
    every_member,
)
from guidegen.constraints.json_schema.logic.scalars import among
from guidegen.constraints.json_schema.schema.versions import IN_PLACE
from guidegen.constraints.json_schema.strings.patterns import matches
from guidegen.errors import ConstraintError

if TYPE_CHECKING:
    from guidegen.constraints.json_schema.schema.keywords import KeywordContext

_MOST_CASES = 8
_Cover = TypeVar("_Cover")


def properties(context: "KeywordContext", _: Any) -> Formula:
    """Lower `unevaluatedProperties`. Each named key gets a clause, and patterns are the covers."""
    rest = context.for_member("unevaluatedProperties")
    named: dict[str, list[Formula]] = {}
    patterns: list[tuple[Formula, Formula]] = []
    for when, part in _applied(context, TRUE):
        for name in part.get("properties", ()):
            named.setdefault(name, []).append(when)
        patterns += [(when, matches(source)) for source in part.get("patternProperties", ())]
        if _covers_all(context, part, "additionalProperties", "unevaluatedProperties"):
            patterns.append((when, TRUE))
    listed = []
    for name, whens in named.items():
        by_pattern = [when for when, keys in patterns if keys.holds(name)]
        listed.append(any_of([Properties({name: rest}), *whens, *by_pattern]))

    def others(covered: list[Formula]) -> Formula:
        return every_member(any_of([among(named), *covered]).negated(), rest)

    return all_of([*listed, _by_cases(context, "unevaluatedProperties", patterns, others)])


def items(context: "KeywordContext", _: Any) -> Formula:
    """Lower `unevaluatedItems`. A cover is a number of first items, or a test of an item."""
    rest = context.for_member("unevaluatedItems")
    covers: list[tuple[Formula, tuple[int, Formula | None]]] = []
    for when, part in _applied(context, TRUE):
        keyword, count = part.prefix()
        remainder = "additionalItems" if keyword == "items" else "items"
        covers += [(when, (count, None))] if count else []
        if _covers_all(context, part, remainder, "unevaluatedItems"):
            covers.append((when, (0, TRUE)))
        if part.get("contains") is not None and part.schema.node.resource.draft > 2019:
            covers.append((when, (0, part.for_member("contains"))))

    def others(covered: list[tuple[int, Formula | None]]) -> Formula:
        fitting = any_of([rest, *(value for _, value in covered if value)])
        return every_item(fitting, max([count for count, _ in covered], default=0))

    return _by_cases(context, "unevaluatedItems", covers, others)


def _covers_all(
    top: "KeywordContext", part: "KeywordContext", remainder: str, unevaluated: str
) -> bool:
    """Return whether `part` evaluates all remaining members, apart from `top`'s own keyword."""
    return part.get(remainder) is not None or (
        part is not top and part.get(unevaluated) is not None
    )


def _applied(
    context: "KeywordContext", when: Formula
) -> Iterator[tuple[Formula, "KeywordContext"]]:
    """Yield each subschema that can evaluate members of this value, after the test for when."""
    yield when, context
    for steps in context.schema.children:
        keyword = steps[0]
        if keyword not in IN_PLACE or keyword == "not":
            continue
        if keyword in ("anyOf", "oneOf", "if"):
            test = context.for_same_value(*steps)
        elif keyword in ("then", "else"):
            if context.get("if") is None:
                continue
            test = (
                context.for_same_value("if")
                if keyword == "then"
                else context.for_same_value("if").negated()
            )
        elif keyword in ("dependencies", "dependentSchemas"):
            test = HasKey(str(steps[1])) if context.kind == "object" else FALSE
        else:
            test = TRUE
        yield from _applied(context.into(*steps), all_of([when, test]))


def _by_cases(
    context: "KeywordContext",
    keyword: str,
    covers: list[tuple[Formula, _Cover]],
    others: Callable[[list[_Cover]], Formula],
) -> Formula:
    """Return the formula: some set of covers applies, and `others` of that set holds.

    `others` gives what is asked of the members outside those covers.
    """
    always = [cover for when, cover in covers if when is TRUE]
    cases: dict[_Cover, list[Formula]] = {}
    for when, cover in covers:
        if cover not in always:
            cases.setdefault(cover, []).append(when)
    if len(cases) > _MOST_CASES:
        raise ConstraintError(
            f'"{keyword}" depends on over {_MOST_CASES} optional patterns or item lists. '
            "Move it into the alternatives."
        ).at(context.schema.pointer(keyword))
    return any_of(
        all_of([*(any_of(cases[cover]) for cover in chosen), others([*always, *chosen])])
        for count in range(len(cases) + 1)
        for chosen in combinations(cases, count)
    )
