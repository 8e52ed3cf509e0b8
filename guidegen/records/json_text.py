"""Where a part of a value stands in its JSON text."""

import json
import re
from collections.abc import Iterable, Iterator

_decode = json.JSONDecoder().raw_decode
_SEPARATORS = re.compile(r"[\s,:]*")


def span_of(text: str, path: Iterable[str | int]) -> tuple[int, int]:
    """Steps that lead nowhere are passed over: pydantic names a union's classes in its paths."""
    start, end = _skip(text, 0), len(text)
    for step in path:
        start, end = next(
            (span for key, span in _members(text, start) if key == step), (start, end)
        )
    return start, end


def parts_of(
    text: str, path: tuple[str | int, ...] = (), span: tuple[int, int] | None = None
) -> Iterator[tuple[tuple[str | int, ...], int, int, bool]]:
    """Each value's path, start and end, and whether it has no members. Containers come first."""
    start, end = span or (_skip(text, 0), len(text.rstrip()))
    members = list(_members(text, start))
    yield path, start, end, not members
    for key, within in members:
        yield from parts_of(text, (*path, key), within)


def _members(text: str, start: int) -> Iterator[tuple[str | int, tuple[int, int]]]:
    at, index = _skip(text, start + 1), 0
    while text[start] in "[{" and text[at] not in "]}":
        key, at = _decode(text, at) if text[start] == "{" else (index, at)
        at = _skip(text, at)
        end = _decode(text, at)[1]
        yield key, (at, end)
        at, index = _skip(text, end), index + 1


def _skip(text: str, at: int) -> int:
    found = _SEPARATORS.match(text, at)
    return found.end() if found else at
