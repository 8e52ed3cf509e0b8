"""What is known of a place whatever was written in it, kept for every run of one schema."""

from functools import cached_property
from typing import Any

from guidegen.constraints.json_schema.cursors.layout import Layout, spell
from guidegen.constraints.json_schema.cursors.listed import Options
from guidegen.constraints.json_schema.formula import FALSE, Formula, all_of, atoms
from guidegen.constraints.json_schema.logic.containers import Has
from guidegen.constraints.json_schema.logic.entries import Entry
from guidegen.constraints.json_schema.logic.keys import named_keys, possible_keys
from guidegen.constraints.json_schema.logic.number_rule import NumberRule
from guidegen.constraints.json_schema.logic.order import Offer, offer
from guidegen.constraints.json_schema.logic.scalars import among
from guidegen.constraints.json_schema.logic.solver import Solver
from guidegen.constraints.json_schema.logic.string_rule import Lane, StringRule
from guidegen.constraints.json_schema.logic.values import KINDS, Kind, of_kind
from guidegen.constraints.json_schema.memo import Memo

BRACKETS: dict[Kind, tuple[bytes, bytes]] = {"object": (b"{", b"}"), "array": (b"[", b"]")}
_NO_KEYS: frozenset[str] = frozenset()

Members = tuple[tuple[str | None, Any], ...]


class Plans:
    def __init__(self, solver: Solver, layout: Layout) -> None:
        self.solver = solver
        self.layout = layout
        self.shapes: Memo[Formula, Shape] = Memo(lambda formula: Shape(self, formula))
        self.stages: Memo[tuple[Kind, Formula, frozenset[str]], Stage] = Memo(
            lambda key: Stage(self, *key)
        )
        self.entries: Memo[tuple[Kind, Formula], Entry] = Memo(lambda key: Entry(solver, *key))

    def spell(self, value: Any, entry: Entry | Formula, depth: int) -> bytes | None:
        """`value` as text that its place takes: an object's keys have to come in their order."""
        kind = KINDS[type(value)]
        if kind not in BRACKETS:
            return spell(value)
        if not value:
            return b"".join(BRACKETS[kind])
        formula = entry.formula if isinstance(entry, Entry) else entry
        members = value.items() if kind == "object" else ((None, item) for item in value)
        stage = self.shapes[formula].opened(kind)
        text = stage.spell(tuple(members), depth + 1, is_first=True) if stage else None
        return text and BRACKETS[kind][0] + text


class Shape:
    """The ways to start a value that meets a formula."""

    def __init__(self, plans: Plans, formula: Formula) -> None:
        self._plans = plans
        self._formula = formula
        self._opened: dict[Kind, Stage | None] = {}

    @cached_property
    def strings(self) -> StringRule:
        return self._plans.solver.strings[of_kind(self._formula, "string")]

    @cached_property
    def numbers(self) -> NumberRule:
        return self._plans.solver.numbers[of_kind(self._formula, "number")]

    @cached_property
    def lanes(self) -> list[Lane]:
        return [lane for lane in self.strings.lanes if lane.completion(lane.start, "") is not None]

    @cached_property
    def options(self) -> Options:
        words = [word for word in (None, True, False) if self._formula.holds(word)]
        return Options([*words, *self.strings.options])

    @cached_property
    def first_bytes(self) -> bytes:
        found = {spelling[0] for spelling in self.options.spellings}
        found.update(b'"' if self.lanes else b"")
        found.update(b"0123456789-" if of_kind(self._formula, "number") is not FALSE else b"")
        found.update(pair[0][0] for kind, pair in BRACKETS.items() if self.opened(kind))
        return bytes(sorted(found))

    def opened(self, kind: Kind) -> "Stage | None":
        if kind not in self._opened:
            formula = of_kind(self._formula, kind)
            is_possible = formula is not FALSE and self._plans.solver.members(kind, formula)
            self._opened[kind] = (
                self._plans.stages[kind, formula, _NO_KEYS] if is_possible else None
            )
        return self._opened[kind]


class Stage:
    """An object or array between two members. `formula` is what it still has to meet."""

    def __init__(self, plans: Plans, kind: Kind, formula: Formula, seen: frozenset[str]) -> None:
        self.plans = plans
        self.kind = kind
        self.may_end = formula.holds({} if kind == "object" else [])
        self._formula = formula
        self._seen = seen
        self._endings: dict[tuple[int, bool], tuple[bytes | None, Members]] = {}

    def entry(self, key: str | None) -> Entry:
        return self.plans.entries[self.kind, self.plans.solver.steps[self._formula, key]]

    def after(self, key: str | None, rest: Formula) -> "Stage":
        return self.plans.stages[self.kind, rest, self._seen if key is None else self._seen | {key}]

    def takes(self, key: str | None) -> bool:
        return self.entry(key).witness is not None

    @cached_property
    def may_go_on(self) -> bool:
        if self.kind == "array":
            return self.takes(None)
        return not self.may_end or any(map(self.takes, self._listed)) or bool(self.key_lanes)

    @cached_property
    def key_options(self) -> Options:
        return Options(self._listed, {atom.key for atom in atoms(self._formula, Has)})

    @cached_property
    def key_lanes(self) -> list[Lane]:
        lanes = self._other_keys.lanes if self._other_keys else []
        return [lane for lane in lanes if lane.completion(lane.start, "", self.takes) is not None]

    def ending(self, depth: int, is_first: bool) -> tuple[bytes | None, Members]:
        """The text that closes this container, and the members in that text."""
        if (depth, is_first) not in self._endings:
            found = None if self.may_end else self.plans.solver.members(self.kind, self._formula)
            members = tuple(found.members()) if found else ()
            text = self.spell(members, depth, is_first) if found or self.may_end else None
            self._endings[depth, is_first] = text, members
        return self._endings[depth, is_first]

    def spell(self, members: Members, depth: int, is_first: bool) -> bytes | None:
        layout, stage, left, pieces = self.plans.layout, self, list(members), []
        while left:
            turn = next((at for at, (key, _) in enumerate(left) if stage._offers(key)), None)
            if turn is None:
                return None
            key, value = left.pop(turn)
            entry = stage.entry(key)
            text = self.plans.spell(value, entry, depth)
            if text is None:
                return None
            label = b"" if key is None else spell(key) + layout.colon
            pieces += [layout.before_member(depth, is_first), label, text]
            stage, is_first = stage.after(key, entry.unchecked_rest(value)), False
        return b"".join([*pieces, layout.before_end(depth, is_first), BRACKETS[self.kind][1]])

    def _offers(self, key: str | None) -> bool:
        if key is None or key in self._offer.keys:
            return True
        return self._offer.withheld is not None and key not in self._offer.withheld

    @cached_property
    def _offer(self) -> Offer:
        return offer(self._formula, self._seen)

    @cached_property
    def _listed(self) -> list[str]:
        """The keys in turn that the schema spells out."""
        if self._offer.withheld is None:
            return list(self._offer.keys)
        # The solver's own keys keep a way open where the lanes' search would not find one.
        found = None if self.may_end else self.plans.solver.members(self.kind, self._formula)
        known = [*self._named, *(str(key) for key, _ in (found.members() if found else ()))]
        named = [key for key in known if key not in self._seen and self._offers(key)]
        return [*named, *(self._other_keys.options if self._other_keys else ())]

    @cached_property
    def _named(self) -> dict[str, None]:
        return named_keys(self._formula)

    @cached_property
    def _other_keys(self) -> StringRule | None:
        if self._offer.withheld is None:
            return None
        possible = possible_keys(self._formula, self.plans.solver.value)
        return StringRule(all_of([possible, among([*self._named, *self._seen]).negated()]))
