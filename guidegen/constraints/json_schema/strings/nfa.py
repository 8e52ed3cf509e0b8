"""Following a pattern through a text, one character at a time, along all of its paths at once."""

from dataclasses import dataclass
from functools import cached_property

from guidegen.constraints.code_points import contains
from guidegen.constraints.json_schema.strings.syntax import (
    ANY,
    START,
    Ahead,
    Behind,
    Chars,
    Choice,
    Item,
    Repeat,
    Sequence,
    sequence,
)
from guidegen.errors import ConstraintError

Past = frozenset[Item]
"""Of the items that a pattern looks behind for, those that the text so far ends with."""

_MOST_PATHS = 20_000


class Node:
    """An item of the pattern, and what follows it. Nodes are made as the text reaches them."""

    def __init__(self, item: Item, then: "Node | None") -> None:
        self.item = item
        self.then = then or self
        self.distance: int = item.width + (then.distance if then else 0)
        self._threads: dict[Past, Threads] = {}

    def threads(self, past: Past) -> "Threads":
        """Where this node leads without reading, given what lies behind."""
        if past not in self._threads:
            self._threads[past] = _reach(self, past, frozenset())
        return self._threads[past]

    @cached_property
    def branches(self) -> "list[Node]":
        """The nodes that this one stands for. For a look-ahead, the start of what it looks for."""
        item, then = self.item, self.then
        if isinstance(item, Choice):
            return [Node(part, then) for part in item.items]
        if isinstance(item, Sequence):
            for part in reversed(item.items):
                then = Node(part, then)
            return [then]
        if isinstance(item, Ahead):
            return [Node(item.item, MATCHED)]
        assert isinstance(item, Repeat)
        if item.most == 0:
            return [then]
        if item.least == 0 and item.most is None:
            return [then, Node(item.item, self)]
        fewer = Repeat(item.item, max(item.least - 1, 0), item.most and item.most - 1)
        return [Node(item.item, Node(fewer, then)), *([] if item.least else [then])]


@dataclass(frozen=True, slots=True)
class Pending:
    """Threads that count only if a look-ahead, which is still running, comes out `positive`."""

    look: "Threads"
    positive: bool
    rest: "Threads"

    @property
    def distance(self) -> int:
        return max(distance(self.rest), distance(self.look) if self.positive else 0)


Threads = frozenset[Node | Pending]

MATCHED = Node(Chars(ANY.ranges, width=0), None)
"""The end of a pattern. It takes every further character, since a pattern is searched for."""

ARRIVED = Node(Chars((), width=0), None)
DONE: Threads = frozenset([MATCHED])


def start(root: Item, past: Past) -> Threads:
    searching = root if _is_anchored(root) else sequence(Repeat(ANY, 0, None), root)
    return Node(searching, MATCHED).threads(past)


def lookout(item: Item) -> Threads:
    """Threads that hold ARRIVED whenever the text ends with `item`."""
    return Node(sequence(Repeat(ANY, 0, None), item), ARRIVED).threads(frozenset())


def advance(threads: Threads, character: int, past: Past) -> Threads:
    """Read `character`, which `past` has taken in already."""
    after: set[Node | Pending] = set()
    for thread in threads:
        if isinstance(thread, Pending):
            rest = advance(thread.rest, character, past)
            if rest:
                after |= _pending(advance(thread.look, character, past), thread.positive, rest)
        elif contains(thread.item.ranges, character):  # type: ignore[union-attr]
            after |= thread.then.threads(past)
    return DONE if MATCHED in after else frozenset(after)


def accepts(threads: Threads) -> bool:
    """Whether the pattern has matched, if the text ends here."""
    return MATCHED in threads or any(
        accepts(thread.rest) and accepts(thread.look) == thread.positive
        for thread in threads
        if isinstance(thread, Pending)
    )


def distance(threads: Threads) -> int:
    """No fewer characters than this are still needed."""
    return min([thread.distance for thread in threads])


def _is_anchored(item: Item) -> bool:
    if isinstance(item, Choice):
        return all(map(_is_anchored, item.items))
    if isinstance(item, Sequence):
        return any(map(_is_anchored, item.items))
    return _is_anchored(item.item) and item.least > 0 if isinstance(item, Repeat) else item is START


def _pending(look: Threads, positive: bool, rest: Threads) -> Threads:
    if not rest or not look or MATCHED in look:
        return rest if bool(look) == positive else frozenset()
    return frozenset([Pending(look, positive, rest)])


def _reach(first: Node, past: Past, inside: frozenset[Node]) -> Threads:
    """`inside` has the look-aheads on the way here, which a loop may lead back to."""
    found: set[Node | Pending] = set()
    waiting, seen = [first], set(inside)
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        item = node.item
        if len(seen) > _MOST_PATHS:
            raise ConstraintError("A pattern repeats an optional part too often. Lower its count.")
        if isinstance(item, Chars):
            found.add(node)
        elif isinstance(item, Behind):
            waiting += [node.then] * ((item.item in past) == item.positive)
        elif isinstance(item, Ahead):
            rest = _reach(node.then, past, inside | {node})
            found |= _pending(node.branches[0].threads(past), item.positive, rest)
        else:
            waiting += node.branches
    return DONE if MATCHED in found else frozenset(found)
