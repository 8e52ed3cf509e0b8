"""The options of a `select`, as a trie of their tokens."""

from collections.abc import Iterable, Sequence

import pygtrie

from guidegen.text.spanning import SpanningTokens
from guidegen.text.vocabulary import Vocabulary


class OptionNode:
    """A prefix of one or more options' tokens, with what `Selection` needs to know of it.

    The constructor is a node factory for `pygtrie.Trie.traverse`. It leaves the children to
    `expand`, since visiting them at once would recurse as deep as the longest option.
    """

    __slots__ = ("_unvisited", "below", "children", "option", "path", "spanned", "spans")

    def __init__(
        self,
        _key_from_path: object,
        path: Sequence[int],
        children: Iterable["OptionNode"],
        option: int | None = None,
    ) -> None:
        self.path = tuple(path)
        self.option = option
        """The index of the option that ends here."""
        self.children: dict[int, OptionNode] = {}
        self.below: list[int] = []
        """The indices of the options that end here or further on, in order."""
        self.spans: dict[int, tuple[int, ...]] = {}
        """For an option, the tokens after this node that finish it and go on past its end."""
        self.spanned: list[int] = []
        """Those of `below` that can be finished in more than one way."""
        self._unvisited = children

    @property
    def is_leaf(self) -> bool:
        """Whether no token after this node matters, so that its logits are not needed."""
        return not (self.children or self.spans)

    def expand(self) -> Iterable["OptionNode"]:
        """Fill in `children`, and return them."""
        self.children = {child.path[-1]: child for child in self._unvisited}
        self._unvisited = ()
        return self.children.values()

    def chain(self) -> list["OptionNode"]:
        """Return this node and those after it, up to the next branching. One pass scores them."""
        nodes = [self]
        while len(nodes[-1].children) == 1:
            (child,) = nodes[-1].children.values()
            if child.is_leaf:
                break
            nodes.append(child)
        return nodes


class OptionTrie:
    """The tokenised options of a `select`. It never changes, so calls and threads can share it.

    Each option is tokenised together with the healing prefix, as if the prompt had held both.
    The model may also finish an option with a token that spans its end (`text/spanning.py`). The
    nodes list those tokens, and an option has a further path if they split its last token.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        healing_prefix: bytes,
        options: Sequence[str],
        followed_by: Sequence[str] = (),
    ) -> None:
        self._vocabulary = vocabulary
        self._spanning = SpanningTokens(vocabulary, followed_by)
        self._texts = [healing_prefix + option.encode() for option in options]
        self.paths = [tuple(vocabulary.encode(text)) for text in self._texts]
        """The tokens of each option."""
        trie = pygtrie.Trie()
        routes = [self._routes(index) for index in range(len(options))]
        for index, text in enumerate(self._texts):
            for route in routes[index]:
                if vocabulary.spell(route) == text:
                    trie[route] = index
                else:
                    trie.setdefault(route, None)
        self.depth = max(len(route) for each in routes for route in each)
        """The most tokens on any path."""
        self.root: OptionNode = trie.traverse(OptionNode)
        nodes = [self.root]
        while nodes:
            nodes += nodes.pop().expand()
        self.spanned: set[int] = set()
        """The options that can be finished in more than one way."""
        for index, each in enumerate(routes):
            self._mark(index, each)

        self.shared = self.root
        """The node at the end of the tokens that all options start with."""
        while len(self.shared.children) == 1 and not (
            self.shared.spans or self.shared.option is not None
        ):
            (self.shared,) = self.shared.children.values()

    def spans_after(self, node: OptionNode) -> dict[int, list[int]]:
        """Return `node.spans` with each token counted once.

        A token that leads to a child is left out, and any other goes to the longest option.
        """
        taken, spans = set(node.children), {}
        for option in sorted(node.spans, key=lambda index: -len(self._texts[index])):
            spans[option] = [token for token in node.spans[option] if token not in taken]
            taken.update(spans[option])
        return spans

    def settled(self, index: int) -> tuple[int, ...]:
        """Return an option's tokens without the last ones, if the text after it may change them."""
        path = self.paths[index]
        for depth in range(max(len(path) - self._vocabulary.prefixes.longest, 0), len(path)):
            if self._spanning.finishing(self._vocabulary.spell(path[depth:])):
                return path[:depth]
        return path[:-1] if path and self._spanning.resplit(path[-1]) else path

    def _routes(self, index: int) -> list[tuple[int, ...]]:
        """Return an option's own path, and those on which its last token is split."""
        path = self.paths[index]
        if not path or len(self.paths) == 1:
            return [path]
        return [path, *(path[:-1] + start for start in self._spanning.resplit(path[-1]))]

    def _mark(self, index: int, routes: list[tuple[int, ...]]) -> None:
        """Enter an option, and its spanning tokens, in the nodes on its paths."""
        text, written = self._texts[index], {self.root: 0}
        for route in routes:
            node, length = self.root, 0
            for token in route:
                node, length = node.children[token], length + len(self._vocabulary.tokens[token])
                written[node] = length
        has_rivals = len(self.paths) > 1  # An only option needs no score.
        for node, length in written.items():
            node.below.append(index)
            is_near_end = 0 < len(text) - length < self._vocabulary.prefixes.longest
            if has_rivals and is_near_end and (tokens := self._spanning.finishing(text[length:])):
                node.spans[index] = tokens
        if len(routes) > 1 or any(index in node.spans for node in written):
            self.spanned.add(index)
            for node in written:
                node.spanned.append(index)
