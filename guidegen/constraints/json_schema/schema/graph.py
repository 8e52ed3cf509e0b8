"""The subschemas that a value can meet, linked with their references resolved."""

from dataclasses import dataclass, field
from typing import Any

from guidegen.constraints.json_schema.schema.references import (
    ReferenceIndex,
    SchemaNode,
    schema_pointer,
)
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
    node: SchemaNode
    scope: dict[str, SchemaNode]
    """The dynamic anchors in force, which can make one place into several subschemas."""
    keywords: dict[str, Any]
    children: dict[JsonPath, "Subschema"] = field(default_factory=dict)

    def under(self, keyword: str) -> list["Subschema"]:
        return [child for steps, child in self.children.items() if steps[0] == keyword]

    def pointer(self, *steps: str | int) -> str:
        return schema_pointer(self.node.path + steps)


def link(document: dict[str, Any] | bool, draft: int) -> list[Subschema]:
    """Every subschema in use, the root first. Raises for what a validator might not survive."""
    index = ReferenceIndex(document, draft)
    found: list[Subschema] = []
    known: dict[tuple[SchemaNode, ...], Subschema] = {}

    def visit(node: SchemaNode, scope: dict[str, SchemaNode]) -> Subschema:
        if node.resource.dynamic_anchors:
            scope = dict(sorted((node.resource.dynamic_anchors | scope).items()))
        key = (node, *scope.values())
        if key not in known:
            is_boolean = isinstance(node.contents, bool)
            keywords = {} if is_boolean else in_force(node.contents, node.resource.draft)
            known[key] = Subschema(node, scope, keywords)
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
        for steps, contents in subschemas(schema.keywords):
            if steps[0] not in DEFINITIONS:
                node = index.within(schema.node, steps, contents)
                schema.children[steps] = visit(node, schema.scope)
        for keyword in REFERENCES:
            if keyword in schema.keywords:
                node = index.resolve(schema.node, keyword, schema.scope)
                schema.children[keyword,] = visit(node, schema.scope)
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
    for steps, child in schema.children.items():
        if steps[0] not in IN_PLACE:
            continue
        if child is schema or child in above:
            problem = "leads back to itself without entering a property or an item. Break the loop"
        elif len(above) + known.get(child, (1, 1))[0] >= _LONGEST_CHAIN:
            problem = f"is in a chain of over {_LONGEST_CHAIN} subschemas for one value. Shorten it"
        else:
            longest, within = _extent(child, [*above, schema], known)
            chain, count = (
                max(chain, longest + 1),
                count + within * (1 + (steps[0] in _TESTED_TWICE)),
            )
            if count <= _MOST_AT_ONCE:
                continue
            problem = f"applies over {_MOST_AT_ONCE:,} subschemas to one value. Simplify it"
        raise ConstraintError(f'"{steps[0]}" {problem}.').at(schema.pointer(*steps))
    known[schema] = chain, count
    return chain, count
