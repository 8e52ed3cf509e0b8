"""The Language of a regex or a grammar."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from guidegen.constraints.grammar.closing import ShortestTexts, find_closing
from guidegen.constraints.grammar.expressions import GAP, START, Rules, is_nothing, parts_of
from guidegen.constraints.grammar.gbnf import GbnfReader
from guidegen.constraints.grammar.lark import LarkReader
from guidegen.constraints.grammar.lexemes import to_lark
from guidegen.constraints.grammar.masks import GrammarMatcher
from guidegen.constraints.grammar.recognizer import GAP_MARK, Recognizer, State
from guidegen.constraints.grammar.regex import read_regex
from guidegen.constraints.grammar.rules import checked_rules
from guidegen.errors import ConstraintError
from guidegen.files import GRAMMARS, read_text
from guidegen.text.vocabulary import Mask, Vocabulary

_GBNF_RULE = re.compile(r"^[ \t]*+[\w<>-]++[ \t]*+::=", re.MULTILINE)
_FILE_NAME = re.compile(r"(?:[A-Za-z]:[\\/])?[\w./\\~ -]+")
_GAP_IN_WORD = re.compile(rb"(?<=[\w\x80-\xbf])\xff+(?=[\w\xc0-\xf4])")


def compile_regex(pattern: object) -> "Grammar":
    expression = read_regex(pattern)
    if is_nothing(expression):
        raise ConstraintError(f"The regex {pattern!r} matches no text at all.")
    return Grammar({START: expression})


def compile_grammar(source: object) -> "Grammar":
    """`source` is a Path, or the text itself. It is GBNF if a line starts with `name ::=`."""
    text, origin = _text_and_origin(source)
    reader = GbnfReader if _GBNF_RULE.search(text) or origin.endswith(".gbnf") else LarkReader
    try:
        return Grammar(checked_rules(reader(text, origin)))
    except RecursionError:
        raise ConstraintError("The grammar nests too deeply. Split its rules.").at(origin) from None
    except ConstraintError as error:
        raise error.at(origin) from None


def _text_and_origin(source: object) -> tuple[str, str]:
    if isinstance(source, Path):
        return read_text(source), str(source)
    if not isinstance(source, str):
        raise ConstraintError(
            f"A grammar is Lark or GBNF text, or a pathlib.Path, not {type(source).__name__}."
        )
    if source.strip() and _FILE_NAME.fullmatch(source):
        is_bundled = any(source in (path.name, path.stem) for path in GRAMMARS.iterdir())
        better = f"gg.bundled({source!r})" if is_bundled else f"pathlib.Path({source!r})"
        raise ConstraintError(f"A str is a grammar's text, never its name. Pass {better}.")
    return source.removeprefix("\ufeff"), "<grammar>"


class Grammar:
    """llguidance makes the masks. Our own recognizer, apart from it, closes and checks the text."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._recognizer = Recognizer(rules)
        self._lark = to_lark(rules)
        self._separator = ShortestTexts(rules).of(*parts_of(rules[GAP])) if GAP in rules else None
        self._compiled: WeakKeyDictionary[Vocabulary, GrammarMatcher] = WeakKeyDictionary()
        GrammarMatcher(self._lark).allowed()

    def matcher(self, vocabulary: Vocabulary) -> "_Matcher":
        if vocabulary not in self._compiled:
            self._compiled[vocabulary] = GrammarMatcher(self._lark, vocabulary)
        return _Matcher(self._compiled[vocabulary].copy(), self._recognizer, self._separator)

    def value(self, text: str) -> str:
        if not self._recognizer.accepts(text):
            raise ConstraintError(f"The text {text[:200]!r} does not match its constraint.")
        return text

    def partial(self, text: str) -> None:
        return None


class _Matcher:
    def __init__(
        self, masks: GrammarMatcher, recognizer: Recognizer, separator: bytes | None
    ) -> None:
        self._masks = masks
        self._recognizer = recognizer
        self._separator = separator
        self._text = masks.text
        # The length of the text and the state after each character, as far as a closing needed.
        self._trail: list[tuple[int, State]] = [(0, recognizer.start)]

    def allowed(self, healing_prefix: bytes = b"") -> Mask:
        return self._masks.allowed(healing_prefix)

    def forced(self) -> bytes:
        return self._masks.forced()

    def can_end(self) -> bool:
        return self._masks.can_end()

    def consume(self, data: bytes) -> bool:
        return self._masks.consume(data)

    def rollback(self, count: int) -> None:
        self._masks.rollback(count)
        while self._trail[-1][0] > len(self._text):
            self._trail.pop()

    def closing(self) -> bytes | None:
        length, state = self._trail[-1]
        letters, _ = codecs.utf_8_decode(self._text[length:])
        for letter in letters:
            length += len(letter.encode())
            state = self._recognizer.step(state, ord(letter))
            self._trail.append((length, state))
        closing = self._recognizer.closing(state, bytes(self._text[length:]))
        if closing is None or self._separator is None:
            return closing
        fitting = next(filter(self._ends, self._spacings(closing, self._separator)), None)
        return find_closing(self._masks) if fitting is None else fitting

    def _spacings(self, marked: bytes, separator: bytes) -> Iterator[bytes]:
        """With ignored text only between words, and then between all terminals."""
        before = bytes(self._text[-1:])
        words_apart = separator.join(_GAP_IN_WORD.split(before + marked))[len(before) :]
        yield words_apart.replace(GAP_MARK, b"")
        yield marked.rstrip(GAP_MARK).replace(GAP_MARK, separator)

    def _ends(self, closing: bytes) -> bool:
        if not self._masks.consume(closing):
            return False
        can_end = self._masks.can_end()
        self._masks.rollback(len(closing))
        return can_end
