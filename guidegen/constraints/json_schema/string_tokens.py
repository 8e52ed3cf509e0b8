"""Which tokens may come inside a JSON string, worked out for a whole vocabulary at once."""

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
_MAX_FOLLOWED = 24
"""Characters of a token that are followed through an automaton. The rest are left to the veto."""

_CONTENT = re.compile(
    rb'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})*+', re.DOTALL
)
_BEGUN_UTF8 = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
# How a token ends: after a whole character, with the string, in UTF-8, or in an escape.
_WHOLE, _QUOTE, _IN_UTF8, _IN_ESCAPE = range(4)


def _split(data: bytes) -> tuple[str, int, bytes] | None:
    """A token as its whole characters, how it ends, and what follows the quote if it has one."""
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
    """Some tokens, each read from a place inside a string."""

    def __init__(self, ids: Sequence[int], spellings: Sequence[bytes]) -> None:
        parts = zip(map(_split, spellings), ids, strict=True)
        rows = sorted((*split, token) for split, token in parts if split)
        self._texts = [row[0] for row in rows]
        self._endings = np.array([row[1] for row in rows], dtype=np.intp)
        self._lengths = np.array([len(text) for text in self._texts], dtype=np.int32)
        self._ids = np.array([row[3] for row in rows], dtype=np.intp)
        self._quoted = np.flatnonzero(self._endings == _QUOTE)
        self.tails = [rows[at][2] for at in self._quoted]
        """What follows the closing quote, for each token that has one."""
        self.quoted_ids = self._ids[self._quoted]
        self.quoted_lengths = self._lengths[self._quoted]

    def room_needed(
        self, state: DfaState, size: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """For each token of the vocabulary that leaves the string open, the room that it needs
        in characters, or NEVER; and for each token with a closing quote, whether it may come.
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
        """Where each token leads: 0 is nowhere, 1 is unknown, and 2 on are the states listed."""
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
        """The distinct characters; each level's first node, parents and letters; tokens' nodes."""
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
    """The characters that must follow a token which leads to `state`, by how the token ends."""
    distance = min(state.distance, NEVER - 1)
    begun = max(distance, 1)
    return [
        distance,
        0 if state.accepts else NEVER,
        begun if intersection(state.next_characters, ((0x80, LAST_CHARACTER),)) else NEVER,
        begun if intersection(state.next_characters, escapes.ESCAPABLE) else NEVER,
    ]
