"""Parses a Python regex into an expression, from Python's own parse tree so that both agree."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from guidegen.constraints.code_points import (
    ASCII_DIGITS,
    ASCII_WORD,
    Range,
    intersection,
    union,
    with_both_cases,
)
from guidegen.constraints.grammar.expressions import (
    EMPTY,
    NOTHING,
    Characters,
    Either,
    Expression,
    Repeat,
    Series,
    character,
    characters,
    either,
    repeat,
    series,
)
from guidegen.errors import ConstraintError

# Python has no public way to a regex's parse tree. If a later version moves this module, only
# regexes stop working, and the other constraints still load.
_parser: Any = getattr(re, "_parser", None)

MAX_LENGTH = 250_000
MAX_NESTING = 32

_CATEGORIES = {"DIGIT": ASCII_DIGITS, "SPACE": ((9, 13), (32, 32)), "WORD": ASCII_WORD}

_UNSUPPORTED = {  # For each construct: a regex that finds it, and advice for the user.
    "look-ahead": (r"\(\?[=!]", "Write out the text that may come."),
    "look-behind": (r"\(\?<[=!]", "Write out the text that may come."),
    "back-reference": (r"\\[1-9](?![0-7]{2})|\(\?P=", "Write out each case, joined by |."),
    "conditional group": (r"\(\?\(", "Write out each case, joined by |."),
    "atomic group": (r"\(\?>", "Use a plain group, (?:...)."),
    "possessive quantifier": (r"(?:[*+?]|\{[0-9,]+\})\+", "Remove its last +."),
    "lazy quantifier": (
        r"(?:[*+?]|\{[0-9,]+\})\?",
        'Leave the closing mark out of what repeats, as in /"[^"]*"/.',
    ),
    "Unicode flag": (r"\(\?[a-z]*u", "List the characters in a class, such as [a-zäöü]."),
    "word boundary": (r"\\[bB]", "Write out the characters on each side."),
    "inner anchor": (r"[$^]|\\[AZz]", "The regex always matches the whole text, so remove it."),
}
_SKIPPED = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?#[^)]*\)"


class _Unsupported(Exception):
    """Holds a key of _UNSUPPORTED. The parse tree has no positions, so `_locate` finds one."""


def read_regex(pattern: object, flags: int = 0, *, is_whole: bool = True) -> Expression:
    """Return an expression for the texts that `re.fullmatch` accepts under `re.ASCII`.

    Unless `is_whole`, the pattern is a piece of a grammar. Anchors and lazy quantifiers are then
    refused, since they would depend on the text around it. Raises ConstraintError for a pattern
    that is invalid or has an unsupported construct.
    """
    if isinstance(pattern, re.Pattern):
        pattern, flags = pattern.pattern, pattern.flags & ~(re.UNICODE | re.DEBUG)
    if not isinstance(pattern, str):
        raise ConstraintError(f"A regex is a str or a compiled one, not {type(pattern).__name__}.")
    if _parser is None:
        raise ConstraintError("guidegen cannot read regexes on this Python. Upgrade guidegen.")
    if len(pattern) > MAX_LENGTH:
        raise ConstraintError(f"The regex is longer than {MAX_LENGTH:,} characters.")
    try:
        return _read(pattern, flags, is_whole)
    except re.error as error:
        raise ConstraintError(f"{_describe(pattern)} is not valid: {error}.") from None
    except OverflowError as error:
        raise ConstraintError(f"{_describe(pattern)} is not valid: {error}.") from None
    except RecursionError:
        raise ConstraintError(f"{_describe(pattern)} nests more than {MAX_NESTING} deep.") from None
    except _Unsupported as refused:
        construct = refused.args[0]
        found = _locate(construct, pattern, flags, is_whole)
        where = f", {found[0]} at position {found.start()}" if found else ""
        advice = _UNSUPPORTED[construct][1]
        raise ConstraintError(
            f"{_describe(pattern)} has an unsupported {construct}{where}. {advice}"
        ) from None


def _describe(pattern: str) -> str:
    return f"The regex /{pattern[:80]}{'...' if len(pattern) > 80 else ''}/"


def _read(pattern: str, flags: int, is_whole: bool) -> Expression:
    try:
        tree = _parser.parse(pattern, int(flags | re.ASCII))
    except ValueError as error:
        if "incompatible" in str(error):
            raise _Unsupported("Unicode flag") from None
        raise re.error(str(error)) from None
    return _TreeConverter(is_whole).read(tree, tree.state.flags, is_whole, is_whole)


class _TreeConverter:
    """Converts the parse tree of Python's `re` to an expression.

    `at_start` and `at_end` say that a node always starts, or always ends, the whole text. Anchors
    are allowed only there, where they change nothing.
    """

    def __init__(self, is_whole: bool) -> None:
        self._is_whole = is_whole
        self._depth = 0

    def read(self, tree: Any, flags: int, at_start: bool, at_end: bool) -> Expression:
        self._depth += 1
        if self._depth > 3 * MAX_NESTING + 1:  # A group, its | and its quantifier are a level each.
            raise RecursionError
        nodes = [(str(kind), value) for kind, value in tree]
        non_anchors = [index for index, (kind, _) in enumerate(nodes) if kind != "AT"] or [
            len(nodes),
            -1,
        ]
        whole = series(
            self._node(
                kind,
                value,
                flags,
                at_start and at <= non_anchors[0],
                at_end and at >= non_anchors[-1],
            )
            for at, (kind, value) in enumerate(nodes)
        )
        # A \b at the text's edge always holds if the character beside it is a word character.
        for at, (kind, value) in enumerate(nodes):
            if kind == "AT" and str(value) == "AT_BOUNDARY":
                side = 0 if at_start and at <= non_anchors[0] else -1
                if _edge_kinds(whole, side) != {"word"}:
                    raise _Unsupported("word boundary")
        self._depth -= 1
        return whole

    def _node(self, kind: str, value: Any, flags: int, at_start: bool, at_end: bool) -> Expression:
        match kind:
            case "LITERAL" if not flags & re.IGNORECASE:
                return character(value)
            case "LITERAL" | "NOT_LITERAL":
                return _set([(value, value)], flags, negated=kind == "NOT_LITERAL")
            case "ANY":
                return characters([] if flags & re.DOTALL else [(10, 10)], negated=True)
            case "IN":
                return _set(list(_members(value)), flags, negated=str(value[0][0]) == "NEGATE")
            case "BRANCH":
                return either(self.read(branch, flags, at_start, at_end) for branch in value[1])
            case "SUBPATTERN":
                _, added, removed, body = value
                if added & re.UNICODE:
                    raise _Unsupported("Unicode flag")
                return self.read(body, (flags | added) & ~removed, at_start, at_end)
            case "MIN_REPEAT" if not self._is_whole:
                raise _Unsupported("lazy quantifier")
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = value
                inner = self.read(body, flags, at_start and most == 1, at_end and most == 1)
                return repeat(inner, least, None if most == _parser.MAXREPEAT else most)
            case "AT":
                return _anchor(str(value), at_start, at_end)
            case "FAILURE":
                return NOTHING
            case "ASSERT" | "ASSERT_NOT":
                raise _Unsupported("look-ahead" if value[0] > 0 else "look-behind")
        raise _Unsupported(
            {
                "GROUPREF": "back-reference",
                "GROUPREF_EXISTS": "conditional group",
                "ATOMIC_GROUP": "atomic group",
                "POSSESSIVE_REPEAT": "possessive quantifier",
            }[kind]
        )


def _anchor(name: str, at_start: bool, at_end: bool) -> Expression:
    if "BOUNDARY" in name:
        if "NON" in name or not (at_start or at_end):
            raise _Unsupported("word boundary")
    elif not (at_start if "BEGINNING" in name else at_end):
        raise _Unsupported("inner anchor")
    return EMPTY


def _edge_kinds(expression: Expression, side: int) -> set[str]:
    """Return what a match can start (side 0) or end (-1) with: "word", "other" or "nothing"."""
    match expression:
        case Characters(ranges):
            return {"word" if intersection(ASCII_WORD, ranges) == ranges else "other"}
        case Either(parts):
            return {kind for part in parts for kind in _edge_kinds(part, side)}
        case Repeat(body, least, _):
            return _edge_kinds(body, side) | (set() if least else {"nothing"})
    assert isinstance(expression, Series)
    kinds = {"nothing"}
    for part in expression.parts[:: side or 1]:
        if "nothing" in kinds:
            kinds = kinds - {"nothing"} | _edge_kinds(part, side)
    return kinds


def _members(items: Any) -> Iterator[Range]:
    """Yield the ranges of code points that the items of a character class stand for."""
    for kind, value in items:
        if str(kind) == "LITERAL":
            yield value, value
        elif str(kind) == "RANGE":
            yield value
        elif str(kind) == "CATEGORY":
            *words, name = str(value).split("_")
            yield from characters(_CATEGORIES[name], negated="NOT" in words).ranges


def _set(ranges: list[Range], flags: int, *, negated: bool) -> Characters:
    members = with_both_cases(union(ranges)) if flags & re.IGNORECASE else ranges
    return characters(members, negated=negated)


def _locate(construct: str, pattern: str, flags: int, is_whole: bool) -> re.Match[str] | None:
    """Return where the pattern has the unsupported construct, for the error message."""
    is_verbose = flags & re.VERBOSE or re.match(r"\(\?[a-z]*x", pattern)
    skipped = _SKIPPED + (r"|#[^\n]*" if is_verbose else "")
    pieces = re.finditer(f"({_UNSUPPORTED[construct][0]})|{skipped}", pattern, re.DOTALL)
    found = [piece for piece in pieces if piece[1]]

    def fails_with_only(index: int) -> bool:
        """Anchors are refused only in some places, so parse without those after `index`."""
        text = pattern
        for later in reversed(found[index + 1 :]):
            text = text[: later.start()] + text[later.end() :]
        try:
            _read(text, flags, is_whole)
        except (_Unsupported, re.error, RecursionError) as error:
            return error.args == (construct,)
        return False

    if construct in ("inner anchor", "word boundary") and len(found) < 1000:
        found = found[bisect_left(range(len(found) - 1), True, key=fails_with_only) :]
    return found[0] if found else None
