"""The text that the model was last given, which is where extracted values are copied from."""

import re
from collections.abc import Hashable, Iterator

from guidegen.records.calls import Call

_CHARACTERS = 4096
_MAX_NAMES = 8

_PHRASE = re.compile(rb"[\w\x80-\xfe][\w\x80-\xfe '-]{2,15}")
_NAME = re.compile(rb"\b[A-Z0-9][\w\x80-\xfe]*(?: [A-Z0-9][\w\x80-\xfe]*)*")
_MORE_OF_A_NAME = re.compile(rb"[\w\x80-\xfe'-]| [A-Z0-9]")


class UserText:
    """The end of the latest turn that is not the assistant's, among a call's last three turns."""

    def __init__(self, call: Call) -> None:
        texts = [turn.text for turn in call.turns[-3:] if turn.role != "assistant"]
        self._text = "".join(texts[-1:])[-_CHARACTERS:].encode(errors="ignore")
        self._lower = self._text.lower()

    def mentions(self, text: bytes) -> bool:
        """Whether the words that `text` starts with occur here, in any case."""
        phrase = _PHRASE.match(text.lstrip(b' "'))
        return phrase is not None and phrase[0].lower() in self._lower

    def copies(self, string: bytes) -> Iterator[tuple[bytes, float, Hashable]]:
        """Yield how an open JSON string may go on if it is a copy, with odds and a feature.

        An empty string may start any of a few capitalised names. Any other may go on as it does
        here, or end.
        """
        if not string:
            names = _NAME.findall(self._text)
            if len(names) <= _MAX_NAMES:
                yield from ((name, 2 / len(names), ("name", b" " in name)) for name in names)
        elif (at := self._text.find(string)) >= 0:
            rest = self._text[at + len(string) :][:24]
            may_end = not _MORE_OF_A_NAME.match(rest)
            if rest:
                yield rest, 0.5 if may_end else 8, ("copy", may_end)
            yield b'", ', 4 if may_end else 0.1, ("end of copy", may_end)
