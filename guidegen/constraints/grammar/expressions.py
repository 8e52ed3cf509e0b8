"""The expression tree that regexes, Lark and GBNF are all parsed into, and operations on it.

Build expressions with the lower-case functions (`series`, `either`, `repeat`...), which simplify
away `EMPTY` and `NOTHING`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from guidegen.constraints.code_points import (
    ENCODABLE,
    Range,
    Ranges,
    complement,
    intersection,
    union,
)
from guidegen.errors import ConstraintError

MAX_RULE_CHAIN = 1000


@dataclass(frozen=True, slots=True, eq=False)
class Characters:
    """Any one character of a set."""

    ranges: Ranges


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    """Each of `parts`, one after another."""

    parts: tuple["Expression", ...]


@dataclass(frozen=True, slots=True, eq=False)
class Either:
    """Any one of `parts`."""

    parts: tuple["Expression", ...]


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    """`body`, from `least` to `most` times. A `most` of None means no limit."""

    body: "Expression"
    least: int
    most: int | None


@dataclass(frozen=True, slots=True, eq=False)
class Reference:
    """A use of the rule `name`. `line` is where the grammar has it, for error messages."""

    name: str
    line: int = 0


Expression = Characters | Series | Either | Repeat | Reference
Rules = dict[str, Expression]

START = "<start>"
"""The name of the rule that the whole text must match. No user can write this name."""
GAP = "<ignored>"
"""The name of the rule for any run of the text that a Lark grammar ignores with `%ignore`."""
EMPTY = Series(())
"""Matches only the empty text."""
NOTHING = Characters(())
"""Matches no text at all."""


def characters(ranges: Iterable[Range], *, negated: bool = False) -> Characters:
    """Return the expression for one character in `ranges`, or with `negated`, outside of them."""
    members = union(ranges)
    return Characters(intersection(ENCODABLE, complement(members) if negated else members))


@lru_cache(maxsize=1024)
def character(code: int) -> Characters:
    return characters([(code, code)])


def literal(text: str) -> Expression:
    return series(character(ord(letter)) for letter in text)


def series(parts: Iterable[Expression]) -> Expression:
    kept = tuple(part for part in parts if part is not EMPTY)
    if any(map(is_nothing, kept)):
        return NOTHING
    return Series(kept) if len(kept) > 1 else kept[0] if kept else EMPTY


def either(parts: Iterable[Expression]) -> Expression:
    kept = tuple(part for part in parts if not is_nothing(part))
    return Either(kept) if len(kept) > 1 else kept[0] if kept else NOTHING


def repeat(body: Expression, least: int, most: int | None) -> Expression:
    if most == 0 or body is EMPTY:
        return EMPTY
    if is_nothing(body):
        return NOTHING if least else EMPTY
    return body if least == most == 1 else Repeat(body, least, most)


def is_nothing(expression: Expression) -> bool:
    return isinstance(expression, Characters) and not expression.ranges


def subexpressions(expression: Expression) -> tuple[Expression, ...]:
    """Return the direct children of an expression."""
    if isinstance(expression, Series | Either):
        return expression.parts
    return (expression.body,) if isinstance(expression, Repeat) else ()


def references(expression: Expression) -> list[Reference]:
    """Return the uses of rules in an expression, in the order in which they are written."""
    found, agenda = [], [expression]
    while agenda:
        if isinstance(expression := agenda.pop(), Reference):
            found.append(expression)
        elif not isinstance(expression, Characters):
            agenda += reversed(subexpressions(expression))
    return found


def with_subexpressions(expression: Expression, parts: Iterable[Expression]) -> Expression:
    """Return the same kind of expression with other children."""
    match expression:
        case Series():
            return series(parts)
        case Either():
            return either(parts)
        case Repeat(_, least, most):
            return repeat(series(parts), least, most)
    return expression


def substitute(expression: Expression, replace: Callable[[Reference], Expression]) -> Expression:
    """Return the expression with each use of a rule replaced by `replace(use)`."""
    if isinstance(expression, Reference):
        return replace(expression)
    return with_subexpressions(
        expression, [substitute(part, replace) for part in subexpressions(expression)]
    )


def leaves_first(rules: Rules) -> Rules:
    """Return the rules that START leads to, each after those that it uses, except in a cycle.

    Raises ConstraintError for a very long chain of rules. llguidance takes the same walk by
    recursion, and such a chain would overflow its stack.
    """
    ordered: Rules = {}
    seen, path = {START}, [(START, iter(references(rules[START])))]
    while path:
        name, uses = path[-1]
        used = next((use.name for use in uses if use.name not in seen), None)
        if used is None:
            ordered[name] = rules[name]
            path.pop()
        elif len(path) > MAX_RULE_CHAIN:
            raise ConstraintError(
                f"The grammar has a chain of more than {MAX_RULE_CHAIN} rules and groups, each "
                "using the next. Write it with repeats instead."
            )
        else:
            seen.add(used)
            path.append((used, iter(references(rules[used]))))
    return ordered


def to_regex(expression: Expression) -> str:
    """Write an expression that uses no rules in llguidance's regex syntax, without the slashes.

    Only letters and digits stand for themselves, so no flag or dialect can change the meaning.
    """
    match expression:
        case Characters(()):
            return r"[^\s\S]"
        case Characters(((low, high),)) if low == high:
            return _escape(low)
        case Characters(ranges):
            runs = ("-".join(map(_escape, dict.fromkeys(code_range))) for code_range in ranges)
            return f"[{''.join(runs)}]"
        case Series(parts):
            return "".join(map(to_regex, parts)) or "(?:)"
        case Either(parts):
            return f"(?:{'|'.join(map(to_regex, parts))})"
        case Repeat(body, least, most):
            return f"(?:{to_regex(body)}){{{least},{'' if most is None else most}}}"
    raise ValueError(f"{expression} is not regular.")


def _escape(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\x{{{code:x}}}"


def split_recursion(
    name: str, expression: Expression, end: Literal[0, -1]
) -> tuple[Expression, Expression]:
    """Split an expression by whether it has the rule `name` at its start (`end` 0) or end (-1).

    Returns what stands beside that use of the rule, and the alternatives without one. For `a x |
    y`, with the name `a` and the end 0, these are `x` and `y`.
    """
    match expression:
        case Reference(used) if used == name:
            return EMPTY, NOTHING
        case Either(parts):
            splits = [split_recursion(name, part, end) for part in parts]
            return either(again for again, _ in splits), either(other for _, other in splits)
        case Series(parts) if parts:
            before, after = (parts[:-1], ()) if end else ((), parts[1:])
            again, other = split_recursion(name, parts[end], end)
            return series([*before, again, *after]), series([*before, other, *after])
        case Repeat(body, 0, 1):
            again, other = split_recursion(name, body, end)
            return again, repeat(other, 0, 1)
    return NOTHING, expression
