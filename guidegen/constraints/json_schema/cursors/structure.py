"""The cursors between strings and numbers, and the slots that link a value to its container."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from guidegen.constraints.json_schema.cursors.cursor import (
    SEQUEL_LEVELS,
    Cursor,
    End,
    Sequel,
    Slot,
    either,
    fixed,
    joined,
    spaced,
)
from guidegen.constraints.json_schema.cursors.listed import Listed, Options
from guidegen.constraints.json_schema.cursors.number import DIGITS, Number
from guidegen.constraints.json_schema.cursors.plans import BRACKETS, Members, Plans, Stage
from guidegen.constraints.json_schema.cursors.text import Text
from guidegen.constraints.json_schema.formula import Formula
from guidegen.constraints.json_schema.logic.solver import DEEPEST, Found
from guidegen.constraints.json_schema.logic.string_rule import Lane
from guidegen.constraints.json_schema.logic.values import Kind, container

_KIND_OPENED: dict[int, Kind] = {pair[0][0]: kind for kind, pair in BRACKETS.items()}


def start(plans: Plans, formula: Formula) -> Cursor:
    return spaced(plans.layout, BeforeValue(plans, Root(formula, plans.solver.value(formula))))


class Root:
    """The slot of the whole value."""

    depth = 0
    is_indifferent = True
    sequel: Sequel = ()

    def __init__(self, formula: Formula, witness: Found | None) -> None:
        self.formula = formula
        self.witness = witness

    def fill(self, value: Any) -> Cursor:
        return End()

    def fits(self, value: Any) -> bool:
        return True

    def closing_after(self, value: Any) -> bytes:
        return b""


class Member:
    """The slot of a member's value.

    It `is_indifferent` if what follows, to the very end, is the same for every value. Then one
    closing serves each token of the value.
    """

    def __init__(self, before: "Between", key: str | None) -> None:
        self._before = before
        self._key = key
        self._entry = entry = before.stage.entry(key)
        self.depth = before.depth
        self.is_indifferent: bool = entry.fixed_rest is not None and before.slot.is_indifferent
        self._closing: bytes | None = None
        self._sequel: Sequel | None = None

    @property
    def formula(self) -> Formula:
        return self._entry.formula

    @property
    def witness(self) -> Found | None:
        return self._entry.witness

    @property
    def sequel(self) -> Sequel:
        if self._sequel is None:
            stage, rest = self._before.stage, self._entry.fixed_rest
            after = None if rest is None else stage.after(self._key, rest)
            layout = stage.plans.layout
            going_on = layout.before_member(self.depth, False)
            ending = layout.before_end(self.depth, False) + BRACKETS[stage.kind][1]
            here = (
                going_on if not after or after.may_go_on else None,
                ending if not after or after.may_end else None,
            )
            self._sequel = (here, *(self._before.slot.sequel if here[1] else ()))[:SEQUEL_LEVELS]
        return self._sequel

    def fits(self, value: Any) -> bool:
        return self._entry.rest(value) is not None

    def fill(self, value: Any) -> Cursor | None:
        before, rest = self._before, self._entry.rest(value)
        if rest is None:
            return None
        stage, members = before.stage.after(self._key, rest), (*before.members, (self._key, value))
        return spaced(stage.plans.layout, Between(stage, members, before.slot))

    def closing_after(self, value: Any) -> bytes | None:
        if self._closing is None or not self.is_indifferent:
            after = self.fill(value)
            self._closing = after.closing() if after else None
        return self._closing


class Junction(Cursor):
    """A cursor with few ways on. Each is made once, for masks, forced text and reading alike."""

    __slots__ = ("_steps",)

    def __init__(self) -> None:
        self._steps: dict[int, Cursor | None] = {}

    def step(self, byte: int) -> Cursor | None:
        if byte not in self._steps:
            self._steps[byte] = self._step(byte)
        return self._steps[byte]

    @abstractmethod
    def _step(self, byte: int) -> Cursor | None: ...


class BeforeValue(Junction):
    __slots__ = ("_plans", "_slot")

    def __init__(self, plans: Plans, slot: Root | Member) -> None:
        super().__init__()
        self._plans = plans
        self._slot = slot

    def next_bytes(self) -> bytes:
        return self._plans.shapes[self._slot.formula].first_bytes

    def closing(self) -> bytes | None:
        text, witness = self._smallest(), self._slot.witness
        return joined(text, self._slot.closing_after(witness.value)) if text and witness else None

    def _step(self, byte: int) -> Cursor | None:
        slot, shape = self._slot, self._plans.shapes[self._slot.formula]
        if byte in _KIND_OPENED:
            if slot.depth >= DEEPEST:
                return self._last_level(byte)
            stage = shape.opened(_KIND_OPENED[byte])
            return spaced(self._plans.layout, Between(stage, (), slot)) if stage else None
        if byte in DIGITS or byte == 0x2D:
            return Number(shape.numbers, slot).step(byte)
        return _scalar(shape.options, shape.lanes, slot, slot.fits, byte)

    def _last_level(self, byte: int) -> Cursor | None:
        """This deep, a container can only be the smallest one."""
        text, witness = self._smallest(), self._slot.witness
        after = self._slot.fill(witness.value) if text and witness and text[0] == byte else None
        return fixed(text[1:], after) if text and after else None

    def _smallest(self) -> bytes | None:
        slot = self._slot
        return slot.witness and self._plans.spell(slot.witness.value, slot.formula, slot.depth)


class BeforeKey(Junction):
    """Also the slot of that key."""

    __slots__ = ("_before", "_values", "sequel")

    def __init__(self, before: "Between") -> None:
        super().__init__()
        self._before = before
        self._values: dict[str, Cursor | None] = {}
        self.sequel: Sequel = ((before.stage.plans.layout.colon, None),)

    def next_bytes(self) -> bytes:
        return b'"'

    def closing(self) -> bytes | None:
        inside = self.step(0x22)
        return joined(b'"', inside.closing()) if inside else None

    def fill(self, value: Any) -> Cursor | None:
        if value not in self._values:
            before, after = self._before, None
            if before.stage.takes(value):
                plans, colon = before.stage.plans, before.stage.plans.layout.colon
                waiting = spaced(plans.layout, BeforeValue(plans, Member(before, value)))
                after = spaced(plans.layout, fixed(colon, waiting))
            self._values[value] = after
        return self._values[value]

    def closing_after(self, value: Any) -> bytes | None:
        after = self.fill(value)
        return after.closing() if after else None

    def _step(self, byte: int) -> Cursor | None:
        stage = self._before.stage
        return _scalar(stage.key_options, stage.key_lanes, self, stage.takes, byte)


class Between(Junction):
    """Just inside an object or array, or after one of its members."""

    __slots__ = ("_closing", "_ending", "_going_on", "depth", "members", "slot", "stage")

    def __init__(self, stage: Stage, members: Members, slot: Root | Member) -> None:
        super().__init__()
        self.stage = stage
        self.members = members
        self.slot = slot
        self.depth: int = slot.depth + 1
        layout = stage.plans.layout
        self._going_on = layout.before_member(self.depth, not members)
        self._ending = layout.before_end(self.depth, not members) + BRACKETS[stage.kind][1]
        self._closing: bytes | None = None

    def next_bytes(self) -> Iterable[int]:
        ending = self._ending[:1] if self.stage.may_end else b""
        return [*ending, *self._member().next_bytes()] if self.stage.may_go_on else ending

    def closing(self) -> bytes | None:
        if self._closing is None:
            text, added = self.stage.ending(self.depth, not self.members)
            value = None if self.slot.is_indifferent else self._value(added)
            self._closing = text and joined(text, self.slot.closing_after(value))
        return self._closing

    def _step(self, byte: int) -> Cursor | None:
        if byte != self._ending[0]:
            return self._member().step(byte) if self.stage.may_go_on else None
        after = self.slot.fill(self._value(())) if self.stage.may_end else None
        return after and fixed(self._ending[1:], after)

    def _member(self) -> Cursor:
        """The way to the next member, kept among the steps under a number that is no byte."""
        member = self._steps.get(-1)
        if not member:
            plans, is_array = self.stage.plans, self.stage.kind == "array"
            member = BeforeValue(plans, Member(self, None)) if is_array else BeforeKey(self)
            if self._going_on:
                member = fixed(self._going_on, spaced(plans.layout, member))
            self._steps[-1] = member
        return member

    def _value(self, added: Members) -> Any:
        return container(self.stage.kind, self.members + added)


def _scalar(
    options: Options, lanes: list[Lane], slot: Slot, fits: Callable[[Any], bool], byte: int
) -> Cursor | None:
    """The place after the first byte of a listed value or of any other string."""
    listed = Listed(options, slot, fits).step(byte) if options.spellings else None
    texts = [Text(lane, slot, lane.start) for lane in lanes] if byte == 0x22 else []
    return either([listed, *texts])
