"""`geneach`: a loop in which the model decides when the list ends."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from guidegen.programs.arguments import checked

if TYPE_CHECKING:
    from guidegen.programs.transcript import Transcript

DEFAULT_MAX = 20


class ListLoop:
    """Yields itself once for each item. The body runs inside `item()`.

    `opening` is the literal text that each item starts with, where the program knows it.
    """

    def __init__(self, p: "Transcript", name: str, /, _opening: str = "", **arguments: Any) -> None:
        given = checked("geneach", {"name": name, **arguments})
        self._p = p
        self._name = name
        self._opening = _opening
        self._min: int = given.get("min", 0)
        self._max: int = given.get("max", max(DEFAULT_MAX, self._min))
        self._endings = [_first_word(text) for text in given.get("followed_by", ()) if text]
        self.join: str = arguments.get("join") or ""
        self.items: list[Any] = []
        self.values: list[tuple[str | None, Any]] = []
        """The names and values of the present item's calls."""
        self.texts: list[str] = []
        """What the present item has written."""

    async def __aiter__(self) -> AsyncIterator["ListLoop"]:
        self._p[self._name] = []
        for loop in self._p._lists[-1:]:
            loop.values.append((self._name, self.items))
        for index in range(self._max):
            joiner = self.join if index else ""
            if index >= self._min and not await self._goes_on(joiner):
                return
            self._p.write(joiner)
            yield self

    @contextmanager
    def item(self) -> Iterator[None]:
        """An item is its one call's value, or a dict of its named calls, or else its text."""
        self.values, self.texts = [], []
        self._p._lists.append(self)
        try:
            yield
        finally:
            self._p._lists.pop()
        named = {name: value for name, value in self.values if name is not None}
        self.items.append(
            self.values[0][1] if len(self.values) == 1 else named or "".join(self.texts)
        )
        self._p[self._name] = list(self.items)

    async def _goes_on(self, joiner: str) -> bool:
        """Whether what the model would write next starts another item."""
        start = joiner + _first_word(self._opening)
        # A token carries the space before it, so the model seldom writes a trailing one alone.
        sign = start.rstrip(" ")
        ahead = await self._p._peek(max([len(start) + 1, *map(len, self._endings)]))
        if any(
            len(ending) > len(sign) and ahead.startswith(ending)
            for ending in self._endings
            if ending.strip()
        ):
            return False
        if sign.strip():
            return ahead.startswith(sign)
        # Blank space alone is no sign: the model must also write something on that line.
        return ahead.startswith(start) and ahead[len(start) :][:1] not in ("", "\n")


def _first_word(text: str) -> str:
    word = re.match(r"\s*\S{0,16}", text)
    return word[0] if word else ""
