"""An extraction's record so far, with the span and confidence of each value that has ended."""

import re
from typing import Any

from guidegen.programs.fields import located
from guidegen.records.calls import Constraint
from guidegen.records.outputs import Choice, Chunk, Field, Token, jsonable

_STRUCTURE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{},]')
_CLOSERS = {"[": "]", "{": "}"}


class ExtractionProgress:
    def __init__(self, source: str) -> None:
        self._constraint = Constraint("schema", True, quoted=source)
        self._text = ""
        self._tokens: list[Token] = []
        self._told: set[str] = set()

    def event(self, chunk: Chunk) -> dict[str, Any] | None:
        """It has the whole record so far, and only the fields that no event had before."""
        [choice] = chunk.choices
        if not chunk.generated or choice.finish_reason:  # The result follows the last chunk.
            return None
        self._text += choice.text
        self._tokens += choice.tokens
        if choice.partial is None:
            return None
        fields = self._ended() if "," in choice.text else {}
        new = {pointer: field for pointer, field in fields.items() if pointer not in self._told}
        self._told.update(new)
        return {"value": choice.partial, "fields": jsonable(new), "usage": chunk.usage.to_dict()}

    def _ended(self) -> dict[str, Field]:
        closed = _up_to_last_comma(self._text)
        so_far = Choice(text=closed, tokens=self._tokens)
        return located(so_far, self._constraint).fields if closed else {}


def _up_to_last_comma(text: str) -> str:
    """Whole JSON that has the members which a comma has ended."""
    closers, end, closers_there = "", 0, ""
    for mark in _STRUCTURE.finditer(text):
        if mark[0] == ",":
            end, closers_there = mark.start(), closers
        elif mark[0] in _CLOSERS:
            closers = _CLOSERS[mark[0]] + closers
        elif mark[0] in _CLOSERS.values():
            closers = closers[1:]
    return text[:end] + closers_there
