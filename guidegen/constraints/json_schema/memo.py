"""A cache of bounded size, for results whose keys depend on what a model writes."""

from collections.abc import Callable
from typing import TypeVar

_Key = TypeVar("_Key")
_Answer = TypeVar("_Answer")


class Memo(dict[_Key, _Answer]):
    """A dict that computes a missing value from its key, and empties itself when it is full.

    It needs no lock: a value depends on its key alone, so threads that race only repeat some work.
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
