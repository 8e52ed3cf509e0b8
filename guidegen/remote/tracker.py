"""Follows a server's text through the constraint: where its value ends, and how to close it."""

from collections.abc import Iterable

from guidegen.constraints import Language
from guidegen.text.vocabulary import byte_vocabulary

BYTES = byte_vocabulary()


class Follower:
    """Lengths are in characters.

    A model that `is_free` of the constraint goes on after its value. That ends at a line break, or
    where it can have no more and the word does too.
    """

    def __init__(self, language: Language, followed_by: Iterable[str], is_free: bool) -> None:
        self._is_free = is_free
        self._matcher = language.matcher(BYTES)
        self._starts = {text[:1] for text in followed_by} | ({"\n"} if is_free else set())
        self._length = 0
        self._end: int | None = None
        self.is_lost = False
        """Whether the text has left the constraint. Nothing after that is read."""

    @property
    def final(self) -> int:
        """How much of the text belongs to the value, whatever comes next."""
        return self._length if self._end is None else self._end

    @property
    def may_have_ended(self) -> bool:
        """Whether a follower has started after a valid value. `final` is then the longest one."""
        return self._end is not None

    def extend(self, text: str) -> None:
        matcher = self._matcher
        for character in "" if self.is_lost else text:
            if character in self._starts and matcher.can_end():
                self._end = self._length
            if not matcher.consume(character.encode()):
                if self._is_free and not character.isalnum() and self.is_complete():
                    self._end = self._length
                self.is_lost = True
                return
            self._length += 1
            if self._end is not None and matcher.can_end():
                self._end = self._length

    def is_complete(self) -> bool:
        """Whether the constraint allows nothing more."""
        return self._matcher.can_end() and not self._matcher.allowed().any()

    def closing(self) -> str | None:
        """What makes a valid value of the first `final` characters."""
        closing = b"" if self.may_have_ended else self._matcher.closing()
        return None if closing is None else closing.decode()
