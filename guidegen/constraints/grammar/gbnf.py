"""Parses GBNF, the grammar format of llama.cpp."""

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
from guidegen.constraints.grammar.syntax import GrammarParser, SyntaxToken

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_LETTERS = re.compile(f"{_ESCAPE}|.", re.DOTALL)
_RANGES = re.compile(f"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class GbnfParser(GrammarParser):
    ROOT = "root"
    EXAMPLE = 'root ::= "yes" | "no"'
    TOKENS = re.compile(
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

    def statement(self, token: SyntaxToken) -> None:
        if token.kind != "head":
            raise self.unexpected(token)
        self.define(token.text.rstrip(":= \t"), token.line, self.alternatives())

    def atom(self, token: SyntaxToken) -> Expression:
        match token.kind:
            case "name":
                return Reference(token.text, token.line)
            case "string":
                letters = _LETTERS.findall(token.text[1:-1])
                return literal("".join(chr(self._code(letter, token)) for letter in letters))
            case "set":
                negated = token.text.startswith("[^")
                ranges = _RANGES.findall(token.text[1 + negated : -1])
                ranges = [self._range(first, last, token) for first, last in ranges]
                return characters(ranges, negated=negated)
            case "mark" if token.text == ".":
                return characters([], negated=True)
        raise self.unexpected(token)

    def _range(self, first: str, last: str, token: SyntaxToken) -> Range:
        low, high = self._code(first, token), self._code(last or first, token)
        if high < low:
            raise self.error(token.line, f"The range {first}-{last} runs backwards. Swap its ends.")
        return low, high

    def _code(self, letter: str, token: SyntaxToken) -> int:
        """Return the code point of one character or escape."""
        if len(letter) > 2 and int(letter[2:], 16) <= LAST_CHARACTER:
            return int(letter[2:], 16)
        if len(letter) == 2 and (letter[1] in _ESCAPES or not letter[1].isalnum()):
            return ord(_ESCAPES.get(letter[1], letter[1]))
        if len(letter) == 1:
            return ord(letter)
        raise self.error(
            token.line,
            f"GBNF has no escape {letter}. It has \\n, \\r, \\t, \\xHH, \\uHHHH and \\UHHHHHHHH; "
            "for a set of characters, list them, as in [0-9].",
        )
