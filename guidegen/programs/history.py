"""The turns that a transcript has shown the model so far."""

from dataclasses import dataclass, field, replace
from typing import Any

from guidegen.records.calls import Segment, Turn


@dataclass(slots=True)
class History:
    """The closed turns, and the role, text and other message keys of the open one."""

    closed: list[Turn] = field(default_factory=list)
    role: str | None = None
    segments: list[Segment] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    cached_encoding: Any = None
    """The engine's tokenisation up to the last call, which spares the next call that work."""

    def turns(self) -> tuple[Turn, ...]:
        return (*self.closed, self._open_turn())

    def begin_turn(self, role: str | None, extras: dict[str, Any]) -> None:
        turn = self._open_turn()
        if turn.role or turn.text.strip():  # Blank lines between role blocks are only layout.
            self.closed.append(turn)
        self.role, self.segments, self.extras = role, [], extras

    def copy(self) -> "History":
        return replace(self, closed=list(self.closed), segments=list(self.segments))

    def _open_turn(self) -> Turn:
        return Turn(self.role, tuple(self.segments), self.extras)
