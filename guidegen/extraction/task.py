"""What an extractor is asked to do: its schema, its instructions and its examples."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Example(NamedTuple):
    """A text with its right answer."""

    text: str
    answer: str
    """The value as JSON text, which is valid under the task's schema."""


@dataclass(frozen=True, eq=False)
class ExtractionTask:
    """A checked extraction task. It does not depend on a model."""

    schema: Any
    """What values are checked against: a Python type, or a JSON Schema with its objects closed."""
    document: dict[str, Any] | bool
    """The JSON Schema, as given or as the Python type's."""
    instructions: str | None
    examples: tuple[Example, ...]
    """All the labelled examples that were given. A prompt may show only some of them."""
