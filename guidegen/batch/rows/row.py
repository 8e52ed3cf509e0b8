"""A row of input, and what readers are told about the rows that they should find."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from guidegen.errors import InputError, suggest

FileFormat = Literal["csv", "json", "xlsx", "text", "lines"]

_COLUMNS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Row:
    """`cells` has the columns under the file's own names. A row with an `error` is not run."""

    place: str
    cells: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    file: str | None = None
    """Set where the rows come from several files."""

    def pick(self, names: Iterable[str]) -> dict[str, Any]:
        """The cells that `names` stand for, under those names."""
        columns = {name: find_column(name, self.cells) for name in names}
        return {name: self.cells[found] for name, found in columns.items() if found is not None}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """`names` are the columns that will be used. A file that is one text fills the first.

    `note` is told of each guess, and of all that is left out.
    """

    names: tuple[str, ...]
    note: Callable[[str], None]
    kind: FileFormat | None = None
    encoding: str | None = None
    sheet: str | None = None
    remedy: str = ""
    """What to do about a missing column."""

    def count_in(self, columns: Iterable[str]) -> int:
        """How many of the names are among `columns`."""
        return len(set(map(column_key, self.names)).intersection(map(column_key, columns)))

    def missing_from(self, columns: Collection[str]) -> InputError:
        wanted = " or ".join(f'"{name}"' for name in self.names)
        if not columns:
            return InputError(f"There is no column {wanted}, and no other. {self.remedy}".strip())
        shown = ", ".join(repr(column[:40]) for column in list(columns)[:_COLUMNS_SHOWN])
        more = ", ..." if len(columns) > _COLUMNS_SHOWN else ""
        hint = suggest(self.names[0], columns)
        message = f"There is no column {wanted}.{hint} The columns are {shown}{more}."
        return InputError(f"{message} {self.remedy}".strip())


def column_key(name: str) -> str:
    """What is left of a name without its case and spacing: `Due Date` is `due_date`."""
    return _key(name[:200])


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s\-\u200b\ufeff]+", " ", plain).strip().replace(" ", "_")


def find_column(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    found = [column for column in columns if column_key(column) == column_key(name)]
    if len(found) > 1:
        raise InputError(f'Both "{found[0]}" and "{found[1]}" could be "{name}". Rename one.')
    return found[0] if found else None
