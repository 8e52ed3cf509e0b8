"""What an extractor tells the model. All that rows share comes first, and is computed once."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from guidegen.constraints import Document, Group, Subschema, applying
from guidegen.programs.transcript import Transcript

INSTRUCTIONS = "Extract the details from the user's text as JSON."

_MOST_FIELDS = 200
_LONGEST_OPTIONS = 4000  # characters


@dataclass(frozen=True)
class ExtractionPrompt:
    task: str
    examples: list[tuple[str, str]]
    """Texts, each with its answer as JSON."""

    @property
    def shared_bytes(self) -> int:
        return len("".join([self.task, *map("".join, self.examples)]).encode())

    @contextmanager
    def answering(self, p: Transcript, text: str) -> Iterator[None]:
        """Write the prompt for `text`. Inside, the answer comes next."""
        if not p.can_chat:
            shown = "".join(f"Text: {each}\nJSON: {answer}\n\n" for each, answer in self.examples)
            p.write(f"{self.task}\n\n{shown}Text: {text}\nJSON: ")
            yield
            return
        with p.system():
            p.write(self.task)
        for each, answer in self.examples:
            p.chat([{"role": "user", "content": each}, {"role": "assistant", "content": answer}])
        with p.user():
            p.write(text)
        with p.assistant():
            yield


def task_for(document: dict[str, Any] | bool, instructions: str | None, has_examples: bool) -> str:
    """With examples, only descriptions are added: a small model did no better with every field."""
    root = [Document(document).root]
    lines = [
        f"- {name}: {notes}" if (notes := _notes(group, not has_examples)) else f"- {name}"
        for name, group in islice(_fields(root, "", frozenset()), _MOST_FIELDS)
        if _description(group) or not has_examples
    ]
    parts = [instructions or INSTRUCTIONS, _notes(root, not has_examples), "Fields:" * bool(lines)]
    return "\n".join(filter(None, [*parts, *lines]))


def _fields(heads: Group, name: str, above: frozenset[Subschema]) -> Iterator[tuple[str, Group]]:
    """Each field at every depth, with its subschemas. One of a list's items is `list[].field`."""
    members: dict[str, Group] = {}
    group = [schema for schema in applying(heads) if schema not in above]
    for schema in group:
        for way, child in schema.children.items():
            if way[0] == "properties":
                members.setdefault(f"{name}.{way[1]}" if name else str(way[1]), []).append(child)
    for member, children in members.items():
        yield member, children
        yield from _fields(children, member, above.union(group))
    if items := _items(group):
        yield from _fields(items, f"{name}[]", above.union(group))


def _items(group: Group) -> Group:
    return [child for schema in group for child in schema.under("items")]


def _description(heads: Group) -> str:
    found = (schema.place.contents for schema in applying(heads))
    texts = (each.get("description") for each in found if isinstance(each, dict))
    return next((" ".join(text.split()) for text in texts if isinstance(text, str)), "")


def _notes(heads: Group, with_options: bool) -> str:
    """A description, and the values to choose from. A model cannot see them in the mask."""
    group = applying(heads)
    group += applying(_items(group))
    values = [value for schema in group for value in schema.keywords.get("enum", ())]
    options = ", ".join(dict.fromkeys(json.dumps(value, ensure_ascii=False) for value in values))
    is_shown = with_options and 0 < len(options) <= _LONGEST_OPTIONS
    return " ".join(filter(None, [_description(heads), f"One of {options}." * is_shown]))
