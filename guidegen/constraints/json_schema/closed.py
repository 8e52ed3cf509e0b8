"""Closing a schema's objects, so that a model cannot invent keys."""

from typing import Any


def close_objects(schema: dict[str, Any] | bool) -> dict[str, Any] | bool:
    """A copy whose objects that list properties take no others, unless it says otherwise."""
    if isinstance(schema, bool):
        return schema
    closed = dict(schema)
    for keyword in ("properties", "$defs", "definitions"):
        if keyword in schema:
            closed[keyword] = {name: close_objects(part) for name, part in schema[keyword].items()}
    if isinstance(schema.get("items"), dict):
        closed["items"] = close_objects(schema["items"])
    if "anyOf" in schema:
        closed["anyOf"] = [close_objects(part) for part in schema["anyOf"]]
    if "properties" in schema:
        closed.setdefault("additionalProperties", False)
    return closed
