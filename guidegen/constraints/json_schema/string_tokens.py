"""Finds the tokens that may come inside a JSON string, for a whole vocabulary at once.

Nearly every token can occur in a string, so trying them one by one would be too slow. They are
decoded once, and then run through a pattern's automaton together, as numpy arrays.
"""

import json
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from guidegen.constraints.code_points import LAST_CHARACTER, intersection
from guidegen.constraints.json_schema.cursors import escapes
from guidegen.constraints.json_schema.formula import TRUE
from guidegen.constraints.json_schema.strings.automaton import DfaState

NEVER = 255
"""The room needed by a token that cannot come at all. Real needs are capped just below it."""
_MAX_FOLLOWED = 24
"""How many characters of a token go through the automaton. `consume` checks any further ones."""

_CONTENT = re.compile(
    rb'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})*+', re.DOTALL
)
_BEGUN_UTF8 = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
# How a token ends: after a whole character, by closing the string, or partway through a UTF-8
# sequence or an escape.
_WHOLE, _QUOTE, _IN_UTF8, _IN_ESCAPE = range(4)


def _split(data: bytes) -> tuple[str, int, bytes] | None:
    """Decode a token as string content, or return None if it cannot be inside a string.

    The result has its whole characters, how it ends, and the bytes after its closing quotation
    mark.
    """
    content = _CONTENT.match(data)[0]  # type: ignore[index]
    rest = data[len(content) :]
    ending = {b"": _WHOLE, b'"': _QUOTE, b"\\": _IN_ESCAPE}.get(rest[:1])
    if ending is None or (ending == _IN_ESCAPE and not escapes.read(rest[:6])[0]):
        return None
    if not rest and not content.isascii() and (begun := _BEGUN_UTF8.search(content)):
        content, ending = content[: begun.start()], _IN_UTF8
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return None
    return json.loads(f'"{text}"') if "\\" in text else text, ending, rest[1:]


class StringTokens:
    """A set of tokens, decoded as they would read from inside a JSON string."""

    def __init__(self, ids: Sequence[int], spellings: Sequence[bytes]) -> None:
        parts = zip(map(_split, spellings), ids, strict=True)
        rows = sorted((*split, token) for split, token in parts if split)
        self._texts = [row[0] for row in rows]
        self._endings = np.array([row[1] for row in rows], dtype=np.intp)
        self._lengths = np.array([len(text) for text in self._texts], dtype=np.int32)
        self._ids = np.array([row[3] for row in rows], dtype=np.intp)
        self._quoted = np.flatnonzero(self._endings == _QUOTE)
        self.tails = [rows[at][2] for at in self._quoted]
        """For each token that closes the string, its bytes after the quotation mark."""
        self.quoted_ids = self._ids[self._quoted]
        """The ids of the tokens that close the string, in the order of `tails`."""
        self.quoted_lengths = self._lengths[self._quoted]
        """The number of characters that each of them adds to the string first."""

    def room_needed(
        self, state: DfaState, size: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """Return two arrays that say which tokens the automaton takes from `state`.

        The first has an entry for each of the vocabulary's `size` tokens: the characters that the
        token adds, plus a lower bound on those that must follow it. That is NEVER for a token that
        breaks the pattern or closes the string. The caller compares it with what `maxLength`
        leaves, so one array serves every length. The second says whether each token of `quoted_ids`
        may come.
        """
        if state.formula is TRUE:
            ahead = np.array([0, 0, 1, 1])[self._endings]
        else:
            reached, states = self._follow(state)
            table = np.array([[NEVER] * 4, [0] * 4, *map(_still_needed, states)])
            ahead = table[reached, self._endings]
        room = np.where(ahead < NEVER, np.minimum(self._lengths + ahead, NEVER - 1), NEVER)
        room_needed = np.full(size, NEVER, dtype=np.uint8)
        room_needed[self._ids] = room
        room_needed[self.quoted_ids] = NEVER
        return room_needed, room[self._quoted] < NEVER

    def _follow(self, start: DfaState) -> tuple[NDArray[np.intp], list[DfaState]]:
        """Run every token through the automaton, one level of the trie at a time.

        Return a number for each token, and the states that were reached. 0 means that the token
        breaks the pattern, 1 that it is too long to follow, and n + 2 that it leads to state n of
        the list.
        """
        characters, levels, leaves = self._trie
        alphabet = start.alphabet
        width = len(alphabet.classes)
        runs = np.searchsorted(alphabet.cuts, characters, side="right") - 1
        classes = np.array(alphabet.class_of_run)[runs]
        numbers, rows = {start: 2}, [[0] * width] * 2
        reached = np.zeros(levels[-1][0] + len(levels[-1][1]) if levels else 1, dtype=np.intp)
        reached[0] = 2
        table = np.array(rows).ravel()
        for first, parents, letters in levels:
            if len(numbers) > len(rows) - 2:
                for state in list(numbers)[len(rows) - 2 :]:
                    moves = (state.move(number) for number in range(width))
                    rows.append(
                        [numbers.setdefault(m, len(numbers) + 2) if m else 0 for m in moves]
                    )
                table = np.array(rows).ravel()
            level = table[reached[parents] * width + classes[letters]]
            if not level.any():
                break
            reached[first : first + len(level)] = level
        ends = reached[leaves]
        ends[(self._lengths > _MAX_FOLLOWED) & (ends > 0)] = 1
        return ends, list(numbers)

    @cached_property
    def _trie(
        self,
    ) -> tuple[
        NDArray[np.int32], list[tuple[int, NDArray[np.intp], NDArray[np.intp]]], NDArray[np.intp]
    ]:
        """The tokens' characters as a trie of arrays, in which node 0 is the root.

        It has three parts: the distinct characters; for each depth, the number of its first node,
        and each node's parent and character index; and the node at which each token ends.
        """
        grid = (
            np.array(self._texts, dtype=f"U{_MAX_FOLLOWED}")
            .view(np.int32)
            .reshape(-1, _MAX_FOLLOWED)
        )
        characters = np.unique(grid)
        nodes, levels, count = np.zeros(len(grid), dtype=np.intp), [], 1
        for depth in range(min(int(self._lengths.max(initial=0)), _MAX_FOLLOWED)):
            going = np.flatnonzero(self._lengths > depth)
            parents, letters = nodes[going], np.searchsorted(characters, grid[going, depth])
            is_new = np.ones(len(going), dtype=bool)
            is_new[1:] = (parents[1:] != parents[:-1]) | (letters[1:] != letters[:-1])
            levels.append((count, parents[is_new], letters[is_new]))
            nodes[going] = count + np.cumsum(is_new) - 1
            count += int(is_new.sum())
        return characters, levels, nodes


def _still_needed(state: DfaState) -> list[int]:
    """Return how many more characters a token needs if it leads to `state`, for each ending.

    The entries are in the order `_WHOLE`, `_QUOTE`, `_IN_UTF8`, `_IN_ESCAPE`.
    """
    distance = min(state.distance, NEVER - 1)
    begun = max(distance, 1)
    return [
        distance,
        0 if state.accepts else NEVER,
        begun if intersection(state.next_characters, ((0x80, LAST_CHARACTER),)) else NEVER,
        begun if intersection(state.next_characters, escapes.ESCAPABLE) else NEVER,
    ]
