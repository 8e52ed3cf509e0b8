"""Closing a schema's objects, so that a model cannot invent keys.

Several subschemas can describe one object between them, as under `allOf`. They form a group, which
is closed at its head, to the keys that any of them names. Closing only ever narrows a schema: a
subschema that a value may be required to fail, as under `not`, is left as it is.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from guidegen.constraints.json_schema.formula import all_of, any_of, one_of
from guidegen.constraints.json_schema.logic.solver import Solver
from guidegen.constraints.json_schema.schema.document import Document, plain_copy
from guidegen.constraints.json_schema.schema.graph import Subschema
from guidegen.constraints.json_schema.schema.keywords import Lowering
from guidegen.constraints.json_schema.schema.versions import IN_PLACE, declared_draft
from guidegen.records.json_text import JsonPath

_TESTS = ("not", "if", "contains", "propertyNames")
_OPENERS = ("additionalProperties", "unevaluatedProperties")
_MOST_GROUPS = 20_000
_SECONDS_EACH = 0.05

Group = list[Subschema]


def close_objects(schema: dict[str, Any] | bool) -> dict[str, Any] | bool:
    """A copy whose objects that list properties take no others, unless it says otherwise."""
    copy: dict[str, Any] | bool = plain_copy(schema)
    everything = Document(copy).subschemas
    tested = set(_reachable(_tests(everything), lambda way: True))
    shared = tested.union(*(applying([s])[1:] for s in everything if len(_sources(s)) > 1))
    company: dict[Subschema, dict[Subschema, None]] = {}
    heads: dict[Subschema, None] = {}
    for first, group in _groups(everything[0], shared):
        heads |= dict.fromkeys(head for head in first if head not in tested)
        for member in group:
            company.setdefault(member, {}).update(dict.fromkeys(group))
    for head in heads:
        _close(head, list(company[head]))
    return copy


def _reachable(starts: Iterable[Subschema], follows: Callable[[JsonPath], bool]) -> Group:
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for schema in found:
        for way, child in schema.children.items():
            if follows(way) and child not in seen:
                seen.add(child)
                found.append(child)
    return found


def applying(heads: Iterable[Subschema]) -> Group:
    """These subschemas, and those that describe the same value through them."""
    return _reachable(heads, lambda way: way[0] in IN_PLACE and way[0] != "not")


def _tests(everything: Group) -> Iterator[Subschema]:
    """The subschemas whose narrowing could let new values in, and those of other documents."""
    lowering = Lowering()
    for schema in everything:
        yield from (child for keyword in _TESTS for child in schema.under(keyword))
        if declared_draft({"$schema": schema.place.resource.uri}):
            yield schema
        if branches := [lowering.condition(branch) for branch in schema.under("oneOf")]:
            solver = Solver(_SECONDS_EACH)
            overlap = all_of([any_of(branches), one_of(branches).negated()])
            if solver.value(overlap) or solver.gave_up:
                yield from schema.under("oneOf")


def _sources(schema: Subschema) -> set[JsonPath]:
    """The places, here or in place below, that say something of keys. Alternatives count once."""
    own: set[JsonPath] = {()} if _names([schema]) or _is_open([schema]) else set()
    return own | {
        way[:1] if way[0] in ("anyOf", "oneOf") else way
        for way, child in schema.children.items()
        if way[0] in IN_PLACE and (_names(below := applying([child])) or _is_open(below))
    }


def _groups(root: Subschema, shared: set[Subschema]) -> Iterator[tuple[Group, Group]]:
    """For each place in a value, the heads of its subschemas, and all of them."""
    waiting, seen = [[root]], set[frozenset[Subschema]]()
    while waiting and len(seen) < _MOST_GROUPS:
        heads = waiting.pop()
        if frozenset(heads) in seen:
            continue
        seen.add(frozenset(heads))
        if len(heads) == 1 and (alternatives := _hands_over_to(heads[0], shared)):
            waiting += [[alternative] for alternative in alternatives]
            continue
        group = applying(heads)
        yield heads, group
        places: dict[Any, Group] = {}
        for member in group:
            for way, child in member.children.items():
                if way[0] not in IN_PLACE and way[0] not in _TESTS:
                    places.setdefault(way, []).append(child)
        waiting += places.values()


def _hands_over_to(schema: Subschema, shared: set[Subschema]) -> Group:
    """The target of a lone reference, or lone alternatives: each can be closed by itself."""
    keywords = {way[0] for way in schema.children}
    children = list(schema.children.values())
    is_lone = keywords in ({"$ref"}, {"anyOf"}, {"oneOf"}) or (
        keywords == {"allOf"} and len(children) == 1
    )
    return children if is_lone and len(_sources(schema)) < 2 and shared.isdisjoint(children) else []


def _names(group: Group) -> list[str]:
    names: list[str] = []
    for schema in group:
        names += [*schema.keywords.get("properties", ()), *schema.keywords.get("required", ())]
        for keyword in ("dependencies", "dependentRequired"):
            needs = schema.keywords.get(keyword, {}).values()
            names += [name for need in needs if isinstance(need, list) for name in need]
    return names


def _is_open(group: Group) -> bool:
    return any(keyword in schema.keywords for schema in group for keyword in _OPENERS)


def _close(head: Subschema, group: Group) -> None:
    contents = head.place.contents
    if _is_open(group) or not any(member.keywords.get("properties") for member in group):
        return
    if not isinstance(contents, dict) or contents.get("additionalProperties") is False:
        return
    if head.place.resource.draft < 2019 and "$ref" in contents:
        contents["allOf"] = [{"$ref": contents.pop("$ref")}]
    patterns = [source for s in group for source in s.keywords.get("patternProperties", ())]
    for keyword, keys in (("properties", _names(group)), ("patternProperties", patterns)):
        if keys:
            contents[keyword] = contents.get(keyword, {}).copy()
            for key in keys:
                contents[keyword].setdefault(key, {})
    contents["additionalProperties"] = False
