"""Replacing the scalars of JSON text, also while it is being streamed."""

import json
import re
from collections.abc import Callable

from guidegen.records.json_text import JsonPath

Respell = Callable[[JsonPath, str], str]
"""Returns the JSON to put in place of the scalar at a path."""

# A number or a word is not known to have ended until something follows it.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[][{},:\s]|[^][{},:\s"]++(?=.)', re.DOTALL)


class ScalarRewriter:
    """Takes JSON text in pieces, and gives it back in its layout with its scalars replaced."""

    def __init__(self, respell: Respell) -> None:
        self._respell = respell
        self._path: list[str | int] = []
        self._is_key = False
        self.pending = ""
        """The start of a key or a scalar, which is held back until it has ended."""

    @property
    def path(self) -> JsonPath | None:
        """The path of the scalar that comes next or is pending. It is None at a key."""
        return None if self._is_key else tuple(self._path)

    def feed(self, piece: str, *, is_last: bool = False) -> str:
        """Return the text that has become final."""
        text, at, out = self.pending + piece + " " * is_last, 0, []
        while found := _TOKEN.match(text, at):
            out.append(self._take(found[0]))
            at = found.end()
        self.pending = text[at:]
        return "".join(out).removesuffix(" " * is_last)

    def _take(self, token: str) -> str:
        path = self._path
        if token in ("[", "{"):
            self._is_key = token == "{"
            path.append("" if self._is_key else 0)
        elif token in ("]", "}"):
            self._is_key = False
            path.pop()
        elif token == ",":
            self._is_key = isinstance(path[-1], str)
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else ""
        elif token == ":":
            self._is_key = False
        elif self._is_key and not token.isspace():
            path[-1] = json.loads(token)
        elif not token.isspace():
            return self._respell(tuple(path), token)
        return token


def rewrite_scalars(text: str, respell: Respell) -> str:
    """Return finished JSON text with its scalars replaced."""
    return ScalarRewriter(respell).feed(text, is_last=True)
