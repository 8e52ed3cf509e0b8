"""One valid answer from those of a document's chunks. docs/extraction.md states the rule."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from guidegen.constraints import Language, Rejection
from guidegen.errors import ConstraintError
from guidegen.extraction.answers import Node
from guidegen.records.json_text import JsonPath, Span, parts_of, pointer
from guidegen.records.outputs import Choice, FinishReason


def merge(answers: Sequence[tuple[Choice, Span]], language: Language) -> Choice:
    """Each answer comes with its chunk. `language` is the schema, with the whole document."""
    root = _merged([Node.read(*answer) for answer in answers])
    is_cut = any(choice.finish_reason == "length" for choice, _ in answers)
    while (path := _fault(root, language)) is not None:
        root, loses = _mended(root, path, language)
        is_cut |= loses
    fields = {pointer(path): node.known for path, node in root.walk() if node.known}
    value = language.value(root.text)
    reason: FinishReason = "length" if is_cut else "complete"
    return Choice(answers[0][0].index, root.text, value, reason, fields=fields)


def _merged(nodes: list[Node]) -> Node:
    said = [node for node in nodes if not node.is_blank]
    if not said:  # "Nothing" is as sure as the chunk that was least sure of it.
        return min(nodes, key=lambda node: node.trust)
    best = max(said, key=lambda node: node.trust)
    alike = [node for node in said if node.head == best.head]
    if best.head == "[":
        cut = next((node.known for node in alike if node.known), None)
        return replace(best, known=cut, rivals=tuple(alike)).with_items(_joined(alike))
    if best.head != "{":
        return best
    objects = [node for node in nodes if node.head == "{"]
    keys = dict.fromkeys(key for node in objects for key in node.members)
    members = {k: _merged([node.members[k] for node in objects if k in node.members]) for k in keys}
    return replace(best, members=members, rivals=tuple(alike))


def _joined(lists: list[Node]) -> list[Node]:
    """Each item of an earlier chunk can stand for one item of each later chunk."""
    items: list[Node] = []
    reaches: list[int] = []
    by_text: defaultdict[str, list[int]] = defaultdict(list)
    for each in lists:
        earlier, taken = len(items), set()
        for item in each.members.values():
            # An item with a place in the text can only repeat those whose chunk held that place.
            near = range(bisect_right(reaches, min(item.spans)[0]), earlier) if item.spans else ()
            equal = [at for at in by_text[item.text] if at in near or not item.spans]
            twins = chain(reversed(equal), (at for at in near if _are_one(items[at], item)))
            at = next((at for at in twins if at < earlier and at not in taken), None)
            if at is None:
                by_text[item.text].append(len(items))
                items.append(item)
                reaches.append(item.reach)
            else:
                taken.add(at)
                items[at] = items[at] if _covers(items[at], item) else item
    return items


def _are_one(one: Node, other: Node) -> bool:
    share_text = any(a < d and c < b for a, b in one.spans for c, d in other.spans)
    return share_text and (_covers(one, other) or _covers(other, one))


def _covers(whole: Node, part: Node) -> bool:
    """Whether `part` says nothing beyond `whole`, as when a chunk's edge cut it short."""
    for path, leaf in part.leaves.items():
        other = whole.leaves.get(path)
        if leaf.is_blank or (other and other.text == leaf.text):
            continue
        if not (other and other.span and leaf.span):
            return False
        if not other.span[0] <= leaf.span[0] < leaf.span[1] <= other.span[1]:
            return False
    return True


# Where the merged value breaks the schema


def _fault(root: Node, language: Language) -> JsonPath | None:
    """The path of the first value that the schema refuses."""
    try:
        language.value(root.text)
    except Rejection as rejection:
        return next((p for p, *span, _ in parts_of(root.text) if (*span,) == rejection.span), ())
    return None


def _mended(root: Node, path: JsonPath, language: Language) -> tuple[Node, bool]:
    """A step towards a valid value, and whether it loses anything but repeats."""
    nodes = dict(root.walk())
    made = [path[:n] for n in range(len(path) + 1) if nodes[path[:n]].rivals]
    if not made:
        raise ConstraintError(
            f'The chunks\' answers make no valid value at "{pointer(path)}". Loosen the schema.'
        )
    path, below, node = made[-1], path[len(made[-1]) :], nodes[made[-1]]
    if below and node.head == "[":
        others = [item for at, item in node.members.items() if at != below[0]]
        return root.with_part(path, node.with_items(others)), True

    def fits(part: Node) -> bool:
        return _fault(root.with_part(path, part), language) != path

    if (distinct := _without_repeats(node)).text != node.text:
        return root.with_part(path, distinct), False
    shorter = _shortened(node, fits) if node.head == "[" else None
    return root.with_part(path, shorter or max(node.rivals, key=lambda n: n.trust)), True


def _without_repeats(node: Node) -> Node:
    if not node.rivals:
        return node
    if node.head == "{":
        return replace(node, members={k: _without_repeats(n) for k, n in node.members.items()})
    firsts: dict[str, Node] = {}
    for item in node.members.values():
        firsts.setdefault(item.text, item)
    return node.with_items(list(firsts.values()))


def _shortened(node: Node, fits: Callable[[Node], bool]) -> Node | None:
    """As many of the most trusted items as fit. None for a list of a fixed length: a tuple."""
    ranked = sorted(node.members, key=lambda at: node.members[at].trust, reverse=True)
    keeping = partial(_keeping, node, ranked)
    least = min(len(rival.members) for rival in node.rivals)
    counts = range(least, len(ranked))
    count = least - 1 + bisect_left(counts, True, key=lambda n: not fits(keeping(n)))
    return keeping(count) if count >= least and fits(keeping(count - 1)) else None


def _keeping(node: Node, ranked: list[str | int], count: int) -> Node:
    return node.with_items([node.members[at] for at in sorted(ranked[:count])])
