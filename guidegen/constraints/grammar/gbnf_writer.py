"""Rules in GBNF, which llama.cpp, XGrammar and llguidance all read, and as a schema's pattern.

Both are written from the parsed tree, so a regex means to the server what it means to Python.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from string import hexdigits

from guidegen.constraints.code_points import LAST_CHARACTER, contains, intersection
from guidegen.constraints.grammar.expressions import (
    START,
    Characters,
    Either,
    Expression,
    Reference,
    Repeat,
    Rules,
    Series,
    characters,
    either,
    is_nothing,
    parts_of,
    references,
    repeat,
    series,
    split_recursion,
    with_parts,
)

MOST_COUNTED = 1000
"""llama.cpp drops a grammar with far larger counts, so those are only checked afterwards."""

_IN_STRINGS = {'"': r"\"", "\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
_UNESCAPED = characters([(0, 31), (34, 34), (92, 92)], negated=True).ranges  # in a JSON string


def to_gbnf(rules: Rules) -> str:
    """Each group is a rule of its own, since servers multiply the counts of nested ones."""
    tamed = _Tamed(rules)
    names, agenda = {START: "root"}, [("root", tamed[START])]

    def atom(part: Expression) -> str:
        if isinstance(part, Characters):
            return _class(part)
        if isinstance(part, Reference) and part.name.startswith("<["):  # a token, by its id
            return part.name
        if isinstance(part, Reference) and part.name in names:
            return names[part.name]
        name = f"r{len(agenda)}"
        if isinstance(part, Reference):
            names[part.name], part = name, tamed[part.name]
        agenda.append((name, part))
        return name

    def sequence(part: Expression) -> str:
        words = []
        parts = part.parts if isinstance(part, Series) else [part]
        for is_text, run in groupby(parts, lambda each: bool(_in_string(each))):
            if is_text:
                words.append(f'"{"".join(map(_in_string, run))}"')
            else:
                words += [atom(p.body) + _count(p) if type(p) is Repeat else atom(p) for p in run]
        return " ".join(words) or '""'

    return "".join(
        f"{name} ::= {' | '.join(map(sequence, _branches(body)))}\n"
        for name, body in agenda  # It grows as rules are met.
    )


def is_left_recursive(rules: Rules) -> bool:
    """Whether a rule of `to_gbnf` can start with itself, which llama.cpp cannot follow."""
    tamed = _Tamed(rules)
    starts: dict[str, list[str]] = {}
    agenda = [START]
    while agenda:
        if (name := agenda.pop()) not in starts:
            starts[name] = list(tamed.first_rules(tamed[name]))
            agenda += [used.name for used in references(tamed[name])]
    try:
        TopologicalSorter(starts).prepare()
    except CycleError:
        return True
    return False


def to_pattern(expression: Expression) -> str | None:
    """For a JSON string that needs no escapes. None if the expression cannot do without them."""

    def spell(part: Expression) -> str:
        if isinstance(part, Characters):
            if not (ranges := intersection(_UNESCAPED, part.ranges)):
                raise LookupError
            return _class(Characters(ranges))
        if isinstance(part, Repeat):
            return f"({spell(part.body)}){_count(part)}"
        words = [spell(inner) for inner in parts_of(part)]
        if isinstance(part, Series):
            return "".join(words)
        return f"({'|'.join(filter(None, words))}){'?' * ('' in words)}" if any(words) else ""

    try:
        return f"^{spell(_Tamed({START: expression})[START])}$"
    except LookupError:
        return None


class _Tamed(dict[str, Expression]):
    """The same language, without the two things that send a top-down parser into a loop.

    Those are a rule that starts with itself, and a repeat of what can be empty. A name that ends in
    a NUL stands for the rule's texts but the empty one.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._nullable: set[str] = set()
        while more := {n for n, b in rules.items() if self._is_nullable(b)} - self._nullable:
            self._nullable |= more

    def __missing__(self, name: str) -> Expression:
        if name in self._rules:
            self[name] = self._solid_repeats(_loop_for_head(name, self._rules[name]))
        else:
            self[name] = self._solid(self[name[:-1]])
        return self[name]

    def first_rules(self, expression: Expression) -> Iterator[str]:
        if isinstance(expression, Reference):
            yield expression.name
        for part in parts_of(expression):
            yield from self.first_rules(part)
            if isinstance(expression, Series) and not self._is_nullable(part):
                break

    def _is_nullable(self, expression: Expression) -> bool:
        match expression:
            case Reference(name):
                return name in self._nullable
            case Series(parts):
                return all(map(self._is_nullable, parts))
            case Repeat(_, 0, _):
                return True
        return any(map(self._is_nullable, parts_of(expression)))

    def _solid_repeats(self, expression: Expression) -> Expression:
        tamed = with_parts(expression, map(self._solid_repeats, parts_of(expression)))
        if isinstance(tamed, Repeat) and self._is_nullable(tamed.body):
            return repeat(self._solid(tamed.body), 0, tamed.most)
        return tamed

    def _solid(self, expression: Expression) -> Expression:
        """Without the empty text."""
        if not self._is_nullable(expression):
            return expression
        match expression:
            case Reference(name):
                return Reference(name + "\0")
            case Repeat(body, _, most):
                return repeat(self._solid(body), 1, most)
            case Series(parts):
                return either(
                    series([self._solid(p), *parts[i + 1 :]]) for i, p in enumerate(parts)
                )
        return either(map(self._solid, parts_of(expression)))


def _loop_for_head(name: str, body: Expression) -> Expression:
    """`a: a x | y` as `y x*`."""
    again, first = split_recursion(name, body, 0)
    return body if is_nothing(again) else series([first, repeat(again, 0, None)])


def _branches(expression: Expression) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, Either) else (expression,)


def _count(counted: Repeat) -> str:
    least = min(counted.least, MOST_COUNTED)
    most = "" if counted.most is None or counted.most > MOST_COUNTED else counted.most
    spelled = f"{{{least},{most}}}"
    return {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}.get(spelled, spelled)


def _in_string(part: Expression) -> str:
    """How a string spells a part that is one character. Nothing, if it cannot hold the part."""
    if not isinstance(part, Characters) or [high - low for low, high in part.ranges] != [0]:
        return ""
    letter = chr(part.ranges[0][0])
    return _IN_STRINGS.get(letter, letter if letter.isprintable() else "")


def _class(members: Characters) -> str:
    """A class that holds nearly everything is negated. NUL ends llama.cpp's text, so it is out.

    llguidance garbles \\uHHHH, so only \\xHH is used. XGrammar reads all hex digits after that.
    """
    is_negated = contains(members.ranges, LAST_CHARACTER) or not members.ranges
    if is_negated:
        members = characters([(0, 0), *characters(members.ranges, negated=True).ranges])
    text, was_escaped = "", False
    for code_range in members.ranges:
        for dash, code in zip(("", "-"), dict.fromkeys(code_range), strict=False):
            runs_on = was_escaped and not dash and chr(code) in hexdigits
            was_escaped = runs_on or (code < 128 and not chr(code).isalnum())
            text += dash + (f"\\x{code:02x}" if was_escaped else chr(code))
    return f"[{'^' * is_negated}{text}]"
