"""The `pattern` and `format` keywords as atoms."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs
import regex

from guidegen.constraints.json_schema.formula import TRUE, Formula, truth
from guidegen.constraints.json_schema.strings import threads
from guidegen.constraints.json_schema.strings.syntax import START, Behind, Ranges, Tree

_PARTIAL_MATCH_SECONDS = 0.05


class Pattern:
    """A set of strings: `source` steers generation, and `test` says what belongs to it."""

    def __init__(self, source: str, schema: dict[str, str]) -> None:
        self._source = source
        self._schema = schema

    @cached_property
    def test(self) -> Any:
        return jsonschema_rs.validator_for(self._schema, validate_formats=True).is_valid

    @cached_property
    def tree(self) -> Tree:
        return Tree(self._source)

    @cached_property
    def start(self) -> threads.Threads:
        return threads.start(self.tree.root)

    @cached_property
    def character_sets(self) -> frozenset[Ranges]:
        return frozenset(test.ranges for test in threads.character_tests(self.tree.root))

    @cached_property
    def looks_behind(self) -> bool:
        tests = threads.character_tests(self.tree.root)
        return any(isinstance(test, Behind) and test is not START for test in tests)

    def could_match(self, text: str) -> bool:
        """Whether a match can still come of `text`. For what the tree cannot say."""
        if self._partial is None:
            return True
        try:
            return bool(self._partial.search(text, partial=True, timeout=_PARTIAL_MATCH_SECONDS))
        except TimeoutError:
            return True

    @cached_property
    def _partial(self) -> "regex.Pattern[str] | None":
        try:
            return regex.compile(regex.sub(r"\\k<(\w+)>", r"\\g<\1>", self._source), regex.ASCII)
        except regex.error:
            return None


@dataclass(frozen=True, slots=True)
class Matches(Formula):
    pattern: Pattern
    positive: bool = True

    def holds(self, value: Any) -> bool:
        return bool(self.pattern.test(value)) == self.positive

    def negated(self) -> Formula:
        return Matches(self.pattern, not self.positive)

    def running(self) -> Formula:
        """This test at the start of a text. It is too lenient where the pattern is not exact."""
        if not self.positive and not self.pattern.tree.is_exact:
            return TRUE
        return _running(self.pattern, self.pattern.start, self.positive)


@dataclass(frozen=True, slots=True)
class Running(Formula):
    """A test of the rest of a text, part of the way through a pattern."""

    pattern: Pattern
    threads: threads.Threads
    positive: bool

    def holds(self, value: Any) -> bool:
        if value:
            return self.after(ord(value[0])).holds(value[1:])
        return threads.accepts(self.threads) == self.positive

    def negated(self) -> Formula:
        return Running(self.pattern, self.threads, not self.positive)

    def after(self, character: int) -> Formula:
        previous = character if self.pattern.looks_behind else 0
        after = threads.advance(self.threads, character, previous)
        return _running(self.pattern, after, self.positive)


def _running(pattern: Pattern, current: threads.Threads, positive: bool) -> Formula:
    if not current or threads.MATCHED in current:
        return truth(bool(current) == positive)
    return Running(pattern, current, positive)


@lru_cache(maxsize=256)
def matches(source: str) -> Formula:
    return Matches(Pattern(source, {"pattern": source}))
