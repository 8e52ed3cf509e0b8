"""`geneach`: when a list goes on, and what its items are."""

import re
from os.path import commonprefix
from typing import Any

from guidegen.programs.arguments import checked
from guidegen.programs.run import Captures

DEFAULT_MAX = 20

_FIELD = re.compile(r"\{\{|\}\}|\{index0?\}")


class ListLoop:
    """`_opening` is how each item starts, where a template knows it: `"{index}. "`, say."""

    def __init__(self, name: str, /, _opening: str = "", **arguments: Any) -> None:
        given = checked("geneach", {"name": name, **arguments})
        self.name = name
        self.min: int = given.get("min", 0)
        self.max: int = given.get("max", max(DEFAULT_MAX, self.min))
        self.join: str = given.get("join", ", ")
        self.items: list[Any] = []
        self.opening, self.arguments = _opening, arguments
        self._followers: tuple[str, ...] = given.get("followed_by", ())

    def sign(self, index: int) -> "Sign":
        # Not `str.format`, whose widths and attributes a template could choose.
        values = {"{{": "{", "}}": "}", "{index}": str(index + 1), "{index0}": str(index)}
        opening = _FIELD.sub(lambda field: values[field[0]], self.opening)
        return Sign((self.join if index else "") + _first_word(opening), self._followers)


class Sign:
    """Tells from the text that a model would write next whether it starts another item."""

    def __init__(self, start: str, followers: tuple[str, ...]) -> None:
        self._start = start
        # Of what comes after the list, enough to tell it from an item: ", and" beside ", ".
        shared = [commonprefix([text, start]) for text in followers]  # noqa: RUF071
        endings = (s + _first_word(t[len(s) :]) for s, t in zip(shared, followers, strict=True))
        self._endings = tuple(e for e in endings if e.strip() and not start.startswith(e))
        self.length = max([len(start) + 1, *map(len, self._endings)])
        """How many characters decide it."""

    def is_in(self, ahead: str) -> bool:
        if ahead.startswith(self._endings):
            return False
        if self._start.strip():
            # A token carries the space before it, so a model seldom writes a trailing one alone.
            return ahead.startswith(self._start.rstrip(" "))
        # Blank space alone is no sign: the model must also write something on that line.
        return ahead.startswith(self._start) and ahead[len(self._start) :][:1] not in ("", "\n")


class Item:
    """What one turn of the loop's body writes and captures."""

    def __init__(self, join: str) -> None:
        self.join = join
        self.texts: list[str] = []
        self._values: list[Any] = []
        self._captures = Captures()
        self._are_all_named = True

    def add(self, name: str | None, value: Any, append: bool) -> None:
        self._values.append(value)
        self._are_all_named &= name is not None and (append or name not in self._captures.values)
        if name is not None:
            self._captures.add(name, value, append)

    def value(self) -> Any:
        """Its one call's value, or a dict of its calls if each has a name, or else its text."""
        if len(self._values) == 1:
            return self._values[0]
        is_dict = self._values and self._are_all_named
        return self._captures.values if is_dict else "".join(self.texts)


def _first_word(text: str) -> str:
    word = re.match(r"\s*\S{0,16}", text)
    return word[0] if word else ""
