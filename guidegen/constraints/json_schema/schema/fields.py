"""Lists the fields of a schema as plain records, for code that describes a schema to a model."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from guidegen.constraints.json_schema.schema.closed_objects import Subschemas, applying_in_place
from guidegen.constraints.json_schema.schema.document import SchemaDocument
from guidegen.constraints.json_schema.schema.graph import Subschema


class SchemaField(NamedTuple):
    """What a schema says in words about one part of a value."""

    path: str
    """The keys that lead to the field, with `[]` for a list's items: `people[].name`."""
    description: str
    """The first `description` that applies to the field, on one line, or else empty."""
    enum_values: list[Any]
    """The values of each `enum` that applies to the field or to its items. They may repeat."""
    is_boolean: bool
    """Whether a `type` that applies to the field names booleans."""


def schema_fields(
    document: dict[str, Any] | bool, spell_key: Callable[[str], str] = str
) -> Iterator[SchemaField]:
    """Yield the whole value, under the empty path, and then every property, depth first.

    A recursive schema is followed until it meets itself. Shared definitions can still make the
    list exponentially long, so take only as many fields as you need. `spell_key` writes each key
    of a path.
    """
    root = [SchemaDocument(document).root]
    yield _field("", root)
    yield from _fields_within("", root, frozenset(), spell_key)


def _fields_within(
    path: str, heads: Subschemas, above: frozenset[Subschema], spell_key: Callable[[str], str]
) -> Iterator[SchemaField]:
    """Yield the fields of the value that `heads` describe. `above` has the enclosing subschemas."""
    members: dict[str, Subschemas] = {}
    group = [schema for schema in applying_in_place(heads) if schema not in above]
    for schema in group:
        for steps, child in schema.children.items():
            if steps[0] == "properties":
                key = spell_key(str(steps[1]))
                members.setdefault(f"{path}.{key}" if path else key, []).append(child)
    for member, children in members.items():
        yield _field(member, children)
        yield from _fields_within(member, children, above.union(group), spell_key)
    if items := _items(group):
        yield from _fields_within(f"{path}[]", items, above.union(group), spell_key)


def _field(path: str, heads: Subschemas) -> SchemaField:
    group = applying_in_place(heads)
    written = (schema.node.contents for schema in group)
    texts = (each.get("description") for each in written if isinstance(each, dict))
    description = next((" ".join(text.split()) for text in texts if isinstance(text, str)), "")
    with_items = group + applying_in_place(_items(group))
    values = [value for schema in with_items for value in schema.keywords.get("enum", ())]
    is_boolean = any("boolean" in schema.keywords.get("type", ()) for schema in group)
    return SchemaField(path, description, values, is_boolean)


def _items(group: Subschemas) -> Subschemas:
    return [child for schema in group for child in schema.under("items")]
