"""Parses Lark grammars.

Lark's rules and terminals both go into the parser's `rules`, and `terminals` tells them apart.
"""

import re
from typing import ClassVar

from guidegen.constraints.grammar.expressions import (
    Expression,
    Reference,
    characters,
    literal,
    repeat,
)
from guidegen.constraints.grammar.regex import read_regex
from guidegen.constraints.grammar.syntax import GrammarParser, SyntaxToken
from guidegen.errors import ConstraintError, suggest

_DECIMAL = r"(?:\d+\.\d*|\.\d+)"
_FLOAT = rf"(?:\d+[eE][+-]?\d+|{_DECIMAL}(?:[eE][+-]?\d+)?)"
COMMON = {
    "DIGIT": r"\d",
    "HEXDIGIT": r"[\da-fA-F]",
    "INT": r"\d+",
    "SIGNED_INT": r"[+-]?\d+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": rf"[+-]?{_FLOAT}",
    "NUMBER": rf"\d+|{_FLOAT}",
    "SIGNED_NUMBER": rf"[+-]?(?:\d+|{_FLOAT})",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_]\w*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "SQL_COMMENT": "--.*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
}
"""The terminals that `%import common.NAME` can name."""

_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", '"': '"', "\\": "\\"}
_CLASS = re.compile(r"[0-9^\\]|\w-\w(?:$|\w-)")
_NO_CLASSES = "In Lark, [x] makes x optional. A character class goes in a regex: /[a-z]/."
_IMPORT = re.compile(r"%import\s+common\s*(?:\.(\w+)(?:\s*->\s*(\w+))?|\(([\w\s,]+)\))")


class LarkParser(GrammarParser):
    ROOT = "start"
    IMPORTABLE = COMMON
    EXAMPLE = 'start: "yes" | "no"'
    TOKENS = re.compile(
        r"""(?P<skip>\s+|(?:\#|//).*)
        | (?P<head>(?<!\S)[?!]{0,2}[^\W\d][\w-]*+(?:\.-?[0-9]++)?[ \t]*+:)
        | (?P<options>(?<!\S)[?!]?\w++(?:\[[^\]\n]{0,200}+\]|\{[^}\n]{0,200}+\})[ \t]*+:)
        | (?P<name>[^\W\d](?:\w|-(?!>))*+)
        | (?P<string>"(?:\\.|[^"\\\n])*+"(?:i\b)?)
        | (?P<regex>/(?:\\.|[^/\\\n])++/[a-z]*+ | /(?:\\.|[^/\\])++/[ims]*+x[ims]*+\b)
        | (?P<count>~[ ]*+[0-9]++(?:[ ]*+\.\.[ ]*+[0-9]++)?
            | \{[ ]*+(?:[0-9]++[ ]*+(?:,[ ]*+[0-9]*+)?|,[ ]*+[0-9]++)[ ]*+\})
        | (?P<alias>->[ ]*+\w++)
        | (?P<directive>%import[^\n\#/]*+|%\w++)
        | (?P<mark>[|()\[\]?*+]|\.\.)
        | <[^>\s]*+>? | ["/].* | .""",
        re.VERBOSE,
    )
    HINTS: ClassVar = {
        '"': "Close the string on its own line, and write a line break in it as \\n.",
        "/": "Close the regex on its own line, and write a / in it as \\/.",
        "%json": "For JSON under a schema, pass schema= instead of grammar=.",
        "%": "The directives are %ignore and %import common.NAME, each on a line of its own.",
        "{": "Templates are not supported. A repeat count looks like ~2, ~2..5 or {2,5}.",
        "~": "A repeat count follows what it repeats, as in item~2..5. There is no negation.",
        "&": "Terminals cannot be intersected. Write one regex instead.",
        "@": "A grammar cannot refer to another one. Put its rules in this one.",
    }

    _in_terminal = False

    def statement(self, token: SyntaxToken) -> None:
        if token.kind == "head":
            name = re.split(r"[.:\s]", token.text.lstrip("?!"))[0]
            self._in_terminal = name.isupper()
            self.define(name, token.line, self.alternatives())
            if self._in_terminal:
                self.terminals.add(name)
        elif token.text == "%ignore":
            name = f"%ignore on line {token.line}"
            self._in_terminal = True
            self.ignored.append(self._terminal(name, token.line, self.alternatives()))
        elif found := _IMPORT.fullmatch(token.text.strip()):
            for name in re.findall(r"\w+", found[1] or found[3]):
                self._import(name, found[2] or name, token.line)
        else:
            raise self._misplaced(token)

    def series(self) -> Expression:
        body = super().series()
        if (
            self.next_token.kind == "alias"
        ):  # It names a node of Lark's tree, which changes no text.
            self.take()
        return body

    def atom(self, token: SyntaxToken) -> Expression:
        if token.kind == "name":
            return Reference(token.text, token.line)
        if token.text == "[":
            if _CLASS.match(self.next_token.text):
                raise self.error(token.line, _NO_CLASSES)
            return repeat(self._group(token), 0, 1)
        name = token.text
        if token.kind == "string" and self.skip(".."):
            last = self.take()
            name, body = f"{name}..{last.text}", self._range(token, last)
        elif token.kind == "string":
            text = _unquote(token)
            is_caseless = token.text.endswith("i")
            body = self._regex(re.escape(text), "i", token) if is_caseless else literal(text)
        elif token.kind == "regex":
            pattern, _, flags = token.text[1:].rpartition("/")
            body = self._regex(pattern, flags, token)
        else:
            raise self._misplaced(token)
        return body if self._in_terminal else self._terminal(name, token.line, body)

    def _misplaced(self, token: SyntaxToken) -> ConstraintError:
        if token.kind == "options":
            return self.unexpected(token, "A rule takes no options and no template parameters.")
        return self.unexpected(token)

    def _terminal(self, name: str, line: int, body: Expression) -> Reference:
        """Define a terminal for a literal or an `%ignore` if it is new, and return a use of it."""
        if name not in self.rules:
            self.define(name, line, body)
            self.terminals.add(name)
        return Reference(name, line)

    def _import(self, name: str, alias: str, line: int) -> None:
        if name not in COMMON:
            raise self.error(line, f"There is no common.{name}.{suggest(name, COMMON)}")
        self.define(alias, line, read_regex(COMMON[name]))
        self.terminals.add(alias)

    def _range(self, first: SyntaxToken, last: SyntaxToken) -> Expression:
        low, high = _unquote(first), _unquote(last) if last.kind == "string" else ""
        if len(low) != 1 or len(high) != 1 or high < low:
            raise self.error(first.line, 'A range goes up from one character to one: "a".."z".')
        return characters([(ord(low), ord(high))])

    def _regex(self, pattern: str, flags: str, token: SyntaxToken) -> Expression:
        if not set(flags) <= set(_FLAGS):
            raise self.error(token.line, f"A regex takes the flags i, m, s and x, not {flags}.")
        try:
            return read_regex(pattern, sum(_FLAGS[flag] for flag in set(flags)), is_whole=False)
        except ConstraintError as error:
            raise self.error(token.line, str(error)) from None


def _unquote(token: SyntaxToken) -> str:
    """Return the text of a string token. As in Lark, an unknown escape keeps its backslash."""

    def unescape(found: re.Match[str]) -> str:
        code = found[1][1:]
        return chr(int(code, 16)) if code else _ESCAPES.get(found[1], found[0])

    return _ESCAPE.sub(unescape, token.text[1 : token.text.rindex('"')])
