"""Matching the name of a column or a field, whatever its case and spacing."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from guidegen.errors import InputError


def column_key(name: str) -> str:
    """Return a name without its case and spacing, so that `Due Date` matches `due_date`."""
    return _key(name[:200])


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s\-\u200b\ufeff]+", " ", plain).strip().replace(" ", "_")


def find_column(name: str, columns: Collection[str]) -> str | None:
    """Return the column that is `name`, or else the only one with the same `column_key`."""
    if name in columns:
        return name
    found = [column for column in columns if column_key(column) == column_key(name)]
    if len(found) > 1:
        raise InputError(f'Both "{found[0]}" and "{found[1]}" could be "{name}". Rename one.')
    return found[0] if found else None
