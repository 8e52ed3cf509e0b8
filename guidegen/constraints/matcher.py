"""The seam between the engine and a constraint. Nothing behind it knows a model."""

from typing import Any, Protocol, runtime_checkable

from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Mask, Vocabulary


class Matcher(Protocol):
    """Follows one output through a constraint, in bytes, however they are cut into tokens.

    Every method raises ConstraintError if the constraint proves too complex to follow. The matcher
    then stays in place.
    """

    def allowed(self, healing_prefix: bytes = b"") -> Mask:
        """A new mask of the text tokens that may come next. No control token is among them.

        `healing_prefix` is healed prompt text, given only while nothing is consumed: a token must spell it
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
        """Short text that would make the consumed text valid, or None if none was found.

        It depends on the consumed text alone. Text is final once a closing after it fits.
        """


class Language(Protocol):
    """A checked constraint, which serves any model and any thread."""

    def matcher(self, vocabulary: Vocabulary) -> Matcher:
        """A matcher at the start of the text."""

    def value(self, text: str) -> Any:
        """What finished text stands for. Checks it apart from the matcher: ConstraintError."""

    def partial(self, text: str) -> Any:
        """What unfinished text stands for so far, or None. It only grows as `text` does."""


class Rejection(ConstraintError):
    """`value` refuses text that the matcher took. The engine tries other text in `span`."""

    def __init__(self, message: str, span: tuple[int, int] = (0, 0)) -> None:
        super().__init__(message)
        self.span = span


@runtime_checkable
class Validating(Protocol):
    """A Language that may run the caller's own checks on finished text."""

    @property
    def may_reject(self) -> bool:
        """Whether to expect a Rejection. If so, no text is final before its value is known."""
