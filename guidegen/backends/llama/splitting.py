"""Cuts a pass into the batches that suit llama.cpp's two attention kernels for the CPU.

From 64 tokens on, it works in tiles, and each token meets the cells of every sequence in the batch.
Below that, each token meets only its own, at four times the cost for each. So prompts and long
shared prefixes belong in one large batch, and a few tokens from each of many sequences do not.
"""

import math
from collections.abc import Sequence

import numpy as np

from guidegen.backends.slots import Slots

_TILE = 64  # tokens
_STEP = 4  # tokens, which its matrix products take at once
_LARGEST_UNTILED = _TILE - _STEP
_TILED_COST = 0.25  # of a token meeting a cell. Without tiles that costs 1.


def batch_cost(parameters: int, layers: int, width: int) -> float:
    """What one more batch costs, since it reads the weights again: about six tokens' products."""
    return 0.3 * parameters / (layers * width)


def split(sizes: Sequence[int], cells: Sequence[Slots], cost: float) -> list[tuple[list[int], int]]:
    """Groups of feeds, by their numbers, each with the most tokens for one of its batches."""
    if sum(sizes) < _TILE or len(sizes) == 1:
        return [(list(range(len(sizes))), sum(sizes))]
    order = sorted(range(len(sizes)), key=lambda feed: -sizes[feed])
    attended = np.zeros(max(int(own.max()) for own in cells) + 1, dtype=bool)
    tiled, left = 0, sum(sizes)
    pairs = sum(size * len(own) for size, own in zip(sizes, cells, strict=True))
    # By how many of the longest feeds go in tiles.
    costs = {0: pairs + cost * _batches(left)}
    for count, feed in enumerate(order, 1):
        attended[cells[feed]] = True
        tiled, left = tiled + sizes[feed], left - sizes[feed]
        pairs -= sizes[feed] * len(cells[feed])
        if tiled >= _TILE:
            # Dealing the work out to threads cuts some tiles in two, and a part costs as a whole.
            rows = _TILE * (math.ceil(tiled / _TILE) + 0.5)
            in_tiles = _TILED_COST * rows * np.count_nonzero(attended)
            costs[count] = in_tiles + pairs + cost * (1 + _batches(left))
    count = min(costs, key=costs.__getitem__)
    left = sum(sizes[feed] for feed in order[count:])
    even = _STEP * math.ceil(left / max(_batches(left), 1) / _STEP)
    groups = [(order[:count], sum(sizes) - left), (order[count:], even)]
    return [group for group in groups if group[0]]


def _batches(tokens: int) -> int:
    return math.ceil(tokens / _LARGEST_UNTILED)
