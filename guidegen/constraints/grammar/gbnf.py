"""Reads GBNF, the grammar format of llama.cpp."""

import re
from typing import ClassVar

from guidegen.constraints.code_points import (
    LAST_CHARACTER,
    Range,
)
from guidegen.constraints.grammar.expressions import (
    Expression,
    Reference,
    characters,
    literal,
)
from guidegen.constraints.grammar.syntax import Reader, Word

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_LETTERS = re.compile(f"{_ESCAPE}|.", re.DOTALL)
_RANGES = re.compile(f"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class GbnfReader(Reader):
    ROOT = "root"
    EXAMPLE = 'root ::= "yes" | "no"'
    WORDS = re.compile(
        r"""(?P<skip>\s+|\#.*)
        | (?P<head>[\w-]++[ \t]*+::=)
        | (?P<name>[\w-]+)
        | (?P<string>"(?:\\.|[^"\\])*+")
        | (?P<set>\[(?:\\.|[^\]\\])*+\])
        | (?P<count>\{[ ]*+(?:[0-9]++[ ]*+(?:,[ ]*+[0-9]*+)?|,[ ]*+[0-9]++)[ ]*+\})
        | (?P<mark>[|()?*+.])
        | !?<[^>\s]*+>? | ["\[].* | .""",
        re.VERBOSE,
    )
    HINTS: ClassVar = {
        "!<": "A grammar describes text, so it cannot name a control token or a token id.",
        "[": "Close the character class, and write a ] in it as \\].",
        '"': 'Close the string, and write a " in it as \\".',
        "/": "GBNF has no regexes. Use strings and classes, as in [0-9]+.",
        "{": "A repeat count looks like {2}, {2,} or {2,5}.",
    }

    def statement(self, word: Word) -> None:
        if word.kind != "head":
            raise self.unexpected(word)
        self.define(word.text.rstrip(":= \t"), word.line, self.alternatives())

    def atom(self, word: Word) -> Expression:
        match word.kind:
            case "name":
                return Reference(word.text, word.line)
            case "string":
                letters = _LETTERS.findall(word.text[1:-1])
                return literal("".join(chr(self._code(letter, word)) for letter in letters))
            case "set":
                negated = word.text.startswith("[^")
                ranges = _RANGES.findall(word.text[1 + negated : -1])
                ranges = [self._range(first, last, word) for first, last in ranges]
                return characters(ranges, negated=negated)
            case "mark" if word.text == ".":
                return characters([], negated=True)
        raise self.unexpected(word)

    def _range(self, first: str, last: str, word: Word) -> Range:
        low, high = self._code(first, word), self._code(last or first, word)
        if high < low:
            raise self.error(word.line, f"The range {first}-{last} runs backwards. Swap its ends.")
        return low, high

    def _code(self, letter: str, word: Word) -> int:
        if len(letter) > 2 and int(letter[2:], 16) <= LAST_CHARACTER:
            return int(letter[2:], 16)
        if len(letter) == 2 and (letter[1] in _ESCAPES or not letter[1].isalnum()):
            return ord(_ESCAPES.get(letter[1], letter[1]))
        if len(letter) == 1:
            return ord(letter)
        raise self.error(
            word.line,
            f"GBNF has no escape {letter}. It has \\n, \\r, \\t, \\xHH, \\uHHHH and \\UHHHHHHHH; "
            "for a set of characters, list them, as in [0-9].",
        )
