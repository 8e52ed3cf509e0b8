"""What is known of a place whatever was written in it, kept for every run of one schema."""

from functools import cached_property
from typing import Any

from guidegen.constraints.json_schema.cursors.layout import JsonLayout, serialize
from guidegen.constraints.json_schema.cursors.literals import Literals
from guidegen.constraints.json_schema.formula import FALSE, Formula, all_of, atoms
from guidegen.constraints.json_schema.logic.containers import HasKey
from guidegen.constraints.json_schema.logic.key_order import NextKeys, next_keys
from guidegen.constraints.json_schema.logic.keys import named_keys, possible_keys
from guidegen.constraints.json_schema.logic.number_rule import NumberRule
from guidegen.constraints.json_schema.logic.pending_member import PendingMember
from guidegen.constraints.json_schema.logic.scalars import among
from guidegen.constraints.json_schema.logic.solver import Solver
from guidegen.constraints.json_schema.logic.string_rule import StringBranch, StringRule
from guidegen.constraints.json_schema.logic.values import KINDS, Kind, of_kind
from guidegen.constraints.json_schema.memo import Memo

BRACKETS: dict[Kind, tuple[bytes, bytes]] = {"object": (b"{", b"}"), "array": (b"[", b"]")}
_NO_KEYS: frozenset[str] = frozenset()

Members = tuple[tuple[str | None, Any], ...]


class Plans:
    def __init__(self, solver: Solver, layout: JsonLayout) -> None:
        self.solver = solver
        self.layout = layout
        self.value_plans: Memo[Formula, ValuePlan] = Memo(lambda formula: ValuePlan(self, formula))
        self.container_plans: Memo[tuple[Kind, Formula, frozenset[str]], ContainerPlan] = Memo(
            lambda key: ContainerPlan(self, *key)
        )
        self.pending_members: Memo[tuple[Kind, Formula], PendingMember] = Memo(
            lambda key: PendingMember(solver, *key)
        )

    def serialize(self, value: Any, pending: PendingMember | Formula, depth: int) -> bytes | None:
        """`value` as text that its place takes: an object's keys have to come in their order."""
        kind = KINDS[type(value)]
        if kind not in BRACKETS:
            return serialize(value)
        if not value:
            return b"".join(BRACKETS[kind])
        formula = pending.formula if isinstance(pending, PendingMember) else pending
        members = value.items() if kind == "object" else ((None, item) for item in value)
        container = self.value_plans[formula].opened(kind)
        text = container.serialize(tuple(members), depth + 1, is_first=True) if container else None
        return text and BRACKETS[kind][0] + text


class ValuePlan:
    """The ways to start a value that meets a formula."""

    def __init__(self, plans: Plans, formula: Formula) -> None:
        self._plans = plans
        self._formula = formula
        self._opened: dict[Kind, ContainerPlan | None] = {}

    @cached_property
    def strings(self) -> StringRule:
        return self._plans.solver.strings[of_kind(self._formula, "string")]

    @cached_property
    def numbers(self) -> NumberRule:
        return self._plans.solver.numbers[of_kind(self._formula, "number")]

    @cached_property
    def branches(self) -> list[StringBranch]:
        return [
            branch
            for branch in self.strings.branches
            if branch.completion(branch.start, "") is not None
        ]

    @cached_property
    def literals(self) -> Literals:
        words = [word for word in (None, True, False) if self._formula.holds(word)]
        return Literals([*words, *self.strings.literals])

    @cached_property
    def first_bytes(self) -> bytes:
        found = {spelling[0] for spelling in self.literals.spellings}
        found.update(b'"' if self.branches else b"")
        found.update(b"0123456789-" if of_kind(self._formula, "number") is not FALSE else b"")
        found.update(pair[0][0] for kind, pair in BRACKETS.items() if self.opened(kind))
        return bytes(sorted(found))

    def opened(self, kind: Kind) -> "ContainerPlan | None":
        if kind not in self._opened:
            formula = of_kind(self._formula, kind)
            is_possible = formula is not FALSE and self._plans.solver.members(kind, formula)
            self._opened[kind] = (
                self._plans.container_plans[kind, formula, _NO_KEYS] if is_possible else None
            )
        return self._opened[kind]


class ContainerPlan:
    """An object or array between two members. `formula` is what it still has to meet."""

    def __init__(self, plans: Plans, kind: Kind, formula: Formula, seen: frozenset[str]) -> None:
        self.plans = plans
        self.kind = kind
        self.may_end = formula.holds({} if kind == "object" else [])
        self._formula = formula
        self._seen = seen
        self._closings: dict[tuple[int, bool], tuple[bytes | None, Members]] = {}

    def begin_member(self, key: str | None) -> PendingMember:
        return self.plans.pending_members[
            self.kind, self.plans.solver.formula_after_key[self._formula, key]
        ]

    def after(self, key: str | None, rest: Formula) -> "ContainerPlan":
        return self.plans.container_plans[
            self.kind, rest, self._seen if key is None else self._seen | {key}
        ]

    def takes(self, key: str | None) -> bool:
        return self.begin_member(key).witness is not None

    @cached_property
    def may_continue(self) -> bool:
        if self.kind == "array":
            return self.takes(None)
        return (
            not self.may_end or any(map(self.takes, self._literal_keys)) or bool(self.key_branches)
        )

    @cached_property
    def key_literals(self) -> Literals:
        return Literals(self._literal_keys, {atom.key for atom in atoms(self._formula, HasKey)})

    @cached_property
    def key_branches(self) -> list[StringBranch]:
        branches = self._other_keys.branches if self._other_keys else []
        return [
            branch
            for branch in branches
            if branch.completion(branch.start, "", self.takes) is not None
        ]

    def closing(self, depth: int, is_first: bool) -> tuple[bytes | None, Members]:
        """The text that closes this container, and the members in that text."""
        if (depth, is_first) not in self._closings:
            found = None if self.may_end else self.plans.solver.members(self.kind, self._formula)
            members = tuple(found.members()) if found else ()
            text = self.serialize(members, depth, is_first) if found or self.may_end else None
            self._closings[depth, is_first] = text, members
        return self._closings[depth, is_first]

    def serialize(self, members: Members, depth: int, is_first: bool) -> bytes | None:
        layout, container, left, pieces = self.plans.layout, self, list(members), []
        while left:
            position = next(
                (at for at, (key, _) in enumerate(left) if container._is_in_order(key)), None
            )
            if position is None:
                return None
            key, value = left.pop(position)
            pending = container.begin_member(key)
            text = self.plans.serialize(value, pending, depth)
            if text is None:
                return None
            label = b"" if key is None else serialize(key) + layout.colon
            pieces += [layout.before_member(depth, is_first), label, text]
            container, is_first = container.after(key, pending.unchecked_rest(value)), False
        return b"".join([*pieces, layout.before_end(depth, is_first), BRACKETS[self.kind][1]])

    def _is_in_order(self, key: str | None) -> bool:
        if key is None or key in self._next_keys.keys:
            return True
        return self._next_keys.withheld is not None and key not in self._next_keys.withheld

    @cached_property
    def _next_keys(self) -> NextKeys:
        return next_keys(self._formula, self._seen)

    @cached_property
    def _literal_keys(self) -> list[str]:
        """The keys in turn that the schema spells out."""
        if self._next_keys.withheld is None:
            return list(self._next_keys.keys)
        # The solver's own keys keep a way open where the lanes' search would not find one.
        found = None if self.may_end else self.plans.solver.members(self.kind, self._formula)
        known = [*self._named, *(str(key) for key, _ in (found.members() if found else ()))]
        named = [key for key in known if key not in self._seen and self._is_in_order(key)]
        return [*named, *(self._other_keys.literals if self._other_keys else ())]

    @cached_property
    def _named(self) -> dict[str, None]:
        return named_keys(self._formula)

    @cached_property
    def _other_keys(self) -> StringRule | None:
        if self._next_keys.withheld is None:
            return None
        possible = possible_keys(self._formula, self.plans.solver.value)
        return StringRule(all_of([possible, among([*self._named, *self._seen]).negated()]))
