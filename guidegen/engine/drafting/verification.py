"""Reading a pass's logits: the sequence's own rows, and then those of its tree."""

from collections import defaultdict

from guidegen.backends.backend import Feed, Logits
from guidegen.backends.tree import ROOT
from guidegen.engine.sequence import Sequence


def read_rows(sequence: Sequence, feed: Feed, rows: list[Logits]) -> list[int]:
    """Let the sequence go on as if there were no tree, for as long as the tree has its tokens.

    Every token is drawn from the model's own logits, with the noise of its position. So the output
    does not depend on the guesses. Returns the nodes that were right.
    """
    tree, start = feed.tree, sequence.computed
    children: dict[int, dict[int, int]] = defaultdict(dict)
    for node, (parent, token) in enumerate(zip(tree.parents, tree.tokens, strict=True)):
        children[parent][token] = node
    unread = dict(zip([*range(ROOT + 1 - feed.rows, ROOT + 1), *tree.rows], rows, strict=True))
    rows.clear()  # Each row's working memory goes once it is read.

    end = start + sequence.dropped
    for back in range(-feed.rows, 0):
        sequence.read(end + back, unread.pop(back), children[back])

    path: list[int] = []
    # A sequence that takes tokens back has fewer computed, and has left the tree.
    while tree and sequence.computed == start + len(path) and not sequence.is_done:
        position = end + len(path)
        found = children[path[-1] if path else ROOT].get(sequence.tokens[position])
        is_needed = position >= sequence.first_row
        if found is None or (is_needed and found not in unread):
            break
        path.append(found)
        sequence.computed += 1
        if is_needed:
            sequence.read(position, unread.pop(found), children[found])
    return path
