"""The options of a `select`, as a trie of their tokens."""

from collections.abc import Iterable, Sequence

import pygtrie

from guidegen.text.vocabulary import Vocabulary


class OptionNode:
    """A prefix of one or more options' tokens, with what `Selection` needs to know of it.

    The constructor is a node factory for `pygtrie.Trie.traverse`. It leaves the children to
    `expand`, since visiting them at once would recurse as deep as the longest option.
    """

    __slots__ = ("_unvisited", "below", "children", "option", "path")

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
        self._unvisited = children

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
            if not child.children:
                break
            nodes.append(child)
        return nodes


class OptionTrie:
    """The tokenised options of a `select`. It never changes, so calls and threads can share it.

    Each option is tokenised together with the healing prefix, as if the prompt had held both.
    """

    def __init__(
        self, vocabulary: Vocabulary, healing_prefix: bytes, options: Sequence[str]
    ) -> None:
        self.paths = [
            tuple(vocabulary.encode(healing_prefix + option.encode())) for option in options
        ]
        """The tokens of each option."""
        trie = pygtrie.Trie((path, index) for index, path in enumerate(self.paths))
        self.root: OptionNode = trie.traverse(OptionNode)
        nodes = [self.root]
        while nodes:
            nodes += nodes.pop().expand()
        for index, path in enumerate(self.paths):
            node = self.root
            node.below.append(index)
            for token in path:
                node = node.children[token]
                node.below.append(index)

        self.shared = self.root
        """The node at the end of the tokens that all options start with."""
        while len(self.shared.children) == 1 and self.shared.option is None:
            (self.shared,) = self.shared.children.values()
