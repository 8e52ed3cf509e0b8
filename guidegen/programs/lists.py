"""`geneach`: deciding whether the model goes on with a list, and collecting its items."""

import re
from os.path import commonprefix
from typing import Any

from guidegen.programs.arguments import checked
from guidegen.programs.results import Captures
from guidegen.records.options.calls import ListOptions
from guidegen.records.options.declaration import with_defaults

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{index0?\}")


class ListLoop:
    """One `geneach`: its checked options, and its items so far.

    A template passes `_opening`, the literal text that starts each item, such as `"{index}. "`.
    """

    def __init__(self, name: str, /, _opening: str = "", **arguments: Any) -> None:
        given = checked("geneach", {"name": name, **arguments})
        options = with_defaults(ListOptions, given)
        self.name = name
        self.min = options["min"]
        self.max = max(options["max"], self.min)
        self.join = options["join"]
        self.items: list[Any] = []
        self.opening, self.arguments = _opening, arguments
        self._followers = tuple(options["followed_by"])

    def item_start(self, index: int) -> "ItemStart":
        """Return what the model would write first if it began item number `index`."""
        # `str.format` is not used, since a template could then choose widths and attributes.
        values = {"{{": "{", "}}": "}", "{index}": str(index + 1), "{index0}": str(index)}
        opening = _PLACEHOLDER.sub(lambda found: values[found[0]], self.opening)
        return ItemStart((self.join if index else "") + _first_word(opening), self._followers)


class ItemStart:
    """The text that starts an item, as told apart from the `followers` that come after the list."""

    def __init__(self, text: str, followers: tuple[str, ...]) -> None:
        self.text = text
        # Each follower is cut to its first word that differs, such as ", and" beside ", ".
        shared = [commonprefix([follower, text]) for follower in followers]  # noqa: RUF071
        endings = (s + _first_word(f[len(s) :]) for s, f in zip(shared, followers, strict=True))
        self._endings = tuple(e for e in endings if e.strip() and not text.startswith(e))
        self.length = max([len(text) + 1, *map(len, self._endings)])
        """How many characters of the model's next text are needed to decide."""

    def is_in(self, ahead: str) -> bool:
        """Return whether `ahead`, the model's next text, starts another item."""
        if ahead.startswith(self._endings):
            return False
        if self.text.strip():
            # A token carries the space before it, so a model seldom writes a trailing one alone.
            return ahead.startswith(self.text.rstrip(" "))
        # White space alone proves nothing: the model must also write something on that line.
        return ahead.startswith(self.text) and ahead[len(self.text) :][:1] not in ("", "\n")


class ListItem:
    """What one iteration of a list's body writes and captures."""

    def __init__(self, loop: ListLoop) -> None:
        self.key = loop.name, len(loop.items)
        self.join = loop.join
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
        """Return its one call's value, or a dict of its calls if each has a name, or its text."""
        if len(self._values) == 1:
            return self._values[0]
        is_dict = self._values and self._are_all_named
        return self._captures.values if is_dict else "".join(self.texts)


def _first_word(text: str) -> str:
    word = re.match(r"\s*\S{0,16}", text)
    return word[0] if word else ""
