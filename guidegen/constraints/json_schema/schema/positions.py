"""The positions in a schema's values, for code that rewrites a schema part by part.

A position is a place in a value, such as "the price of any item". Several subschemas can describe
one position, and through `$ref` one subschema can describe several.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from guidegen.constraints.json_schema.schema.closed_objects import Subschemas, applying_in_place
from guidegen.constraints.json_schema.schema.document import SchemaDocument
from guidegen.constraints.json_schema.schema.graph import Subschema

_MOST_POSITIONS = 5_000
# These keywords test a container's members in ways that a rewritten member could upset.
_ENTANGLING = frozenset(
    [
        *["not", "if", "contains", "dependencies", "dependentSchemas", "dependentRequired"],
        *["patternProperties", "unevaluatedProperties", "unevaluatedItems"],
        *["$dynamicRef", "$recursiveRef"],
    ]
)


@dataclass(eq=False)
class Position:
    """A place in a value, with the subschemas that describe it and the places inside it."""

    schemas: list[dict[str, Any]]
    """The subschemas, which are parts of the document itself and not copies."""
    is_nullable: bool
    is_free: bool = True
    """Whether its subschemas can be rewritten without changing what another rule means."""
    members: dict[str | int, "Position"] = field(default_factory=dict)
    """The positions of an object's named keys, and of a tuple's items."""
    others: dict[type, "Position"] = field(default_factory=dict)
    """The position of all other keys, under `str`, and of all other items, under `int`."""

    def at(self, path: Iterable[str | int]) -> "Position | None":
        """Return the position that a path leads to, or None if the schema says nothing of it."""
        here: Position | None = self
        for step in path:
            here = here and (here.members.get(step) or here.others.get(type(step)))
        return here


def schema_positions(document: dict[str, Any] | bool) -> list[Position]:
    """Return every position of a schema, the whole value first."""
    root = SchemaDocument(document).root
    found: dict[frozenset[Subschema], Position] = {}
    groups: list[tuple[Position, Subschemas]] = []

    def position_of(heads: Subschemas) -> Position:
        if (key := frozenset(heads)) not in found:
            group = applying_in_place(heads)
            schemas = [s.node.contents for s in group if isinstance(s.node.contents, dict)]
            found[key] = Position(schemas, all(map(_takes_null, heads)))
            groups.append((found[key], group))
        return found[key]

    position_of([root])
    entangled: Subschemas = []
    for position, group in groups:
        if len(groups) > _MOST_POSITIONS or any(map(_is_entangling, group)):
            entangled += group
            continue
        members = [_members(schema) for schema in group]
        for step in dict.fromkeys(step for each in members for step in each):
            rest = step if isinstance(step, type) else type(step)
            heads = [head for each in members if (head := each.get(step) or each.get(rest))]
            if isinstance(step, type):
                position.others[step] = position_of(heads)
            else:
                position.members[step] = position_of(heads)
    fixed = _with_descendants(entangled)
    for position, group in groups:
        position.is_free = fixed.isdisjoint(group)
    return list(found.values())


def _members(schema: Subschema) -> dict[Any, Subschema]:
    """Return the subschemas of members by key or index, and of the rest under `str` and `int`."""
    members: dict[Any, Subschema] = {}
    for steps, child in schema.children.items():
        if child.node.contents is False:
            continue
        match steps:
            case ("properties" | "prefixItems" | "items", step):
                members[step] = child
            case ("additionalProperties",):
                members[str] = child
            case ("items" | "additionalItems",):
                members[int] = child
    return members


def _is_entangling(schema: Subschema) -> bool:
    literals = [*schema.keywords.get("enum", ()), schema.keywords.get("const")]
    return not _ENTANGLING.isdisjoint(schema.keywords) or any(
        isinstance(literal, dict | list) for literal in literals
    )


def _with_descendants(schemas: Subschemas) -> set[Subschema]:
    found, waiting = set(schemas), list(schemas)
    while waiting:
        new = set(waiting.pop().children.values()) - found
        found |= new
        waiting += new
    return found


def _takes_null(schema: Subschema) -> bool:
    """Return whether null surely meets a subschema."""
    keywords = schema.keywords
    types = keywords.get("type", "null")
    return (
        schema.node.contents is not False
        and not _is_entangling(schema)
        and "null" in ([types] if isinstance(types, str) else types)
        and None in keywords.get("enum", [None])
        and keywords.get("const") is None
        and all(map(_takes_null, schema.under("$ref") + schema.under("allOf")))
        and ("anyOf" not in keywords or any(map(_takes_null, schema.under("anyOf"))))
        and ("oneOf" not in keywords or sum(map(_takes_null, schema.under("oneOf"))) == 1)
    )
