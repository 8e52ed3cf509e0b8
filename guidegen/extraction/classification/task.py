"""A classification task as plain data, in which a label is known by its position."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from guidegen.records.options.calls import DEFAULT_EMBEDDER, NO_EMBEDDER

_FEW_LABELS = 5
_FEW_EXAMPLES = 16


class LabelledText(NamedTuple):
    """An example: a text, and the positions of its labels."""

    text: str
    labels: tuple[int, ...]


@dataclass(frozen=True)
class LabelTask:
    """What to choose among, and how. Equal tasks share their fitting."""

    names: tuple[str, ...]
    """What the models see of each label, from `readable_names`."""
    descriptions: tuple[str, ...]
    """One for each label, which may be empty."""
    instructions: str | None
    examples: tuple[LabelledText, ...]
    is_multi: bool
    embedder: str
    """The `embedder` option."""

    @property
    def has_many_examples(self) -> bool:
        """Whether there are too many examples to show them all in every prompt."""
        return len(self.examples) > _FEW_EXAMPLES

    @property
    def uses_matching(self) -> bool:
        """Whether texts are compared. A small task is left to the language model by default."""
        is_named = self.embedder not in (DEFAULT_EMBEDDER, NO_EMBEDDER)
        return is_named or self.has_many_examples or len(self.names) > _FEW_LABELS

    @cached_property
    def label_texts(self) -> list[str]:
        """Each label's name with its description."""
        pairs = zip(self.names, self.descriptions, strict=True)
        return [f"{name}: {description}" if description else name for name, description in pairs]


def readable_names(labels: Sequence[Any]) -> tuple[str, ...]:
    """Return a different name for each label, in words where that is possible.

    `card_lost` becomes `card lost`. A member of an Enum of numbers goes by its member name.
    """
    plain = [label.value if isinstance(label, Enum) else label for label in labels]
    spelt = [
        value if isinstance(value, str) else getattr(label, "name", json.dumps(value)).lower()
        for label, value in zip(labels, plain, strict=True)
    ]
    in_words = [" ".join(name.replace("_", " ").split()) for name in spelt]
    for names in (in_words, spelt):
        if len(set(names)) == len(names) and all(map(str.strip, names)):
            return tuple(names)
    return tuple(json.dumps(value, ensure_ascii=False) for value in plain)


def label_key(value: Any) -> str:
    """Return what tells a label's JSON value from the others. 1 and 1.0 are equal, true is not."""
    is_whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if is_whole else value)
