"""The `pattern` and `format` keywords as atoms."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs
import regex

from guidegen.constraints.code_points import Ranges
from guidegen.constraints.json_schema.formula import TRUE, Formula, truth
from guidegen.constraints.json_schema.strings import nfa
from guidegen.constraints.json_schema.strings.syntax import (
    ANY,
    START,
    Behind,
    Chars,
    Item,
    Tree,
    walk,
)

_SEARCH_SECONDS = 0.05
_MOST_REPEATS = 100_000
_BEGUN: nfa.Past = frozenset([ANY])


class Pattern:
    """A set of strings: `source` steers generation, and `test` says what belongs to it."""

    def __init__(self, source: str, schema: dict[str, str]) -> None:
        self._source = source
        self._schema = schema
        self._has_second_opinion = "format" not in schema

    @cached_property
    def test(self) -> Any:
        return jsonschema_rs.validator_for(self._schema, validate_formats=True).is_valid

    @cached_property
    def tree(self) -> Tree:
        return Tree(self._source)

    @cached_property
    def character_sets(self) -> frozenset[Ranges]:
        return frozenset(item.ranges for item in walk(self.tree.root) if isinstance(item, Chars))

    @cached_property
    def sought_behind(self) -> list[Item]:
        tests = (item for item in walk(self.tree.root) if isinstance(item, Behind))
        return list(dict.fromkeys(test.item for test in tests if test is not START))

    def past(self, lookouts: tuple[nfa.Threads, ...]) -> nfa.Past:
        pairs = zip(self.sought_behind, lookouts, strict=True)
        return frozenset(item for item, lookout in pairs if nfa.ARRIVED in lookout)

    def is_disputed(self, text: str, verdict: bool) -> bool:
        """Whether Python's `\\w`, `\\s`, `.` or `$` would give another verdict than ECMA-262's."""
        if (text.isascii() and text.isprintable()) or not self._has_second_opinion:
            return False
        found = _search(self._source, 0, text, partial=False)
        if found is None:  # It backtracks too long, and asking again would stall every run.
            self._has_second_opinion = False
        return found is (not verdict)

    def could_match(self, text: str) -> bool:
        """Whether a match can still come of `text`. For what the tree cannot say."""
        return _search(self._source, regex.ASCII, text, partial=True) is not False


def _search(source: str, flags: int, text: str, *, partial: bool) -> bool | None:
    """What the `regex` package finds, or None if it cannot tell."""
    compiled = _compiled(source, flags)
    try:
        return compiled and bool(compiled.search(text, partial=partial, timeout=_SEARCH_SECONDS))
    except TimeoutError:
        return None


@lru_cache(maxsize=256)
def _compiled(source: str, flags: int) -> "regex.Pattern[str] | None":
    counts = [int(count) for count in regex.findall(r"\{(\d{1,9})", source)]
    if math.prod(filter(None, counts)) > _MOST_REPEATS:  # That package spells repeats out.
        return None
    try:
        return regex.compile(regex.sub(r"\\k<(\w+)>", r"\\g<\1>", source), flags)
    except regex.error:
        return None


@dataclass(frozen=True, slots=True)
class Matches(Formula):
    """A text on which validators disagree neither matches nor fails to, so it is never written."""

    pattern: Pattern
    positive: bool = True

    def holds(self, value: Any) -> bool:
        verdict = bool(self.pattern.test(value))
        return verdict == self.positive and not self.pattern.is_disputed(value, verdict)

    def negated(self) -> Formula:
        return Matches(self.pattern, not self.positive)

    def running(self) -> Formula:
        """This test at the start of a text. It is too lenient where the pattern is not exact."""
        pattern = self.pattern
        if not self.positive and not pattern.tree.is_exact:
            return TRUE
        lookouts = tuple(map(nfa.lookout, pattern.sought_behind))
        start = nfa.start(pattern.tree.root, pattern.past(lookouts))
        return Running(pattern, start, lookouts, self.positive).simplified()


@dataclass(frozen=True, slots=True)
class Running(Formula):
    """A test of the rest of a text, part of the way through a pattern."""

    pattern: Pattern
    paths: nfa.Threads
    lookouts: tuple[nfa.Threads, ...]
    positive: bool

    def holds(self, value: Any) -> bool:
        if value:
            return self.after(ord(value[0])).holds(value[1:])
        return nfa.accepts(self.paths) == self.positive

    def negated(self) -> Formula:
        return Running(self.pattern, self.paths, self.lookouts, not self.positive)

    def after(self, character: int) -> Formula:
        lookouts = tuple(nfa.advance(one, character, _BEGUN) for one in self.lookouts)
        past = _BEGUN | self.pattern.past(lookouts) if lookouts else _BEGUN
        paths = nfa.advance(self.paths, character, past)
        return Running(self.pattern, paths, lookouts, self.positive).simplified()

    def simplified(self) -> Formula:
        if not self.paths or nfa.MATCHED in self.paths:
            return truth(bool(self.paths) == self.positive)
        return self


@lru_cache(maxsize=256)
def matches(source: str) -> Formula:
    return Matches(Pattern(source, {"pattern": source}))
