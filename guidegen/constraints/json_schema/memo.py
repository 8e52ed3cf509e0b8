"""A bounded memory of answers, for work that depends on what models write."""

from collections.abc import Callable
from typing import TypeVar

_Key = TypeVar("_Key")
_Answer = TypeVar("_Answer")


class Memo(dict[_Key, _Answer]):
    """Computes what it lacks, and starts afresh when full.

    Answers depend on their keys alone, so threads that race only repeat some work.
    """

    __slots__ = ("_compute", "_limit")

    def __init__(self, compute: Callable[[_Key], _Answer], limit: int = 2048) -> None:
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: _Key) -> _Answer:
        answer = self._compute(key)
        if len(self) >= self._limit:
            self.clear()
        self[key] = answer
        return answer
