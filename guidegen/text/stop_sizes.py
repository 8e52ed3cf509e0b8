"""How large a stop regex is once compiled, found without compiling it.

The `regex` package writes a repeat out as often as its least count, so 25 characters can take all
memory. Only its own parser, which is private, reads every form of its syntax as it will.
"""

from typing import Any

import regex

from guidegen.errors import ConstraintError

MOST_PARTS = 20_000
"""In all of a call's stop regexes. Each takes about 100 bytes."""

_FOLDED_PARTS = 200  # Under full case folding, a class grows a branch for each ligature in it.

_core: Any = regex._regex_core


def check_size(sources: tuple[str, ...]) -> None:
    if sum(map(len, sources)) > MOST_PARTS or sum(map(_size, sources)) > MOST_PARTS:
        raise ConstraintError(
            f"With its repeats written out, the stop regex has more than {MOST_PARTS:,} parts. "
            "Use smaller counts, or max_tokens."
        )


def _size(pattern: str) -> int:
    try:
        return _parts(_parse(pattern))
    except (regex.error, RecursionError, ValueError):  # Compiling it will say why.
        return 0


def _parse(pattern: str, flags: int = 0) -> Any:
    source = _core.Source(pattern)
    info = _core.Info(flags, source.char_type, {})
    info.guess_encoding, source.ignore_space = regex.UNICODE, bool(flags & regex.VERBOSE)
    try:
        return _core._parse_pattern(source, info)
    except _core._UnscopedFlagSet:  # A flag that applies to what came before it too
        return _parse(pattern, info.global_flags)


def _parts(node: Any) -> int:
    if isinstance(node, list | tuple):
        return sum(map(_parts, node))
    if not isinstance(node, _core.RegexBase):
        return 0
    members = {name: value for name, value in vars(node).items() if name != "_key"}
    is_class = isinstance(node, _core.Range | _core.SetBase)
    own = _FOLDED_PARTS if is_class and members["case_flags"] & regex.FULLCASE else 1
    copies: int = members.get("min_count", 0) + 1
    return own + copies * _parts([*members.values()])
