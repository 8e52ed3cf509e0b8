"""The subschemas that a value can meet, linked with their references resolved."""

from dataclasses import dataclass, field
from typing import Any

from guidegen.constraints.json_schema.schema.references import Index, Place, schema_pointer
from guidegen.constraints.json_schema.schema.versions import (
    DEFINITIONS,
    IN_PLACE,
    REFERENCES,
    in_force,
    subschemas,
)
from guidegen.errors import ConstraintError
from guidegen.records.json_text import JsonPath

_MOST_SUBSCHEMAS = 50_000
_MOST_REQUIRED = 1_000
_LONGEST_CHAIN = 64
_MOST_AT_ONCE = 20_000
_TESTED_TWICE = ("oneOf", "if")


@dataclass(slots=True, eq=False)
class Subschema:
    place: Place
    scope: dict[str, Place]
    """The dynamic anchors in force, which can make one place into several subschemas."""
    keywords: dict[str, Any]
    children: dict[JsonPath, "Subschema"] = field(default_factory=dict)

    def under(self, keyword: str) -> list["Subschema"]:
        return [child for way, child in self.children.items() if way[0] == keyword]

    def pointer(self, *way: str | int) -> str:
        return schema_pointer(self.place.path + way)


def link(document: dict[str, Any] | bool, draft: int) -> list[Subschema]:
    """Every subschema in use, the root first. Raises for what a validator might not survive."""
    index = Index(document, draft)
    found: list[Subschema] = []
    known: dict[tuple[Place, ...], Subschema] = {}

    def visit(place: Place, scope: dict[str, Place]) -> Subschema:
        if place.resource.dynamic_anchors:
            scope = dict(sorted((place.resource.dynamic_anchors | scope).items()))
        key = (place, *scope.values())
        if key not in known:
            is_boolean = isinstance(place.contents, bool)
            keywords = {} if is_boolean else in_force(place.contents, place.resource.draft)
            known[key] = Subschema(place, scope, keywords)
            found.append(known[key])
        return known[key]

    visit(index.root, {})
    for schema in found:
        if len(found) > _MOST_SUBSCHEMAS:
            raise ConstraintError(
                f"The schema has over {_MOST_SUBSCHEMAS:,} subschemas. Use a part of it."
            ).at("#")
        required = schema.keywords.get("required")
        if isinstance(required, list) and len(required) > _MOST_REQUIRED:
            problem = f'"required" has over {_MOST_REQUIRED:,} keys. Split the object.'
            raise ConstraintError(problem).at(schema.pointer("required"))
        for way, contents in subschemas(schema.keywords):
            if way[0] not in DEFINITIONS:
                place = index.within(schema.place, way, contents)
                schema.children[way] = visit(place, schema.scope)
        for keyword in REFERENCES:
            if keyword in schema.keywords:
                place = index.resolve(schema.place, keyword, schema.scope)
                schema.children[keyword,] = visit(place, schema.scope)
    extents: dict[Subschema, tuple[int, int]] = {}
    for schema in found:
        _extent(schema, [], extents)
    return found


def _extent(
    schema: Subschema, above: list[Subschema], known: dict[Subschema, tuple[int, int]]
) -> tuple[int, int]:
    """The longest chain of subschemas that apply to one value from here, and their number."""
    if schema in known:
        return known[schema]
    chain, count = 1, 1
    for way, child in schema.children.items():
        if way[0] not in IN_PLACE:
            continue
        if child is schema or child in above:
            problem = "leads back to itself without entering a property or an item. Break the loop"
        elif len(above) + known.get(child, (1, 1))[0] >= _LONGEST_CHAIN:
            problem = f"is in a chain of over {_LONGEST_CHAIN} subschemas for one value. Shorten it"
        else:
            longest, within = _extent(child, [*above, schema], known)
            chain, count = max(chain, longest + 1), count + within * (1 + (way[0] in _TESTED_TWICE))
            if count <= _MOST_AT_ONCE:
                continue
            problem = f"applies over {_MOST_AT_ONCE:,} subschemas to one value. Simplify it"
        raise ConstraintError(f'"{way[0]}" {problem}.').at(schema.pointer(*way))
    known[schema] = chain, count
    return chain, count
