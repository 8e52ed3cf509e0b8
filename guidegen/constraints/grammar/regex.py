"""Python's regexes, read from Python's own parse tree so that their meaning cannot drift."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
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

MAX_LENGTH = 250_000
MAX_NESTING = 32

_CATEGORIES = {"DIGIT": ASCII_DIGITS, "SPACE": ((9, 13), (32, 32)), "WORD": ASCII_WORD}

_REFUSED = {  # construct: its spelling, and the remedy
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


class _Refused(Exception):
    """Holds a key of _REFUSED. The parse tree has no positions, so the catcher finds one."""


def read_regex(pattern: object, flags: int = 0, *, is_whole: bool = True) -> Expression:
    """The texts that `re.fullmatch` accepts under `re.ASCII`.

    Unless `is_whole`, the pattern is a piece of a grammar, where anchors and lazy quantifiers
    would depend on the text around it.
    """
    if isinstance(pattern, re.Pattern):
        pattern, flags = pattern.pattern, pattern.flags & ~(re.UNICODE | re.DEBUG)
    if not isinstance(pattern, str):
        raise ConstraintError(f"A regex is a str or a compiled one, not {type(pattern).__name__}.")
    if len(pattern) > MAX_LENGTH:
        raise ConstraintError(f"The regex is longer than {MAX_LENGTH:,} characters.")
    try:
        return _read(pattern, flags, is_whole)
    except re.error as error:
        raise ConstraintError(f"{_name(pattern)} is not valid: {error}.") from None
    except OverflowError as error:
        raise ConstraintError(f"{_name(pattern)} is not valid: {error}.") from None
    except RecursionError:
        raise ConstraintError(f"{_name(pattern)} nests more than {MAX_NESTING} deep.") from None
    except _Refused as refused:
        construct = refused.args[0]
        found = _locate(construct, pattern, flags, is_whole)
        where = f", {found[0]} at position {found.start()}" if found else ""
        raise ConstraintError(
            f"{_name(pattern)} has an unsupported {construct}{where}. {_REFUSED[construct][1]}"
        ) from None


def _name(pattern: str) -> str:
    return f"The regex /{pattern[:80]}{'...' if len(pattern) > 80 else ''}/"


def _read(pattern: str, flags: int, is_whole: bool) -> Expression:
    try:
        tree = _parser.parse(pattern, int(flags | re.ASCII))
    except ValueError as error:
        if "incompatible" in str(error):
            raise _Refused("Unicode flag") from None
        raise re.error(str(error)) from None
    return _Reader(is_whole).read(tree, tree.state.flags, is_whole, is_whole)


class _Reader:
    """`first` and `last` say that a node always starts, or always ends, the whole text."""

    def __init__(self, is_whole: bool) -> None:
        self._is_whole = is_whole
        self._depth = 0

    def read(self, tree: Any, flags: int, first: bool, last: bool) -> Expression:
        self._depth += 1
        if self._depth > 3 * MAX_NESTING + 1:  # A group, its | and its quantifier are a level each.
            raise RecursionError
        nodes = [(str(kind), value) for kind, value in tree]
        solid = [index for index, (kind, _) in enumerate(nodes) if kind != "AT"] or [len(nodes), -1]
        whole = series(
            self._node(kind, value, flags, first and at <= solid[0], last and at >= solid[-1])
            for at, (kind, value) in enumerate(nodes)
        )
        # A boundary at the text's edge is idle if the character beside it is always of a word.
        for at, (kind, value) in enumerate(nodes):
            if kind == "AT" and str(value) == "AT_BOUNDARY":
                side = 0 if first and at <= solid[0] else -1
                if _edge(whole, side) != {"word"}:
                    raise _Refused("word boundary")
        self._depth -= 1
        return whole

    def _node(self, kind: str, value: Any, flags: int, first: bool, last: bool) -> Expression:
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
                return either(self.read(branch, flags, first, last) for branch in value[1])
            case "SUBPATTERN":
                _, added, removed, body = value
                if added & re.UNICODE:
                    raise _Refused("Unicode flag")
                return self.read(body, (flags | added) & ~removed, first, last)
            case "MIN_REPEAT" if not self._is_whole:
                raise _Refused("lazy quantifier")
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = value
                inner = self.read(body, flags, first and most == 1, last and most == 1)
                return repeat(inner, least, None if most == _parser.MAXREPEAT else most)
            case "AT":
                return _anchor(str(value), first, last)
            case "FAILURE":
                return NOTHING
            case "ASSERT" | "ASSERT_NOT":
                raise _Refused("look-ahead" if value[0] > 0 else "look-behind")
        raise _Refused(
            {
                "GROUPREF": "back-reference",
                "GROUPREF_EXISTS": "conditional group",
                "ATOMIC_GROUP": "atomic group",
                "POSSESSIVE_REPEAT": "possessive quantifier",
            }[kind]
        )


def _anchor(name: str, first: bool, last: bool) -> Expression:
    if "BOUNDARY" in name:
        if "NON" in name or not (first or last):
            raise _Refused("word boundary")
    elif not (first if "BEGINNING" in name else last):
        raise _Refused("inner anchor")
    return EMPTY


def _edge(expression: Expression, side: int) -> set[str]:
    """What a match can have at its start (side 0) or end (-1): "word", "other" or "nothing"."""
    match expression:
        case Characters(ranges):
            return {"word" if intersection(ASCII_WORD, ranges) == ranges else "other"}
        case Either(parts):
            return {kind for part in parts for kind in _edge(part, side)}
        case Repeat(body, least, _):
            return _edge(body, side) | (set() if least else {"nothing"})
    assert isinstance(expression, Series)
    kinds = {"nothing"}
    for part in expression.parts[:: side or 1]:
        if "nothing" in kinds:
            kinds = kinds - {"nothing"} | _edge(part, side)
    return kinds


def _members(items: Any) -> Iterator[Range]:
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
    """The spelling of the construct that was refused."""
    is_verbose = flags & re.VERBOSE or re.match(r"\(\?[a-z]*x", pattern)
    skipped = _SKIPPED + (r"|#[^\n]*" if is_verbose else "")
    pieces = re.finditer(f"({_REFUSED[construct][0]})|{skipped}", pattern, re.DOTALL)
    found = [piece for piece in pieces if piece[1]]

    def fails_with_only(index: int) -> bool:
        """Anchors are refused only in some places, so try it without the later ones."""
        text = pattern
        for later in reversed(found[index + 1 :]):
            text = text[: later.start()] + text[later.end() :]
        try:
            _read(text, flags, is_whole)
        except (_Refused, re.error, RecursionError) as error:
            return error.args == (construct,)
        return False

    if construct in ("inner anchor", "word boundary") and len(found) < 1000:
        found = found[bisect_left(range(len(found) - 1), True, key=fails_with_only) :]
    return found[0] if found else None
