"""Letting the model leave out keys whose value is null, and putting those keys back."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from guidegen.constraints import Position
from guidegen.records.json_text import JsonPath, parts_of


@dataclass(eq=False)
class _Value:
    """A JSON value whose scalars keep their spelling, such as the zeros of `22.00`."""

    head: str
    """A scalar's text, or a container's opening bracket."""
    members: dict[str | int, "_Value"] = field(default_factory=dict)


class OmittedNulls:
    """The keys of a schema that are required and may be null, which the model need not write."""

    def __init__(self, positions: list[Position]) -> None:
        self._root = positions[0]
        objects = {position: _object_schema(position) for position in positions}
        shared = {id(s) for at, schema in objects.items() if not schema for s in at.schemas}
        self._keys: dict[Position, list[str]] = {}
        self.rewritten: dict[int, dict[str, Any]] = {}
        """The objects' schemas without those keys in `required`, by the `id` of the original."""
        for position, schema in objects.items():
            if not schema or id(schema) in shared:
                continue
            required = schema.get("required", [])
            nullable = [key for key, member in position.members.items() if member.is_nullable]
            if keys := [key for key in required if key in nullable]:
                self._keys[position] = keys
                rest = [key for key in required if key not in keys]
                others = {name: part for name, part in schema.items() if name != "required"}
                self.rewritten[id(schema)] = others | ({"required": rest} if rest else {})

    def leave_out(self, answer: str, whitespace: str | int | None) -> str:
        """Return an answer without the null keys that the model need not write."""
        values = _parse(answer)
        for path, position in self._objects(values):
            members = values[path].members
            for key in self._keys[position]:
                if key in members and members[key].head == "null":
                    del members[key]
        return _render(values[()], whitespace)

    def put_back(self, written: str, whitespace: str | int | None) -> str:
        """Return an answer with a null for each key left out, and keys in the schema's order."""
        values = _parse(written)
        for path, position in self._objects(values):
            members = {key: _Value("null") for key in self._keys[position]} | values[path].members
            in_order = {key: members[key] for key in position.members if key in members}
            values[path].members = in_order | members
        return _render(values[()], whitespace)

    def skips(self, written: str) -> Iterator[tuple[JsonPath, int, int]]:
        """Yield the path of each key left out, and the span of the text that passed over it.

        That text runs from the end of a value to the end of the first later key of the schema, or
        to the object's closing brace.
        """
        spans = {path: (start, end) for path, start, end, _ in parts_of(written)}
        values = _parse(written)
        for path, position in self._objects(values):
            order, members = list(position.members), values[path].members
            for key in self._keys[position]:
                if key in members:
                    continue
                earlier, (start, end) = order[: order.index(key)], spans[path]
                start += 1
                for member in members:
                    if member not in earlier:
                        end = written.rindex('"', 0, spans[*path, member][0])
                        break
                    start = spans[*path, member][1]
                yield (*path, key), start, end

    def _objects(self, values: dict[JsonPath, _Value]) -> Iterator[tuple[JsonPath, Position]]:
        for path, value in values.items():
            if value.head == "{" and (position := self._root.at(path)) in self._keys:
                yield path, position


def _object_schema(position: Position) -> dict[str, Any] | None:
    """Return the one subschema that says which keys an object has, if one alone does."""
    rules = ("properties", "required", "minProperties", "maxProperties")
    match [schema for schema in position.schemas if any(rule in schema for rule in rules)]:
        case [schema] if position.is_free and not any(rule in schema for rule in rules[2:]):
            is_exclusive = any("oneOf" in each for each in position.schemas)
            return None if is_exclusive else schema
    return None


def _parse(text: str) -> dict[JsonPath, _Value]:
    values: dict[JsonPath, _Value] = {}
    for path, start, end, _ in parts_of(text):
        values[path] = _Value(text[start] if text[start] in "[{" else text[start:end])
        if path:
            values[path[:-1]].members[path[-1]] = values[path]
    return values


def _render(value: _Value, whitespace: str | int | None, depth: int = 0) -> str:
    """Return a value's text, in the layout that the `whitespace` option names."""
    if value.head not in ("[", "{"):
        return value.head
    colon, comma = (":", ",") if whitespace == "compact" else (": ", ", ")
    inside = outside = ""
    if isinstance(whitespace, int) and value.members:
        outside = "\n" + " " * (whitespace * depth)
        inside = outside + " " * whitespace
        comma = "," + inside
    members = (
        (json.dumps(key, ensure_ascii=False) + colon if isinstance(key, str) else "")
        + _render(member, whitespace, depth + 1)
        for key, member in value.members.items()
    )
    return value.head + inside + comma.join(members) + outside + "]}"[value.head == "{"]
