"""Adds the `type` that a schema's keywords imply.

To a validator, `{"properties": ...}` accepts any string or number, since the keyword concerns only
objects. Its writer meant an object. A position in a value gets a type only if none of the
subschemas that describe it says which values it takes.
"""

from typing import Any

from guidegen.constraints.json_schema.schema.closed_objects import (
    Subschemas,
    applying_in_place,
    groups_by_position,
    reachable,
)
from guidegen.constraints.json_schema.schema.document import SchemaDocument, plain_copy
from guidegen.constraints.json_schema.schema.graph import Subschema
from guidegen.constraints.json_schema.schema.keywords import keywords_for

_STATING = frozenset(["type", "enum", "const"])
_IMPLYING = {"object": keywords_for("object"), "array": keywords_for("array")}


def add_implied_types(schema: dict[str, Any] | bool) -> dict[str, Any] | bool:
    """Return a copy of `schema` in which the keywords of objects and arrays also set the type."""
    copy: dict[str, Any] | bool = plain_copy(schema)
    everything = SchemaDocument(copy).subschemas
    # A value may be required to fail these, so narrowing them could let new values in.
    tests = [child for s in everything for child in (*s.under("not"), *s.under("if"))]
    fixed = set(reachable(tests, lambda steps: True))
    stating = [schema for schema in everything if _STATING.intersection(schema.keywords)]
    # What applies beside a stated type is one position with it, even under a lone `anyOf`.
    beside = {member for schema in stating for member in applying_in_place([schema])[1:]}
    stated: set[Subschema] = set()
    implied: dict[Subschema, dict[str, None]] = {}
    for _, group in groups_by_position(everything[0], beside):
        members = [member for member in group if member not in fixed]
        if any(_STATING.intersection(member.keywords) for member in members):
            stated.update(members)
        kinds = dict.fromkeys(_kinds(members))
        for member in members:
            if _kinds([member]):
                implied.setdefault(member, {}).update(kinds)
    for member, kinds in implied.items():
        if member not in stated and isinstance(contents := member.node.contents, dict):
            contents["type"] = list(kinds) if len(kinds) > 1 else next(iter(kinds))
    return copy


def _kinds(group: Subschemas) -> list[str]:
    """Return the kinds of container whose keywords any subschema of `group` has."""
    keywords = {keyword for member in group for keyword in member.keywords}
    return [kind for kind, own in _IMPLYING.items() if not own.isdisjoint(keywords)]
