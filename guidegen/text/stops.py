"""Stop strings and stop regexes, found in the same place however the text is cut into tokens."""

import time
from dataclasses import dataclass
from functools import lru_cache

import regex

from guidegen.errors import ConstraintError
from guidegen.text.stop_sizes import check_size

SEARCH_SECONDS = 1.0
"""The longest that the searches of one output may take, beyond their allowance."""
_ALLOWANCE = 0.005  # seconds for each token. Searches hold up every sequence in the batch.

_PIECES = regex.compile(
    r"""(?sx)
    \\. | \[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*\] | \(\?\#[^)]*\)  # whole, with any `$` inside
    | (?P<repeat> \)(?:[*+]|\{\d*,\d*\})[?+]? | (?:[*+]|\{\d*,\d*\})\? )  # of a group, or lazy
    | \$
    """
)
_LOOKS_AHEAD = {r"\b", r"\B", r"\m", r"\M", r"\Z", r"\z"}
_NOT_STREAMABLE = {r"\G", r"\K"}


@dataclass(frozen=True, slots=True)
class Stop:
    """A pattern, and a probe that matches partially wherever more text could change its match."""

    pattern: regex.Pattern[str]
    probe: regex.Pattern[str]


@lru_cache(maxsize=256)
def compile_stops(strings: tuple[str, ...], regexes: tuple[str, ...]) -> tuple[Stop, ...]:
    """Of matches that start at one place, the shortest string wins, then the first regex."""
    if "" in strings or "" in regexes:
        raise ConstraintError("A stop is empty, so it would match at once. Give it some text.")
    check_size(regexes)
    literal = ["|".join(map(regex.escape, sorted(strings, key=len)))] if strings else []
    return tuple(_compile(source) for source in (*literal, *regexes))


def _compile(source: str) -> Stop:
    try:
        pattern = regex.compile(source)
        if pattern.flags & regex.REVERSE or _NOT_STREAMABLE & {
            m[0] for m in _PIECES.finditer(source)
        }:
            raise ConstraintError(
                f"The stop regex {source!r} uses \\G, \\K or (?r), which a stream cannot follow. "
                "Use a look-behind instead."
            )
        end_of_comment = "\n" if pattern.flags & regex.VERBOSE else ""
        body = _PIECES.sub(_wait_at_end, source) + end_of_comment
        return Stop(pattern, regex.compile(f"(?>{body})(*FAIL)", pattern.flags))
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise ConstraintError(f"The stop regex {source!r} is invalid: {error}.") from error


def _wait_at_end(piece: regex.Match[str]) -> str:
    """Make a piece ask for one more character where it stands at the end of the text so far."""
    if piece["repeat"]:  # Such a repeat gives up at the end without reporting a partial match.
        return rf"{piece[0]}(?:\Z[\s\S]|)"
    if piece[0] == "$":
        return r"(?:\n?\Z[\s\S]|$)"
    return rf"(?:\Z[\s\S]|{piece[0]})" if piece[0] in _LOOKS_AHEAD else piece[0]


class StopScanner:
    """Reads one output as it grows. Text before `safe` can no longer be part of a stop."""

    def __init__(self, stops: tuple[Stop, ...]) -> None:
        self._stops = stops
        self._text = ""
        self._seconds_left = SEARCH_SECONDS
        self.safe = 0
        self.found: str | None = None
        """The text that matched, which starts at `safe`."""

    def extend(self, text: str) -> None:
        self._text += text
        self._seconds_left = min(self._seconds_left + _ALLOWANCE, SEARCH_SECONDS)
        self._scan(is_last=False)

    def finish(self) -> None:
        """No more text will come, so what was held back is either a stop or safe."""
        if self.found is None:
            self._scan(is_last=True)

    def _scan(self, is_last: bool) -> None:
        earliest, found = len(self._text) + 1, None
        for stop in self._stops:
            match = self._search(stop.pattern)
            undecided = None if is_last else self._search(stop.probe, partial=True)
            if undecided and not (match and match.start() < undecided.start()):
                start, text = undecided.start(), None
            elif match:
                start, text = match.start(), match[0]
            else:
                continue
            if start < earliest:
                earliest, found = start, text
        self.safe, self.found = min(earliest, len(self._text)), found

    def _search(
        self, pattern: regex.Pattern[str], partial: bool = False
    ) -> regex.Match[str] | None:
        started, timeout = time.thread_time(), max(self._seconds_left, 0)
        try:
            return pattern.search(
                self._text, self.safe, partial=partial, concurrent=False, timeout=timeout
            )
        except TimeoutError:
            raise ConstraintError(
                f"A stop regex backtracked for more than {SEARCH_SECONDS:g} s on "
                f"{self._text[-40:]!r}. Avoid repeats of overlapping parts, such as (a|aa)+."
            ) from None
        finally:
            self._seconds_left -= time.thread_time() - started
