"""The shortest text of an expression, and a search for one where only a matcher is at hand."""

import string
from collections import OrderedDict

from guidegen.constraints.code_points import (
    Ranges,
)
from guidegen.constraints.grammar.expressions import (
    EMPTY,
    Characters,
    Either,
    Expression,
    Reference,
    Repeat,
    Rules,
    Series,
    references,
)
from guidegen.constraints.grammar.masks import GrammarMatcher
from guidegen.errors import ConstraintError

MAX_SHORTEST = 100_000
MAX_OPTIONAL_PARTS = 500
_SEARCH_STEPS = 256

_PLAIN = (string.ascii_lowercase + string.digits + string.ascii_uppercase + " ").encode()
_PLAINEST_FIRST = bytes(dict.fromkeys(_PLAIN + string.printable.encode() + bytes(range(256))))
_RANKS = bytes.maketrans(_PLAINEST_FIRST, bytes(range(256)))
_CLOSERS_FIRST = bytes(dict.fromkeys(b"\"')]}>;.\n" + _PLAINEST_FIRST))


def cost(text: bytes) -> tuple[int, bytes]:
    """Shorter first, then plainer. Joining the cheapest pieces gives the cheapest whole."""
    return len(text), text.translate(_RANKS)


def plainest(ranges: Ranges) -> bytes | None:
    """One character of `ranges`, printable if such a one is near the start of a span."""
    codes = [code for low, high in ranges for code in range(low, min(high, low + 127) + 1)]
    printable = [code for code in codes if chr(code).isprintable()]
    return min((chr(code).encode() for code in printable or codes), key=cost, default=None)


class ShortestTexts:
    """The cheapest text of each expression in some rules, or None where it has no finite one.

    A rule named in `given` has that text instead.
    """

    def __init__(self, rules: Rules, given: dict[str, bytes] | None = None) -> None:
        self._of_rule = dict(given or {})
        rules = {name: EMPTY if name in self._of_rule else body for name, body in rules.items()}
        self._known: dict[Expression, bytes | None] = {}
        self._of_characters: dict[Ranges, bytes | None] = {}
        users: dict[str, dict[str, None]] = {name: {} for name in rules}
        for name, body in rules.items():
            for reference in references(body):
                users[reference.name][name] = None
        waiting = OrderedDict.fromkeys(name for name in rules if name not in self._of_rule)
        while waiting:
            name, _ = waiting.popitem(last=False)
            self._known.clear()
            text, before = self.of(rules[name]), self._of_rule.get(name)
            if text is not None and (before is None or cost(text) < cost(before)):
                self._of_rule[name] = text
                waiting.update(users[name])
        self._known.clear()

    def of(self, expression: Expression) -> bytes | None:
        if expression not in self._known:
            self._known[expression] = self._find(expression)
        return self._known[expression]

    def _find(self, expression: Expression) -> bytes | None:
        match expression:
            case Characters(ranges):
                if ranges not in self._of_characters:
                    self._of_characters[ranges] = plainest(ranges)
                return self._of_characters[ranges]
            case Reference(name):
                return self._of_rule.get(name)
            case Either(parts):
                texts = [text for text in map(self.of, parts) if text is not None]
                return min(texts, key=cost, default=None)
            case Series(parts):
                texts = [text for text in map(self.of, parts) if text is not None]
                _check_length(sum(map(len, texts)))
                if texts.count(b"") > MAX_OPTIONAL_PARTS:  # Masks cost the square of this count.
                    raise ConstraintError(
                        f"The constraint has more than {MAX_OPTIONAL_PARTS} optional parts in a "
                        "row. Use a repeat count instead."
                    )
                return b"".join(texts) if len(texts) == len(parts) else None
            case Repeat(body, least, _):
                if (text := self.of(body)) is None:
                    return None if least else b""
                _check_length(len(text) * least)
                return text * least


def _check_length(length: int) -> None:
    if length > MAX_SHORTEST:
        raise ConstraintError(
            f"The constraint has a part whose shortest text is over {MAX_SHORTEST:,} bytes. "
            "Lower its repeat counts."
        )


def find_closing(matcher: GrammarMatcher) -> bytes | None:
    """Text that completes `matcher`, found a byte at a time. The matcher stays in place.

    It takes the byte that it has used least, closing marks first, so it leaves any loop.
    """
    text = bytearray()
    try:
        for _ in range(_SEARCH_STEPS):
            if matcher.can_end():
                return bytes(text)
            step = matcher.forced() or _next_byte(matcher, text)
            if not step or not matcher.consume(step):
                return None
            text += step
        return None
    finally:
        matcher.rollback(len(text))


def _next_byte(matcher: GrammarMatcher, text: bytearray) -> bytes:
    candidates = (bytes([byte]) for byte in sorted(_CLOSERS_FIRST, key=text.count))
    return next(filter(matcher.accepts, candidates), b"")
