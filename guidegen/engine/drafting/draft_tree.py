"""One decoder's tree of guesses, pruned by its constraint and run on through forced text."""

import copy
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np

from guidegen.backends.tree import ROOT, Tree
from guidegen.engine.local.decoder import Decoder
from guidegen.engine.local.guide import Guide
from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Mask, Vocabulary


@dataclass(eq=False, slots=True)
class Node:
    """A place where the model would choose: after one guessed token, and those that it forces."""

    decoder: Decoder
    guide: Guide
    """Its matcher is the whole draft's, and is here only while the node grows."""
    allowed: Mask | None
    parent: "Node | None" = None
    ahead: tuple[int, ...] = ()
    """All the tokens from the decoder's last one to this place."""
    text: bytes = b""
    """What those give the matcher."""
    chance: float = 1.0
    """That the model comes this way."""
    can_end: bool = False

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.ahead[len(self.parent.ahead) :] if self.parent else ()

    def allows(self, token: int) -> bool:
        return self.allowed is None or bool(self.allowed[token])


class Draft:
    """All its nodes share the decoder's matcher, which `rewind` must put back."""

    def __init__(self, decoder: Decoder, vocabulary: Vocabulary) -> None:
        self.root = Node(decoder, decoder.guide, decoder.allowed, can_end=decoder.guide.can_end())
        self.start = len(decoder.tokens)
        self._vocabulary = vocabulary
        self._matcher = decoder.guide.matcher
        self._text = b""  # how far the matcher is past the root

    def grow(self, parent: Node, token: int, chance: float) -> Node | None:
        """None if the token cannot come next, or if no choice is left to the model after it."""
        if token in self._vocabulary.control or not parent.allows(token):
            return None
        node = Node(parent.decoder, copy.copy(parent.guide), None, parent, parent.ahead)
        try:
            self._move_to(parent.text)
            if not self._run_on(node, [token]):
                return None
        except ConstraintError:  # The model may never come this way.
            return None
        node.text, node.chance = self._text, chance
        return node

    def rewind(self) -> None:
        self._move_to(b"")

    def _run_on(self, node: Node, tokens: list[int]) -> bool:
        """Go as far as the decoder would without a pass. Any difference only wastes the guess."""
        guide = node.guide
        while tokens:
            node.ahead += tuple(tokens)
            if len(node.ahead) >= node.decoder.room:
                return False
            for token in tokens:
                if (data := guide.consume(token)) is None:
                    return False
                self._text += data
            if tokens := guide.forced():
                continue
            node.allowed, node.can_end = guide.allowed(), guide.can_end()
            options = 2 if node.allowed is None else np.count_nonzero(node.allowed)
            if options == 0:
                return False
            if options == 1 and node.allowed is not None and not node.can_end:
                tokens = [int(node.allowed.argmax())]
        return True

    def _move_to(self, text: bytes) -> None:
        if self._matcher and text != self._text:
            shared = len(commonprefix([text, self._text]))  # noqa: RUF071 (not paths)
            self._matcher.rollback(len(self._text) - shared)
            self._text = text[:shared]
            if not self._matcher.consume(text[shared:]):
                raise ConstraintError("The constraint refused text that it had taken before.")
        self._text = text


def fitting(nodes: Iterable[Node], tokens: int, branches: int) -> Iterator[Node]:
    """The nodes that fit in a pass, taken in order. Parents come first, and roots are left out."""
    has_child: dict[Node | None, bool] = {}
    for node in nodes:
        is_orphan = node.parent not in has_child and node.ahead != node.tokens
        forks = has_child.get(node.parent, False)
        if not is_orphan and len(node.tokens) <= tokens and forks <= branches:
            tokens, branches = tokens - len(node.tokens), branches - forks
            has_child[node.parent], has_child[node] = True, False
            yield node


def lay_out(nodes: Iterable[Node], read: Collection[Node] | None = None) -> Tree:
    """One decoder's nodes as tokens. Those in `read` end in a row of logits, or else all tokens."""
    tokens: list[int] = []
    parents: list[int] = []
    ends: dict[Node | None, int] = {}
    for node in nodes:
        first = len(tokens)
        tokens += node.tokens
        parents += [ends.get(node.parent, ROOT), *range(first, len(tokens) - 1)]
        ends[node] = len(tokens) - 1
    return Tree(tokens, parents, range(len(tokens)) if read is None else [ends[n] for n in read])
