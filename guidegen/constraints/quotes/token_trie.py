"""A vocabulary as a trie in arrays, which thousands of places in a text can walk at once."""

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
    """The bytes, and then a symbol that is no byte, at which every walk ends."""
    symbols = np.full(len(data) + 1, _PAST_THE_END, dtype=np.int16)
    symbols[:-1] = np.frombuffer(data, dtype=np.uint8)
    return symbols


class TokenTrie:
    """A node is the start of some tokens. Node n has the edge `_edges[n]`: its parent and byte."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        flat = symbols_of(b"".join(vocabulary.tokens))
        lengths = np.array([len(token) for token in vocabulary.tokens])
        offsets = np.cumsum(lengths) - lengths
        lengths[list(vocabulary.control)] = 0
        nodes = np.zeros(vocabulary.size, dtype=np.intp)
        going = np.flatnonzero(lengths)
        levels, marks, count = [np.array([-1])], [], 1
        for depth in range(lengths.max()):
            going = going[lengths[going] > depth]
            symbols = flat[offsets[going] + depth]
            marked = going[symbols == ord('"')]
            marks.append([marked, nodes[marked]])
            edges, inverse = np.unique(nodes[going] << _BITS | symbols, return_inverse=True)
            nodes[going] = count + inverse
            levels.append(edges)
            count += len(edges)
        # Sorted, since each level's parents come after those of the last. One more node stands for
        # the tokens that are not text, and ends every search.
        self._edges = np.concatenate([*levels, [count << _BITS]])
        self._parents = np.maximum(self._edges >> _BITS, ROOT)
        self._nodes = np.where(lengths > 0, nodes, count)
        self._marked, self._before_mark = np.concatenate(marks, axis=1)

    def node(self, head: bytes) -> int | None:
        node = ROOT
        for byte in head:
            edge = node << _BITS | byte
            node = int(self._edges.searchsorted(edge))
            if self._edges[node] != edge:
                return None
        return node

    def walk(self, node: int, symbols: Symbols, offsets: Offsets) -> Nodes:
        """For each offset, the deepest node that the text from there leads to from `node`."""
        nodes = np.full(len(offsets), node, dtype=np.intp)
        going, depth = np.arange(len(offsets)), 0
        while len(going):
            edges = nodes[going] << _BITS | symbols[offsets[going] + depth]
            found = self._edges.searchsorted(edges)
            exists = self._edges[found] == edges
            going, depth = going[exists], depth + 1
            nodes[going] = found[exists]
        return nodes

    def tokens(self, deepest: Nodes, *, may_close: bool | None = None) -> Mask:
        """The tokens on the ways to `deepest`.

        Unless `may_close` is None, also those that leave such a way with a quotation mark. It says
        whether that can be their first byte.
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
            mask[self._marked[passed[self._before_mark]]] = True
        return mask


_tries: WeakKeyDictionary[Vocabulary, TokenTrie] = WeakKeyDictionary()
_lock = threading.Lock()


def trie_for(vocabulary: Vocabulary) -> TokenTrie:
    with _lock:
        if vocabulary not in _tries:
            _tries[vocabulary] = TokenTrie(vocabulary)
        return _tries[vocabulary]
