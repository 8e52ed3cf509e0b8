"""What a model was last told, which is where extracted values come from."""

import re
from collections.abc import Hashable, Iterator

from guidegen.records.calls import Call

_CHARACTERS = 4096
_MOST_NAMES = 8

_PHRASE = re.compile(rb"[\w\x80-\xfe][\w\x80-\xfe '-]{2,15}")
_NAME = re.compile(rb"\b[A-Z0-9][\w\x80-\xfe]*(?: [A-Z0-9][\w\x80-\xfe]*)*")
_MORE_OF_A_NAME = re.compile(rb"[\w\x80-\xfe'-]| [A-Z0-9]")


class Request:
    def __init__(self, call: Call) -> None:
        told = [turn.text for turn in call.turns[-3:] if turn.role != "assistant"]
        self._text = "".join(told[-1:])[-_CHARACTERS:].encode(errors="ignore")
        self._lower = self._text.lower()

    def mentions(self, text: bytes) -> bool:
        """Whether it has the words that `text` starts with."""
        phrase = _PHRASE.match(text.lstrip(b' "'))
        return phrase is not None and phrase[0].lower() in self._lower

    def copies(self, string: bytes) -> Iterator[tuple[bytes, float, Hashable]]:
        """How an open JSON string goes on if it is copied from here, with the odds and a clue."""
        if not string:
            names = _NAME.findall(self._text)
            if len(names) <= _MOST_NAMES:
                yield from ((name, 2 / len(names), ("name", b" " in name)) for name in names)
        elif (at := self._text.find(string)) >= 0:
            rest = self._text[at + len(string) :][:24]
            may_end = not _MORE_OF_A_NAME.match(rest)
            if rest:
                yield rest, 0.5 if may_end else 8, ("copy", may_end)
            yield b'", ', 4 if may_end else 0.1, ("end of copy", may_end)
