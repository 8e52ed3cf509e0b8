"""A chunk's JSON answer as a tree, with what is known of each value."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from guidegen.records.json_text import JsonPath, Span, parts_of, pointer
from guidegen.records.outputs import Choice, Field


@dataclass(frozen=True, eq=False)
class Node:
    """`head` is a scalar's JSON text, or a container's opening bracket. A list's keys count up."""

    head: str
    known: Field | None
    reach: int
    """Where in the document the chunk ends that this came from."""
    members: dict[str | int, "Node"] = field(default_factory=dict)
    rivals: tuple["Node", ...] = ()
    """The chunks' own answers for this place, if this is made of them."""

    @classmethod
    def read(cls, choice: Choice, chunk: Span) -> "Node":
        """Spans become offsets into the whole document."""
        nodes: dict[JsonPath, Node] = {}
        for path, start, end, _ in parts_of(choice.text):
            known, first = choice.fields.get(pointer(path)), choice.text[start]
            if known and known.span:
                known = replace(known, span=(known.span[0] + chunk[0], known.span[1] + chunk[0]))
            nodes[path] = cls(first if first in "[{" else choice.text[start:end], known, chunk[1])
            if path:
                nodes[path[:-1]].members[path[-1]] = nodes[path]
        return nodes[()]

    @cached_property
    def text(self) -> str:
        if self.head == "[":
            return "[" + ", ".join(item.text for item in self.members.values()) + "]"
        if self.head == "{":
            pairs = [f"{_spell(key)}: {node.text}" for key, node in self.members.items()]
            return "{" + ", ".join(pairs) + "}"
        return _spell(json.loads(self.head)) if self.head[0] == '"' else self.head

    @cached_property
    def leaves(self) -> dict[JsonPath, "Node"]:
        return {path: node for path, node in self.walk() if not node.members}

    @cached_property
    def spans(self) -> list[Span]:
        return [leaf.span for leaf in self.leaves.values() if leaf.span]

    @property
    def span(self) -> Span | None:
        return self.known.span if self.known else None

    @property
    def is_blank(self) -> bool:
        """Whether it says no more than that the chunk has nothing for this place."""
        return all(leaf.head in ("null", '""', "[", "{") for leaf in self.leaves.values())

    @property
    def trust(self) -> tuple[bool, bool, float]:
        """Better if it is the model's own, then if it stands in the text, then if it is sure."""
        fields = [leaf.known or Field() for leaf in self.leaves.values()]
        confidence = sum(field.confidence or 0.0 for field in fields) / len(fields)
        return not all(field.filled for field in fields), bool(self.spans), confidence

    def walk(self, path: JsonPath = ()) -> Iterator[tuple[JsonPath, "Node"]]:
        yield path, self
        for key, member in self.members.items():
            yield from member.walk((*path, key))

    def with_items(self, items: list["Node"]) -> "Node":
        return replace(self, members=dict(enumerate(items)))

    def with_part(self, path: JsonPath, part: "Node") -> "Node":
        if not path:
            return part
        changed = self.members[path[0]].with_part(path[1:], part)
        return replace(self, members=self.members | {path[0]: changed})


def _spell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
