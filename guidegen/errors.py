"""The errors that guidegen raises. Each message gives the place, the cause and the remedy."""

import difflib
from collections.abc import Iterable
from typing import Self


class GuidegenError(Exception):
    """The base of every error here."""

    site: str | None = None
    """The program's line, such as `triage.j2:7`."""
    place: str | None = None
    """Where in a file, schema or grammar the fault is."""

    def at(self, place: str | None) -> Self:
        """Say where the fault is, unless a nearer place is known already."""
        self.place = self.place or place
        return self

    def inside(self, site: str | None) -> Self:
        """Say which line of a program met the fault, unless a nearer one is known already."""
        self.site = self.site or site
        return self

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.site, self.place, super().__str__()]))


class TemplateError(GuidegenError):
    """A program or a chat template cannot be compiled or rendered."""


class ConstraintError(GuidegenError):
    """A regex, schema, grammar, option list or stop is invalid or cannot be met."""


class BudgetError(GuidegenError):
    """No valid value fits in `max_tokens`. `partial_text` is what had been written."""

    def __init__(self, message: str, partial_text: str = "") -> None:
        super().__init__(message)
        self.partial_text = partial_text


class DeadlineError(BudgetError, TimeoutError):
    """A run took longer than its `timeout`."""


class ContextError(GuidegenError):
    """A prompt does not fit in the model's context."""


class ModelError(GuidegenError):
    """A model cannot be loaded, or failed while it ran."""


class ServerError(ModelError):
    """A server is out of reach, refused, or broke off. `status` is HTTP's, if it gave one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class InputError(GuidegenError):
    """An argument, an input value or an input file is wrong."""


class UndefinedError(TemplateError, InputError):
    """A program uses a name that has no value. The fault may be the program's or the input's."""


class BudgetWarning(UserWarning):
    """A value's end was filled in, to keep it valid within its token budget."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to `word`, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def describe(error: BaseException) -> str:
    """Somebody else's exception, as a clause for one of our messages."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
