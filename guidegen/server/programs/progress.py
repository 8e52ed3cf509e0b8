"""The events of a streamed extraction: the record so far, with spans and confidences."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from guidegen.extraction.form import AnswerForm
from guidegen.programs.fields import located
from guidegen.records.calls import Constraint
from guidegen.records.outputs import Choice, Chunk, Field, Token, jsonable

_STRUCTURE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{},]')
_CLOSERS = {"[": "]", "{": "}"}


class ExtractionProgress:
    """Follows an extraction's chunks, and reports each field once its value is finished."""

    def __init__(self, source: str, form: AnswerForm | None = None) -> None:
        self._source = source
        self._form = form
        self._text = ""  # as the model wrote it, which the tokens spell
        self._tokens: list[Token] = []
        self._reported: set[str] = set()

    def event(self, chunk: Chunk) -> dict[str, Any] | None:
        """Return the event for `chunk`, or None if it makes none.

        An event has the whole record so far, and only the fields that no earlier event had.
        """
        [choice] = chunk.choices
        if not chunk.generated or choice.finish_reason:  # The result follows the last chunk.
            return None
        written = "".join(token.text for token in choice.tokens)
        self._text += written
        self._tokens += choice.tokens
        if choice.partial is None:
            return None
        fields = self._finished_fields() if "," in written else {}
        new = {pointer: field for pointer, field in fields.items() if pointer not in self._reported}
        self._reported.update(new)
        return {"value": choice.partial, "fields": jsonable(new), "usage": chunk.usage.to_dict()}

    def _finished_fields(self) -> dict[str, Field]:
        """Return the span and confidence of each value that a comma has ended, by JSON pointer."""
        closed = _up_to_last_comma(self._text)
        so_far = Choice(text=closed, tokens=self._tokens)
        return self._fields_of(so_far) if closed else {}

    @cached_property
    def _fields_of(self) -> Callable[[Choice], dict[str, Field]]:
        if self._form:
            return self._form.reader(self._source).fields
        constraint = Constraint("schema", True, quoted=self._source)
        return lambda choice: located(choice, constraint).fields


def _up_to_last_comma(text: str) -> str:
    """Cut unfinished JSON at its last comma outside of strings, and close its open brackets."""
    closers, end, closers_there = "", 0, ""
    for mark in _STRUCTURE.finditer(text):
        if mark[0] == ",":
            end, closers_there = mark.start(), closers
        elif mark[0] in _CLOSERS:
            closers = _CLOSERS[mark[0]] + closers
        elif mark[0] in _CLOSERS.values():
            closers = closers[1:]
    return text[:end] + closers_there
