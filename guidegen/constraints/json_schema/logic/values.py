"""The kinds of JSON value, and `Condition`, which gives one formula for each kind."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from guidegen.constraints.json_schema.formula import Formula, rewrite

Kind = Literal["null", "boolean", "number", "string", "array", "object"]


class BuiltObject(dict[str, Any]):
    """A finished object that caches whether it meets each condition that it was tested against."""

    __slots__ = ("verdicts",)
    verdicts: dict["Condition", bool]


class BuiltArray(list[Any]):
    """A finished array that caches whether it meets each condition that it was tested against."""

    __slots__ = ("verdicts",)
    verdicts: dict["Condition", bool]


def build_container(kind: Kind, members: Sequence[tuple[Any, Any]]) -> BuiltObject | BuiltArray:
    """Return an object or array made from pairs of key and value. An array's keys are None."""
    built = (
        BuiltObject(members) if kind == "object" else BuiltArray([value for _, value in members])
    )
    built.verdicts = {}
    return built


KINDS: dict[type, Kind] = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    BuiltArray: "array",
    dict: "object",
    BuiltObject: "object",
}


class Condition(Formula):
    """An atom that stands for a whole subschema, and tests a value of any kind.

    `lower` gives its formula for one kind. It is called only when that formula is first needed, so
    a recursive schema is unfolded only as deep as a value goes.
    """

    __slots__ = ("_formulas", "_lower", "_opposite")

    def __init__(self, lower: Callable[[Kind], Formula]) -> None:
        self._lower = lower
        self._formulas: dict[Kind, Formula] = {}
        self._opposite: Condition | None = None

    def of(self, kind: Kind) -> Formula:
        """Return the formula that a value of this kind must meet."""
        formula = self._formulas.get(kind)
        return self._formulas.setdefault(kind, self._lower(kind)) if formula is None else formula

    def holds(self, value: Any) -> bool:
        if type(value) is not BuiltObject and type(value) is not BuiltArray:
            return self.of(KINDS[type(value)]).holds(value)
        verdict = value.verdicts.get(self)
        if verdict is None:
            verdict = value.verdicts[self] = self.of(KINDS[type(value)]).holds(value)
        return verdict

    def negated(self) -> "Condition":
        if self._opposite is None:
            opposite = Condition(lambda kind: self.of(kind).negated())
            opposite._opposite = self
            self._opposite = opposite
        return self._opposite


def of_kind(formula: Formula, kind: Kind) -> Formula:
    """Return what a formula whose atoms are all conditions asks of a value of one kind."""
    if type(formula) is Condition:
        return formula.of(kind)
    return rewrite(formula, lambda condition: condition.of(kind))
