"""What every cursor and every slot can do, and the cursors that know nothing of a schema."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Protocol

from guidegen.constraints.json_schema.cursors.layout import MAX_SPACES, SPACES, JsonLayout

BYTES = [bytes([byte]) for byte in range(256)]
FOLLOW_LEVELS = 4


class Cursor:
    """A place in the text. From nearly every one, some text leads to a valid value."""

    __slots__ = ()

    @abstractmethod
    def step(self, byte: int) -> "Cursor | None":
        """The place after `byte`, or None if it may not come."""

    @abstractmethod
    def next_bytes(self) -> Iterable[int]:
        """Every byte that may come, and perhaps some that may not."""

    @abstractmethod
    def closing(self) -> bytes | None:
        """Short text that ends the whole value from here."""

    def can_end(self) -> bool:
        return False

    def forced(self) -> bytes:
        """Some of the bytes that must come."""
        only = b""
        for byte in self.next_bytes():
            if self.step(byte):
                if only:
                    return b""
                only = BYTES[byte]
        return only

    def read_some(self, data: bytes, at: int) -> "tuple[Cursor | None, int]":
        """Read one byte or more from `at`. Gives the cursor, and the index of the next byte."""
        return self.step(data[at]), at + 1


def read(cursor: Cursor | None, data: bytes) -> Cursor | None:
    at = 0
    while cursor and at < len(data):
        cursor, at = cursor.read_some(data, at)
    return cursor


FollowSet = tuple[tuple[bytes | None, bytes | None], ...]
"""What can follow a value, for the nearest containers: the text to go on, and the text to end."""


class ValueSlot(Protocol):
    """Where a key or a value goes."""

    @property
    def follow_set(self) -> FollowSet: ...

    def fill(self, value: Any) -> Cursor | None:
        """The place after `value`, or None if it does not fit."""

    def closing_after(self, value: Any) -> bytes | None: ...


class AtEnd(Cursor):
    __slots__ = ()

    def step(self, byte: int) -> None:
        return None

    def next_bytes(self) -> bytes:
        return b""

    def closing(self) -> bytes:
        return b""

    def can_end(self) -> bool:
        return True


class FixedText(Cursor):
    """Text that must come, and then another cursor."""

    __slots__ = ("_text", "_then")

    def __init__(self, text: bytes, then: Cursor) -> None:
        self._text = text
        self._then = then

    def step(self, byte: int) -> Cursor | None:
        return fixed(self._text[1:], self._then) if byte == self._text[0] else None

    def next_bytes(self) -> bytes:
        return self._text[:1]

    def closing(self) -> bytes | None:
        return joined(self._text, self._then.closing())

    def forced(self) -> bytes:
        return self._text

    def read_some(self, data: bytes, at: int) -> tuple[Cursor | None, int]:
        if data.startswith(self._text, at):
            return self._then, at + len(self._text)
        return self.step(data[at]), at + 1


class OptionalSpace(Cursor):
    """Up to `room` bytes of white space, and then another cursor."""

    __slots__ = ("_room", "then")

    def __init__(self, room: int, then: Cursor) -> None:
        self._room = room
        self.then = then

    def step(self, byte: int) -> Cursor | None:
        if byte not in SPACES:
            return self.then.step(byte)
        return OptionalSpace(self._room - 1, self.then) if self._room > 1 else self.then

    def next_bytes(self) -> Iterable[int]:
        return [*SPACES, *self.then.next_bytes()]

    def closing(self) -> bytes | None:
        return self.then.closing()


class UnionCursor(Cursor):
    """Several readings of one string. Whichever ends it gives the same place."""

    __slots__ = ("alternatives",)

    def __init__(self, alternatives: list[Cursor]) -> None:
        self.alternatives = alternatives

    def step(self, byte: int) -> Cursor | None:
        return union_cursor([alternative.step(byte) for alternative in self.alternatives])

    def next_bytes(self) -> Iterable[int]:
        return {byte for alternative in self.alternatives for byte in alternative.next_bytes()}

    def closing(self) -> bytes | None:
        closings = (alternative.closing() for alternative in self.alternatives)
        return next((text for text in closings if text is not None), None)

    def forced(self) -> bytes:
        firsts = {alternative.forced()[:1] for alternative in self.alternatives}
        return firsts.pop() if len(firsts) == 1 else b""


class InString(Cursor):
    """A cursor that may be one of several readings."""

    __slots__ = ()


def union_cursor(alternatives: Iterable[Cursor | None]) -> Cursor | None:
    alive = [alternative for alternative in alternatives if alternative]
    if len(alive) > 1 and isinstance(alive[0], InString):
        return UnionCursor(alive)
    return alive[0] if alive else None


def fixed(text: bytes, then: Cursor) -> Cursor:
    return FixedText(text, then) if text else then


def spaced(layout: JsonLayout, then: Cursor) -> Cursor:
    return OptionalSpace(MAX_SPACES, then) if layout.is_flexible else then


def joined(head: bytes, tail: bytes | None) -> bytes | None:
    return None if tail is None else head + tail
