"""A vocabulary as a trie in numpy arrays, which thousands of places in a text can walk at once.

It is walked for every token of a quote, where a trie of Python objects would need a Python loop
over those places.
"""

import threading
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from guidegen.constraints.quotes.source import Offsets
from guidegen.text.vocabulary import Mask, Vocabulary

Nodes = NDArray[np.intp]
Symbols = NDArray[np.int16]

ROOT = 0
_BITS = 9
_PAST_THE_END = 256


def symbols_of(data: bytes) -> Symbols:
    """Return the bytes as an array, with a last symbol that is no byte and ends every walk."""
    symbols = np.full(len(data) + 1, _PAST_THE_END, dtype=np.int16)
    symbols[:-1] = np.frombuffer(data, dtype=np.uint8)
    return symbols


class TokenTrie:
    """A trie of the text tokens of a vocabulary, in which a node is a prefix of some tokens.

    Nodes are numbers. `_edges[n]` packs the parent of node n with the byte that leads from there to
    n, so a child is found by binary search.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        flat = symbols_of(b"".join(vocabulary.tokens))
        lengths = np.array([len(token) for token in vocabulary.tokens])
        offsets = np.cumsum(lengths) - lengths
        lengths[list(vocabulary.control)] = 0
        nodes = np.zeros(vocabulary.size, dtype=np.intp)
        active = np.flatnonzero(lengths)
        levels, quote_marks, count = [np.array([-1])], [], 1
        for depth in range(lengths.max()):
            active = active[lengths[active] > depth]
            symbols = flat[offsets[active] + depth]
            marked = active[symbols == ord('"')]
            quote_marks.append([marked, nodes[marked]])
            edges, inverse = np.unique(nodes[active] << _BITS | symbols, return_inverse=True)
            nodes[active] = count + inverse
            levels.append(edges)
            count += len(edges)
        # The edges are sorted, since each level's parents come after those of the level before. One
        # more node stands for the tokens that are not text, and keeps every search in bounds.
        self._edges = np.concatenate([*levels, [count << _BITS]])
        self._parents = np.maximum(self._edges >> _BITS, ROOT)
        self._nodes = np.where(lengths > 0, nodes, count)
        self._with_quote_mark, self._node_before_mark = np.concatenate(quote_marks, axis=1)

    def node(self, head: bytes) -> int | None:
        """Return the node for the bytes `head`, or None if no token starts with them."""
        node = ROOT
        for byte in head:
            edge = node << _BITS | byte
            node = int(self._edges.searchsorted(edge))
            if self._edges[node] != edge:
                return None
        return node

    def walk(self, node: int, symbols: Symbols, offsets: Offsets) -> Nodes:
        """Return for each offset the deepest node that the text from there leads to from `node`."""
        nodes = np.full(len(offsets), node, dtype=np.intp)
        active, depth = np.arange(len(offsets)), 0
        while len(active):
            edges = nodes[active] << _BITS | symbols[offsets[active] + depth]
            found = self._edges.searchsorted(edges)
            exists = self._edges[found] == edges
            active, depth = active[exists], depth + 1
            nodes[active] = found[exists]
        return nodes

    def tokens(self, deepest: Nodes, *, may_close: bool | None = None) -> Mask:
        """Return a mask of the tokens on the paths from the root to the nodes in `deepest`.

        Inside a JSON string, `may_close` is not None. The mask then also has the tokens that leave
        such a path with a quotation mark, and `may_close` says whether that mark may be their first
        byte.
        """
        passed = np.zeros(len(self._edges), dtype=bool)
        passed[ROOT] = passed[deepest] = True
        nodes = deepest if len(deepest) < 256 else np.flatnonzero(passed)
        while len(nodes):
            nodes = self._parents[nodes]
            nodes = nodes[~passed[nodes]]
            passed[nodes] = True
        mask = passed.take(self._nodes)
        if may_close is not None:
            passed[ROOT] = may_close
            mask[self._with_quote_mark[passed[self._node_before_mark]]] = True
        return mask


_tries: WeakKeyDictionary[Vocabulary, TokenTrie] = WeakKeyDictionary()
_lock = threading.Lock()


def trie_for(vocabulary: Vocabulary) -> TokenTrie:
    """Return the trie of a vocabulary. It is built once, and lives as long as the vocabulary."""
    with _lock:
        if vocabulary not in _tries:
            _tries[vocabulary] = TokenTrie(vocabulary)
        return _tries[vocabulary]
