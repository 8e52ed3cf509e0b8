"""What an extractor tells the model. All that rows share comes first, and is computed once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from guidegen.programs.transcript import Transcript

INSTRUCTIONS = "Extract the details from the user's text as JSON."


@dataclass(frozen=True)
class Prompt:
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


def task_for(document: Any, instructions: str | None, has_examples: bool) -> str:
    # Examples show the fields better than a list of them does.
    return "\n".join(filter(None, [instructions or INSTRUCTIONS, _fields(document, has_examples)]))


def _fields(document: Any, described_only: bool) -> str:
    """A line for each of the top object's fields."""
    properties = document.get("properties", {}) if isinstance(document, dict) else {}
    lines = []
    for name, field in properties.items():
        description = field.get("description") if isinstance(field, dict) else None
        if description or not described_only:
            lines.append(f"- {name}: {description}" if description else f"- {name}")
    return "\n".join(["Fields:", *lines]) if lines else ""
