"""Following a pattern through a text, one character at a time, along all of its paths at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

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
    contains,
    sequence,
)
from guidegen.errors import ConstraintError

AT_START = -1
"""Stands for the character before the first."""

_MOST_PATHS = 20_000


class Node:
    """An item of the pattern, and what follows it. Nodes are made as the text reaches them."""

    def __init__(self, item: Item, then: "Node | None") -> None:
        self.item = item
        self.then = then or self
        self.distance: int = item.width + (then.distance if then else 0)
        self._threads: dict[int, Threads] = {}

    def threads(self, previous: int) -> "Threads":
        """Where this node leads without reading, after the character `previous`."""
        if previous not in self._threads:
            self._threads[previous] = _reach(self, previous, frozenset())
        return self._threads[previous]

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

DONE: Threads = frozenset([MATCHED])


def start(root: Item) -> Threads:
    searching = root if _is_anchored(root) else sequence(Repeat(ANY, 0, None), root)
    return Node(searching, MATCHED).threads(AT_START)


def advance(threads: Threads, character: int, previous: int) -> Threads:
    """Read `character`. `previous` is the same, or any character if nothing looks behind."""
    after: set[Node | Pending] = set()
    for thread in threads:
        if isinstance(thread, Pending):
            rest = advance(thread.rest, character, previous)
            if rest:
                after |= _pending(advance(thread.look, character, previous), thread.positive, rest)
        elif contains(thread.item.ranges, character):  # type: ignore[union-attr]
            after |= thread.then.threads(previous)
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


def character_tests(item: Item) -> Iterator[Chars | Behind]:
    if isinstance(item, Chars | Behind):
        yield item
    else:
        for part in item.items if isinstance(item, Sequence | Choice) else [item.item]:
            yield from character_tests(part)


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


def _reach(first: Node, previous: int, inside: frozenset[Node]) -> Threads:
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
            waiting += [node.then] * (contains(item.ranges, previous) == item.positive)
        elif isinstance(item, Ahead):
            rest = _reach(node.then, previous, inside | {node})
            found |= _pending(node.branches[0].threads(previous), item.positive, rest)
        else:
            waiting += node.branches
    return DONE if MATCHED in found else frozenset(found)
