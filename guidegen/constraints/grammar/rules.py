"""Checks a grammar's rules, and rewrites them so that more of them are plain regexes."""

from collections.abc import Container
from functools import partial

from guidegen.constraints.grammar.closing import ShortestTexts
from guidegen.constraints.grammar.expressions import (
    GAP,
    NOTHING,
    START,
    Expression,
    Reference,
    Rules,
    either,
    leaves_first,
    parts_of,
    references,
    repeat,
    series,
    split_recursion,
    substitute,
)
from guidegen.constraints.grammar.syntax import Reader
from guidegen.errors import suggest

_MAX_INLINED_NODES = 200_000
_MAX_INLINED_DEPTH = 80
_SMALL = 200


def checked_rules(reader: Reader) -> Rules:
    """The rules that are in use, from START, with the ignored text written into them."""
    reader.read()
    _check_names(reader)
    rules = {name: _loop_for_tail(name, body) for name, body in reader.rules.items()}
    rules[START] = Reference(reader.ROOT)
    if reader.ignored:
        rules = _with_gaps(rules, reader)
    rules = leaves_first(rules)
    shortest = ShortestTexts(rules)
    for name, body in rules.items():
        if shortest.of(body) is None and name in reader.lines:
            raise reader.error(
                reader.lines[name],
                f'No finite text matches "{name}". Give it an alternative that can end, '
                "one that does not lead back to it.",
            )
    rules = _inline_regular(rules, reader.terminals if reader.ignored else rules)
    for name in rules:
        if name in reader.terminals and reader.ignored and references(rules[name]):
            raise reader.error(
                reader.lines[name],
                f'The terminal "{name}" is recursive or too large. Make it a rule, in lower case.',
            )
    return rules


def _check_names(reader: Reader) -> None:
    if reader.ROOT not in reader.rules:
        raise reader.error(
            1, f'The grammar has no rule named "{reader.ROOT}". Add one, as in: {reader.EXAMPLE}'
        )
    for name, body in reader.rules.items():
        for used in references(body):
            if used.name not in reader.rules:
                raise reader.error(used.line, f'"{used.name}" is not defined.{_fix(used, reader)}')
            if name in reader.terminals and used.name not in reader.terminals:
                raise reader.error(
                    used.line,
                    f'The terminal "{name}" uses the rule "{used.name}". A terminal, in upper '
                    "case, can use only other terminals.",
                )


def _fix(used: Reference, reader: Reader) -> str:
    if used.name in reader.IMPORTABLE:
        return f" Add: %import common.{used.name}"
    known = [name for name in reader.rules if name[0] not in '"/%']
    alike = [name for name in known if name.lower() == used.name.lower()]
    nearest = suggest(alike[0] if alike else used.name, known)
    return nearest or f' Define it, or quote it if it is text: "{used.name}".'


def _loop_for_tail(name: str, body: Expression) -> Expression:
    """`a: x a | y` as `x* y`. An Earley parser slows down with each level of right recursion."""
    again, last = split_recursion(name, body, -1)
    return body if again is NOTHING else series([repeat(again, 0, None), last])


def _with_gaps(rules: Rules, reader: Reader) -> Rules:
    """Plain rules, unlike llguidance's own %ignore, also hold at both ends and after a lead."""
    gap = Reference(GAP)

    def after_gap(used: Reference) -> Expression:
        return series([gap, used]) if used.name in reader.terminals else used

    spaced = {
        name: body if name in reader.terminals else substitute(body, after_gap)
        for name, body in rules.items()
    }
    ignored = repeat(either(reader.ignored), 0, None)
    return spaced | {START: series([rules[START], gap]), GAP: ignored}


def _inline_regular(rules: Rules, hosts: Container[str]) -> Rules:
    """Within `hosts`, put each rule that needs no other in place of its uses, up to a size."""
    inlined: Rules = {}
    sizes: dict[str, int] = {}
    room = _MAX_INLINED_NODES

    def inline(used: Reference, largest: int) -> Expression:
        nonlocal room
        if used.name not in sizes or sizes[used.name] > min(room, largest):
            return used
        room -= sizes[used.name]
        return inlined[used.name]

    for name, body in rules.items():
        if name in hosts:
            # Where a parser is needed anyway, copies of a large lexeme only burden the lexer.
            is_regular = all(used.name in sizes for used in references(body))
            body = substitute(body, partial(inline, largest=room if is_regular else _SMALL))
        inlined[name] = body
        size, depth = _measure(body)
        if depth <= _MAX_INLINED_DEPTH and not references(body):
            sizes[name] = size
    return leaves_first(inlined)


def _measure(expression: Expression) -> tuple[int, int]:
    """The count of its nodes, and its depth."""
    sizes, depths = zip((0, 0), *map(_measure, parts_of(expression)), strict=True)
    return 1 + sum(sizes), 1 + max(depths)
