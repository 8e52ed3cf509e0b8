"""The options of a `select`, as a trie of their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from guidegen.text.vocabulary import Vocabulary


@dataclass(eq=False, slots=True)
class Node:
    path: tuple[int, ...]
    children: dict[int, "Node"] = field(default_factory=dict)
    option: int | None = None
    """The index of the option that ends here."""
    below: list[int] = field(default_factory=list)
    """The indices of the options that end here or further on."""

    def stretch(self) -> list["Node"]:
        """This node and those after it up to the next fork. One pass can score them all."""
        nodes = [self]
        while len(nodes[-1].children) == 1:
            (child,) = nodes[-1].children.values()
            if not child.children:
                break
            nodes.append(child)
        return nodes


class OptionTrie:
    """Each option is tokenised together with the healing prefix."""

    def __init__(
        self, vocabulary: Vocabulary, healing_prefix: bytes, options: Sequence[str]
    ) -> None:
        self.root = Node(())
        self.paths = [
            tuple(vocabulary.encode(healing_prefix + option.encode())) for option in options
        ]
        for index, path in enumerate(self.paths):
            node = self.root
            node.below.append(index)
            for depth, token in enumerate(path, start=1):
                if token not in node.children:
                    node.children[token] = Node(path[:depth])
                node = node.children[token]
                node.below.append(index)
            node.option = index

        self.fork = self.root
        """The end of the tokens that all options share."""
        while len(self.fork.children) == 1 and self.fork.option is None:
            (self.fork,) = self.fork.children.values()
