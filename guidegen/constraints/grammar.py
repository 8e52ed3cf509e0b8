"""The Language of a regex or a grammar."""

import codecs
from weakref import WeakKeyDictionary

from guidegen.constraints.closing import ShortestTexts
from guidegen.constraints.expressions import START, Rules, is_nothing, to_regex
from guidegen.constraints.masks import GrammarMatcher
from guidegen.constraints.recognizer import Recognizer
from guidegen.constraints.regex import read_regex
from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Mask, Vocabulary


class Grammar:
    """llguidance makes the masks from `lark`. A recognizer of `rules` closes and checks."""

    def __init__(self, rules: Rules, lark: str) -> None:
        self._lark = lark
        self._recognizer = Recognizer(rules, ShortestTexts(rules))
        self._compiled: WeakKeyDictionary[Vocabulary, GrammarMatcher] = WeakKeyDictionary()
        GrammarMatcher(lark)

    def matcher(self, vocabulary: Vocabulary) -> "_Matcher":
        if vocabulary not in self._compiled:
            self._compiled[vocabulary] = GrammarMatcher(self._lark, vocabulary)
        return _Matcher(self._compiled[vocabulary].copy(), self._recognizer)

    def value(self, text: str) -> str:
        if not self._recognizer.accepts(text):
            raise ConstraintError(f"The text {text[:200]!r} does not match its constraint.")
        return text

    def partial(self, text: str) -> None:
        return None


def compile_regex(pattern: object) -> Grammar:
    expression = read_regex(pattern)
    if is_nothing(expression):
        raise ConstraintError(f"The regex {pattern!r} matches no text at all.")
    return Grammar({START: expression}, f"start: /{to_regex(expression)}/")


def compile_grammar(source: object) -> Grammar:
    raise ConstraintError("Grammars cannot be read.")


class _Matcher:
    def __init__(self, masks: GrammarMatcher, recognizer: Recognizer) -> None:
        self._masks = masks
        self._recognizer = recognizer
        self._text = bytearray()
        # The state after each count of bytes. It is filled in only when a closing is wanted.
        self._states = [recognizer.start]

    def allowed(self, lead: bytes = b"") -> Mask:
        return self._masks.allowed(lead)

    def forced(self) -> bytes:
        return self._masks.forced()

    def can_end(self) -> bool:
        return self._masks.can_end()

    def consume(self, data: bytes) -> bool:
        if not self._masks.consume(data):
            return False
        self._text += data
        return True

    def rollback(self, count: int) -> None:
        self._masks.rollback(count)
        del self._text[len(self._text) - count :]
        del self._states[len(self._text) + 1 :]
        while len(self._states) > 1 and self._states[-1] is None:
            self._states.pop()

    def closing(self) -> bytes | None:
        unread = bytes(self._text[len(self._states) - 1 :])
        letters, used = codecs.utf_8_decode(unread, "strict", False)
        state = self._states[-1]
        for letter in letters:
            state = self._recognizer.step(state, ord(letter))
            self._states += [None] * (len(letter.encode()) - 1) + [state]  # type: ignore
        return self._recognizer.closing(state, unread[used:])
