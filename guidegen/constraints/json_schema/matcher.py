"""The `Matcher` for JSON: the current cursor, and earlier ones to roll back to."""

from guidegen.constraints.json_schema.cursors.cursor import Cursor, read
from guidegen.constraints.json_schema.token_masks import TokenMasks
from guidegen.text.vocabulary import Mask

_RECENT = 64
"""How many of the latest cursors are always kept."""
_CHECKPOINT_BYTES = 256
"""Older cursors are kept at least this far apart. A rollback re-reads the text from one."""
_MAX_FORCED_BYTES = 4096


class JsonMatcher:
    """Follows one output through a schema. See `Matcher` for what each method promises."""

    def __init__(self, start: Cursor, masks: TokenMasks, is_flexible: bool) -> None:
        self._masks = masks
        self._is_flexible = is_flexible
        self._text = bytearray()
        self._cursor = start
        self._history = [(0, start)]
        """The kept cursors, each with the length of the text that led to it."""

    def allowed(self, healing_prefix: bytes = b"") -> Mask:
        return self._masks.allowed(self._cursor, healing_prefix, self._is_flexible)

    def forced(self) -> bytes:
        cursor: Cursor | None = self._cursor
        text = b""
        while cursor and not cursor.can_end() and len(text) < _MAX_FORCED_BYTES:
            piece = cursor.forced()
            cursor = read(cursor, piece) if piece else None
            text += piece if cursor else b""
        return text

    def can_end(self) -> bool:
        return self._cursor.can_end()

    def consume(self, data: bytes) -> bool:
        cursor = read(self._cursor, data)
        if cursor is None:
            return False
        self._text += data
        self._cursor, history = cursor, self._history
        history.append((len(self._text), cursor))
        if (
            len(history) > _RECENT
            and history[-_RECENT][0] - history[-_RECENT - 1][0] < _CHECKPOINT_BYTES
        ):
            del history[-_RECENT]
        return True

    def rollback(self, count: int) -> None:
        length = len(self._text) - count
        while self._history[-1][0] > length:
            self._history.pop()
        kept, self._cursor = self._history[-1]
        again = bytes(self._text[kept:length])
        del self._text[kept:]
        if again:
            self.consume(again)

    def closing(self) -> bytes | None:
        return self._cursor.closing()
