"""The seam between the engine and a constraint. Nothing behind it knows a model."""

from typing import Any, Protocol

from guidegen.text.vocabulary import Mask, Vocabulary


class Matcher(Protocol):
    """Follows one output through a constraint, in bytes, however they are cut into tokens.

    Every method raises ConstraintError if the constraint proves too complex to follow.
    """

    def allowed(self, lead: bytes = b"") -> Mask:
        """A new mask of the text tokens that may come next. No control token is among them.

        `lead` is healed prompt text, given only while nothing is consumed: a token must spell it
        before it reaches the constraint. Where `lead + forced()` is not empty, tokens that end
        within it may be left out. The mask may be too wide, since `consume` has the last word.
        """

    def forced(self) -> bytes:
        """Bytes that every valid continuation starts with. Empty where the text can end."""

    def can_end(self) -> bool:
        """Whether the text consumed is valid as it stands."""

    def consume(self, data: bytes) -> bool:
        """Advance by `data`, or veto it: return False and stay in place."""

    def rollback(self, count: int) -> None:
        """Take back the last `count` bytes."""

    def closing(self) -> bytes | None:
        """Short text that would make the consumed text valid, or None if none was found."""


class Language(Protocol):
    """A checked constraint, which serves any model and any thread."""

    def matcher(self, vocabulary: Vocabulary) -> Matcher:
        """A matcher at the start of the text."""

    def value(self, text: str) -> Any:
        """What finished text stands for. Checks it apart from the matcher: ConstraintError."""

    def partial(self, text: str) -> Any:
        """What unfinished text stands for so far, or None. It only grows as `text` does."""
