"""What Lark and GBNF share: named rules made of alternatives, series, groups and repeats."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import ClassVar

from guidegen.constraints.grammar.expressions import Expression, Rules, either, repeat, series
from guidegen.errors import ConstraintError

MAX_LENGTH = 250_000
MAX_NESTING = 30
_MAX_COUNT = 1_000_000

_REPEATS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_CLOSERS = {"(": ")", "[": "]"}
_HINTS = {
    "'": 'Strings take double quotes, as in "text".',
    "<": "A grammar describes text, so it cannot name a control token or a token id. "
    'For these characters as text, quote them: "<b>".',
}


@dataclass(frozen=True, slots=True)
class Word:
    kind: str
    text: str
    line: int
    starts_line: bool


class Reader(ABC):
    """Reads a grammar into `rules`. Each error has its line, in `origin`."""

    WORDS: ClassVar[re.Pattern[str]]
    """Each named group is a kind of word. `skip`, `head`, `count` and `mark` are known here."""
    HINTS: ClassVar[dict[str, str]]
    """The likely fix for a word that is out of place, by how it starts."""
    ROOT: ClassVar[str]
    EXAMPLE: ClassVar[str]
    IMPORTABLE: ClassVar[Container[str]] = ()

    def __init__(self, text: str, origin: str) -> None:
        self.rules: Rules = {}
        self.lines: dict[str, int] = {}
        self.terminals: set[str] = set()
        self.ignored: list[Expression] = []
        self._origin = origin
        if len(text) > MAX_LENGTH:
            raise self.error(1, f"The grammar is longer than {MAX_LENGTH:,} characters.")
        self._words = self._scan(text)
        self.ahead = next(self._words)
        self._depth = 0

    def read(self) -> None:
        while self.ahead.kind != "end":
            self.statement(self.take())

    @abstractmethod
    def statement(self, word: Word) -> None:
        """Read the definition or directive that starts with `word`."""

    @abstractmethod
    def atom(self, word: Word) -> Expression:
        """Read the name, literal or class that starts with `word`."""

    def error(self, line: int, message: str) -> ConstraintError:
        return ConstraintError(message).at(f"{self._origin}:{line}")

    def unexpected(self, word: Word, remedy: str = "") -> ConstraintError:
        hints = (_HINTS | self.HINTS).items()
        hint = next((hint for start, hint in hints if word.text.startswith(start)), remedy)
        what = f"`{word.text[:40]}`" if word.text else "the end of the grammar"
        hint = hint or f"A rule starts a line and looks like: {self.EXAMPLE}"
        return self.error(word.line, f"Did not expect {what}. {hint}")

    def take(self) -> Word:
        word, self.ahead = self.ahead, next(self._words, self.ahead)
        return word

    def skip(self, mark: str) -> bool:
        return self.ahead.kind == "mark" and self.ahead.text == mark and bool(self.take())

    def define(self, name: str, line: int, body: Expression) -> None:
        if name in self.rules:
            raise self.error(
                line,
                f'"{name}" is already defined on line {self.lines[name]}. Join the two with |.',
            )
        self.rules[name], self.lines[name] = body, line

    def alternatives(self) -> Expression:
        options = [self.series()]
        while self.skip("|"):
            options.append(self.series())
        return either(options)

    def series(self) -> Expression:
        parts: list[Expression] = []
        while not (
            self.ahead.kind in ("end", "head", "alias")
            or self.ahead.text in ("|", ")", "]")
            or (self.ahead.starts_line and self.ahead.kind == "directive")
            or (self.ahead.starts_line and parts and not self._depth)
        ):
            word = self.take()
            parts.append(self._repeats(self._group(word) if word.text == "(" else self.atom(word)))
        return series(parts)

    def _group(self, opener: Word) -> Expression:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(
                opener.line, f"Groups nest more than {MAX_NESTING} deep. Make one of them a rule."
            )
        body = self.alternatives()
        if not self.skip(_CLOSERS[opener.text]):
            raise self.error(
                opener.line, f"A {opener.text} is never closed. Add its {_CLOSERS[opener.text]}."
            )
        self._depth -= 1
        return body

    def _repeats(self, body: Expression) -> Expression:
        for _ in range(3):
            if self.ahead.kind == "count":
                body = repeat(body, *self._counts(self.take()))
            elif self.ahead.text in _REPEATS:
                body = repeat(body, *_REPEATS[self.take().text])
            else:
                break
        return body

    def _counts(self, word: Word) -> tuple[int, int | None]:
        numbers = [text.strip("~{} \t") for text in re.split(r",|\.\.", word.text)]
        if any(float(text or 0) > _MAX_COUNT for text in numbers):
            raise self.error(word.line, f"A repeat count is over {_MAX_COUNT:,}. Use * or +.")
        least, most = int(float(numbers[0] or 0)), int(float(numbers[-1])) if numbers[-1] else None
        if most is not None and most < least:
            raise self.error(word.line, f"In `{word.text}`, put the smaller count first.")
        return least, most

    def _scan(self, text: str) -> Iterator[Word]:
        line, starts_line = 1, True
        for found in self.WORDS.finditer(text):
            if found.lastgroup != "skip":
                yield Word(found.lastgroup or "other", found[0], line, starts_line)
                starts_line = False
            elif "\n" in found[0]:
                starts_line = True
            line += found[0].count("\n")
        yield Word("end", "", line, True)
