"""Rewrites the white space of JSON that is streamed from a server.

A server that enforces a schema chooses its own spacing, but our matcher accepts only the layout
that the call asked for. So the white space between JSON tokens is dropped as it arrives, and the
layout's own is written before the next token. Strings are copied unchanged.
"""

from guidegen.constraints.json_schema.cursors.layout import layout_for

_PUNCTUATION = '{}[]:,"'


class JsonRespacer:
    """Gives one JSON document the layout that `gen`'s `whitespace` option names, piece by piece."""

    def __init__(self, whitespace: str | int | None) -> None:
        self._layout = layout_for(whitespace)
        self._depth = 0  # how many objects and arrays are open
        self._last = ""  # the last character outside of strings, other than white space
        self._has_gap = False  # whether white space was dropped since that character
        self._is_in_string = self._is_escaped = False

    def extend(self, text: str) -> str:
        """Take the next piece of the document, and return it with the layout's white space."""
        return "".join(map(self._respell, text))

    def _respell(self, character: str) -> str:
        """Return what to write for one character, and note where in the document it leaves us."""
        if self._is_in_string:
            self._is_in_string = self._is_escaped or character != '"'
            self._is_escaped = character == "\\" and not self._is_escaped
            return character
        if character in " \t\r\n":
            self._has_gap = True
            return ""
        gap = self._gap_before(character).decode()
        self._depth += (character in "{[") - (character in "}]")
        self._last, self._has_gap, self._is_in_string = character, False, character == '"'
        return gap + character

    def _gap_before(self, character: str) -> bytes:
        """Return the white space that goes before a character outside of strings."""
        layout, last = self._layout, self._last
        if character in "}]":
            return layout.before_end(self._depth, is_empty=last in ("{", "["))
        if last in ("{", "[", ","):
            return layout.before_member(self._depth, is_first=last != ",").removeprefix(b",")
        if last == ":":
            return layout.colon.removeprefix(b":")
        # A gap inside a number or a word is kept, so that the invalid `1 2` does not become `12`.
        return b" " * (self._has_gap and last not in _PUNCTUATION and character not in _PUNCTUATION)
