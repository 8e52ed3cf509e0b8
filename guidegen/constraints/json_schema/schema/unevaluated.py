"""`unevaluatedProperties` and `unevaluatedItems`, which depend on the subschemas that hold."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Any, TypeVar

from guidegen.constraints.json_schema.formula import FALSE, TRUE, Formula, all_of, any_of
from guidegen.constraints.json_schema.logic.containers import (
    Has,
    Properties,
    every_item,
    every_member,
)
from guidegen.constraints.json_schema.logic.scalars import among
from guidegen.constraints.json_schema.schema.versions import IN_PLACE
from guidegen.constraints.json_schema.strings.patterns import matches
from guidegen.errors import ConstraintError

if TYPE_CHECKING:
    from guidegen.constraints.json_schema.schema.keywords import Site

_MOST_CASES = 8
_Cover = TypeVar("_Cover")


def properties(site: "Site", _: Any) -> Formula:
    rest = site.below("unevaluatedProperties")
    named: dict[str, list[Formula]] = {}
    patterns: list[tuple[Formula, Formula]] = []
    for when, part in _applied(site, TRUE):
        for name in part.get("properties", ()):
            named.setdefault(name, []).append(when)
        patterns += [(when, matches(source)) for source in part.get("patternProperties", ())]
        if _covers_all(site, part, "additionalProperties", "unevaluatedProperties"):
            patterns.append((when, TRUE))
    listed = []
    for name, whens in named.items():
        by_pattern = [when for when, keys in patterns if keys.holds(name)]
        listed.append(any_of([Properties({name: rest}), *whens, *by_pattern]))

    def others(covered: list[Formula]) -> Formula:
        return every_member(any_of([among(named), *covered]).negated(), rest)

    return all_of([*listed, _by_cases(site, "unevaluatedProperties", patterns, others)])


def items(site: "Site", _: Any) -> Formula:
    rest = site.below("unevaluatedItems")
    covers: list[tuple[Formula, tuple[int, Formula | None]]] = []
    for when, part in _applied(site, TRUE):
        keyword, count = part.prefix()
        remainder = "additionalItems" if keyword == "items" else "items"
        covers += [(when, (count, None))] if count else []
        if _covers_all(site, part, remainder, "unevaluatedItems"):
            covers.append((when, (0, TRUE)))
        if part.get("contains") is not None and part.schema.place.resource.draft > 2019:
            covers.append((when, (0, part.below("contains"))))

    def others(covered: list[tuple[int, Formula | None]]) -> Formula:
        fitting = any_of([rest, *(value for _, value in covered if value)])
        return every_item(fitting, max([count for count, _ in covered], default=0))

    return _by_cases(site, "unevaluatedItems", covers, others)


def _covers_all(top: "Site", part: "Site", remainder: str, unevaluated: str) -> bool:
    return part.get(remainder) is not None or (
        part is not top and part.get(unevaluated) is not None
    )


def _applied(site: "Site", when: Formula) -> Iterator[tuple[Formula, "Site"]]:
    """Each subschema that can evaluate members of this value, and when it does."""
    yield when, site
    for way in site.schema.children:
        keyword = way[0]
        if keyword not in IN_PLACE or keyword == "not":
            continue
        if keyword in ("anyOf", "oneOf", "if"):
            test = site.here(*way)
        elif keyword in ("then", "else"):
            if site.get("if") is None:
                continue
            test = site.here("if") if keyword == "then" else site.here("if").negated()
        elif keyword in ("dependencies", "dependentSchemas"):
            test = Has(str(way[1])) if site.kind == "object" else FALSE
        else:
            test = TRUE
        yield from _applied(site.into(*way), all_of([when, test]))


def _by_cases(
    site: "Site",
    keyword: str,
    covers: list[tuple[Formula, _Cover]],
    others: Callable[[list[_Cover]], Formula],
) -> Formula:
    """For some set of covers that apply, the members outside them meet `others`."""
    always = [cover for when, cover in covers if when is TRUE]
    cases: dict[_Cover, list[Formula]] = {}
    for when, cover in covers:
        if cover not in always:
            cases.setdefault(cover, []).append(when)
    if len(cases) > _MOST_CASES:
        raise ConstraintError(
            f'"{keyword}" depends on over {_MOST_CASES} optional patterns or item lists. '
            "Move it into the alternatives."
        ).at(site.schema.pointer(keyword))
    return any_of(
        all_of([*(any_of(cases[cover]) for cover in chosen), others([*always, *chosen])])
        for count in range(len(cases) + 1)
        for chosen in combinations(cases, count)
    )
