"""A limit on the compiled size of stop regexes, checked without compiling them.

The `regex` package makes as many copies of a repeated part as its minimum count, so a pattern of
25 characters can take all memory. Only the package's own parser reads every form of its syntax
exactly, and that parser is private. If a new version changes it, a coarser estimate takes over.
"""

import math
import re
from functools import cache
from typing import Any

import regex

from guidegen.errors import ConstraintError

MAX_PARTS = 20_000
"""The limit for all of a call's stop regexes together. Each part takes about 100 bytes."""

_FOLDED_PARTS = 200  # Under full case folding, a class grows a branch for each ligature in it.

# In verbose mode, a repeat's count may have white space and comments between its digits.
_REPEAT = re.compile(r"\+|\{(?=((?:[0-9\s]|#.*)*))")
_MAY_FOLD = re.compile(r"\(\?[\w\s-]*[fV#]")


def check_size(sources: tuple[str, ...]) -> None:
    """Raise ConstraintError if compiling these regexes would take too much memory."""
    if sum(map(len, sources)) > MAX_PARTS or sum(map(_size, sources)) > MAX_PARTS:
        raise ConstraintError(
            f"With its repeats written out, the stop regex has more than {MAX_PARTS:,} parts. "
            "Use smaller counts, or max_tokens."
        )


def _size(pattern: str) -> int:
    if not _is_parser_usable():
        return _estimated_parts(pattern)
    try:
        return _parsed_parts(pattern)
    except (regex.error, RecursionError, ValueError):  # It is invalid. Compiling it will say why.
        return 0


def _estimated_parts(pattern: str) -> int:
    """Overestimate a pattern's parts without parsing it.

    Every `+` and `{` counts as a repeat. One that may follow a group is taken to repeat the whole
    pattern. The others repeat one item each and cannot nest, so only their largest count matters.
    """
    of_items, of_groups = [1], [1]
    for repeat in _REPEAT.finditer(pattern):
        digits = "1" if repeat[0] == "+" else re.sub(r"#.*|\s", "", repeat[1])
        copies = int(digits.lstrip("0")[:9] or 0) + 1
        before = pattern[repeat.start() - 1]
        (of_groups if before in ")}?*+" or before.isspace() else of_items).append(copies)
    for_each_character = _FOLDED_PARTS if _MAY_FOLD.search(pattern) else 2
    return for_each_character * len(pattern) * max(of_items) * math.prod(of_groups)


@cache
def _is_parser_usable() -> bool:
    """Return whether the private parser exists, and counts a known pattern as expected."""
    try:
        return _parsed_parts("(?fi)([a-z]{9}){9}(?V1)") > 81 * _FOLDED_PARTS
    except Exception:
        return False


def _parsed_parts(pattern: str, flags: int = 0) -> int:
    core: Any = regex._regex_core
    source = core.Source(pattern)
    info = core.Info(flags, source.char_type, {})
    info.guess_encoding, source.ignore_space = regex.UNICODE, bool(flags & regex.VERBOSE)
    try:
        return _node_parts(core._parse_pattern(source, info))
    except core._UnscopedFlagSet:  # This flag applies to what came before it too, so start again.
        return _parsed_parts(pattern, info.global_flags)


def _node_parts(node: Any) -> int:
    core: Any = regex._regex_core
    if isinstance(node, list | tuple):
        return sum(map(_node_parts, node))
    if not isinstance(node, core.RegexBase):
        return 0
    members = {name: value for name, value in vars(node).items() if name != "_key"}
    is_class = isinstance(node, core.Range | core.SetBase)
    own = _FOLDED_PARTS if is_class and members["case_flags"] & regex.FULLCASE else 1
    copies: int = members.get("min_count", 0) + 1
    return own + copies * _node_parts([*members.values()])
