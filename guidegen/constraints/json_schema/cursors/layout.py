"""The white space between the parts of a JSON value."""

import json
from dataclasses import dataclass
from typing import Any

from guidegen.errors import ConstraintError, suggest

_WIDEST_INDENT = 16
SPACES = b" \n\t\r"
MAX_SPACES = 40
"""The longest run of white space in the flexible layout."""


@dataclass(frozen=True, slots=True)
class JsonLayout:
    """The white space of the output: fixed text, or the model's choice if `is_flexible`."""

    colon: bytes = b": "
    comma: bytes = b", "
    indent: int | None = None
    is_flexible: bool = False

    def line(self, depth: int) -> bytes:
        """Return the line break and indentation for `depth`, or nothing if there is no indent."""
        return b"" if self.indent is None else b"\n" + b" " * (self.indent * depth)

    def before_member(self, depth: int, is_first: bool) -> bytes:
        """Return the text before a member at `depth`, with the comma unless it is the first."""
        return self.line(depth) if is_first else self.comma + self.line(depth)

    def before_end(self, depth: int, is_empty: bool) -> bytes:
        """Return the text before the closing bracket that follows members at `depth`."""
        return b"" if is_empty else self.line(depth - 1)


_NAMED = {
    "spaced": JsonLayout(),
    "compact": JsonLayout(b":", b","),
    "flexible": JsonLayout(b":", b",", is_flexible=True),
}


def layout_for(whitespace: Any) -> JsonLayout:
    """Return the layout for a value of the `whitespace` option, or raise ConstraintError."""
    if type(whitespace) is int and 0 <= whitespace <= _WIDEST_INDENT:
        return JsonLayout(comma=b",", indent=whitespace)
    if whitespace is None or (isinstance(whitespace, str) and whitespace in _NAMED):
        return _NAMED[whitespace or "spaced"]
    raise ConstraintError(
        f'whitespace must be "spaced", "compact", "flexible" or an indent from 0 to '
        f"{_WIDEST_INDENT}, not {whitespace!r}.{suggest(str(whitespace), _NAMED)}"
    )


_encode = json.JSONEncoder(ensure_ascii=False).encode


def serialize(scalar: Any) -> bytes:
    """Return a scalar as JSON in UTF-8, with only the escapes that JSON requires."""
    return _encode(scalar).encode()
