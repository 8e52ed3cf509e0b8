"""Reads Lark grammars. Rules and terminals both become rules, and `terminals` tells them apart."""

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
from guidegen.constraints.grammar.syntax import Reader, Word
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


class LarkReader(Reader):
    ROOT = "start"
    IMPORTABLE = COMMON
    EXAMPLE = 'start: "yes" | "no"'
    WORDS = re.compile(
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

    def statement(self, word: Word) -> None:
        if word.kind == "head":
            name = re.split(r"[.:\s]", word.text.lstrip("?!"))[0]
            self._in_terminal = name.isupper()
            self.define(name, word.line, self.alternatives())
            if self._in_terminal:
                self.terminals.add(name)
        elif word.text == "%ignore":
            name = f"%ignore on line {word.line}"
            self._in_terminal = True
            self.ignored.append(self._terminal(name, word.line, self.alternatives()))
        elif found := _IMPORT.fullmatch(word.text.strip()):
            for name in re.findall(r"\w+", found[1] or found[3]):
                self._import(name, found[2] or name, word.line)
        else:
            raise self._misplaced(word)

    def series(self) -> Expression:
        body = super().series()
        if self.ahead.kind == "alias":  # It names a node of Lark's tree, which changes no text.
            self.take()
        return body

    def atom(self, word: Word) -> Expression:
        if word.kind == "name":
            return Reference(word.text, word.line)
        if word.text == "[":
            if _CLASS.match(self.ahead.text):
                raise self.error(word.line, _NO_CLASSES)
            return repeat(self._group(word), 0, 1)
        name = word.text
        if word.kind == "string" and self.skip(".."):
            last = self.take()
            name, body = f"{name}..{last.text}", self._range(word, last)
        elif word.kind == "string":
            text = _unquote(word)
            is_caseless = word.text.endswith("i")
            body = self._regex(re.escape(text), "i", word) if is_caseless else literal(text)
        elif word.kind == "regex":
            pattern, _, flags = word.text[1:].rpartition("/")
            body = self._regex(pattern, flags, word)
        else:
            raise self._misplaced(word)
        return body if self._in_terminal else self._terminal(name, word.line, body)

    def _misplaced(self, word: Word) -> ConstraintError:
        if word.kind == "options":
            return self.unexpected(word, "A rule takes no options and no template parameters.")
        return self.unexpected(word)

    def _terminal(self, name: str, line: int, body: Expression) -> Reference:
        if name not in self.rules:
            self.define(name, line, body)
            self.terminals.add(name)
        return Reference(name, line)

    def _import(self, name: str, alias: str, line: int) -> None:
        if name not in COMMON:
            raise self.error(line, f"There is no common.{name}.{suggest(name, COMMON)}")
        self.define(alias, line, read_regex(COMMON[name]))
        self.terminals.add(alias)

    def _range(self, first: Word, last: Word) -> Expression:
        low, high = _unquote(first), _unquote(last) if last.kind == "string" else ""
        if len(low) != 1 or len(high) != 1 or high < low:
            raise self.error(first.line, 'A range goes up from one character to one: "a".."z".')
        return characters([(ord(low), ord(high))])

    def _regex(self, pattern: str, flags: str, word: Word) -> Expression:
        if not set(flags) <= set(_FLAGS):
            raise self.error(word.line, f"A regex takes the flags i, m, s and x, not {flags}.")
        try:
            return read_regex(pattern, sum(_FLAGS[flag] for flag in set(flags)), is_whole=False)
        except ConstraintError as error:
            raise self.error(word.line, str(error)) from None


def _unquote(word: Word) -> str:
    """As in Lark, a backslash that starts no escape stands for itself."""

    def unescape(found: re.Match[str]) -> str:
        code = found[1][1:]
        return chr(int(code, 16)) if code else _ESCAPES.get(found[1], found[0])

    return _ESCAPE.sub(unescape, word.text[1 : word.text.rindex('"')])
