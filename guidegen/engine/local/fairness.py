"""Keeping sequences with very slow masks or stops from holding up the others."""

import time
from collections.abc import Collection
from typing import Protocol, TypeVar

_SLOW_SECONDS = 0.02  # for one token. An ordinary one takes a hundredth of that.
_TURN_SECONDS = 0.2


class Effort:
    """What a sequence's last token cost the engine's thread, apart from the model."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.ended = 0.0
        self._started = 0.0

    @property
    def is_slow(self) -> bool:
        return self.seconds > _SLOW_SECONDS

    def start(self) -> None:
        self._started = time.thread_time()

    def stop(self) -> None:
        self.seconds, self.ended = time.thread_time() - self._started, time.monotonic()


class _Working(Protocol):
    effort: Effort


W = TypeVar("W", bound=_Working)


def resting(running: Collection[W]) -> set[W]:
    """Those that sit out the next pass. Slow ones take turns, with half of the time."""
    slow = sorted((one for one in running if one.effort.is_slow), key=lambda one: one.effort.ended)
    if not slow:
        return set()
    latest = slow[-1].effort
    if len(slow) < len(running) and time.monotonic() < latest.ended + max(
        latest.seconds, _TURN_SECONDS
    ):
        return set(slow)
    spent = 0.0
    while slow and spent < _TURN_SECONDS:
        spent += slow.pop(0).effort.seconds
    return set(slow)
