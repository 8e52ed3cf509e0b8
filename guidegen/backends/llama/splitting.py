"""Splits a pass into the batches that suit llama.cpp's two attention kernels for the CPU.

A batch of 64 tokens or more uses the tiled kernel, in which each token is scored against the cells
of every sequence in the batch. In a smaller batch, each token is scored only against its own
sequence's cells, at four times the cost for each. So prefill and long shared prefixes belong in one
large batch, while decoding many unrelated sequences is faster in small ones.

Costs are in token-cell pairs of the untiled kernel.
"""

import math
from collections.abc import Sequence

import numpy as np

from guidegen.backends.slots import Slots

_TILE = 64  # tokens
_STEP = 4  # how many tokens llama.cpp's matrix products take at once
_LARGEST_UNTILED = _TILE - _STEP
_TILED_COST = 0.25  # of one token-cell pair in the tiled kernel


def batch_cost(parameters: int, layers: int, width: int) -> float:
    """Return the cost of an extra batch. It reads the weights again, which costs about 6 tokens."""
    return 0.3 * parameters / (layers * width)


def split(sizes: Sequence[int], cells: Sequence[Slots], cost: float) -> list[tuple[list[int], int]]:
    """Return the cheapest grouping: lists of feed indices, each with its largest batch size.

    `sizes` and `cells` give each feed's new tokens and all of its cells. `cost` is from
    `batch_cost`.
    """
    if sum(sizes) < _TILE or len(sizes) == 1:
        return [(list(range(len(sizes))), sum(sizes))]
    order = sorted(range(len(sizes)), key=lambda feed: -sizes[feed])
    attended = np.zeros(max(int(own.max()) for own in cells) + 1, dtype=bool)
    tiled, left = 0, sum(sizes)
    pairs = sum(size * len(own) for size, own in zip(sizes, cells, strict=True))
    # The total cost, keyed by how many of the longest feeds go in the tiled batch.
    costs = {0: pairs + cost * _batches(left)}
    for count, feed in enumerate(order, 1):
        attended[cells[feed]] = True
        tiled, left = tiled + sizes[feed], left - sizes[feed]
        pairs -= sizes[feed] * len(cells[feed])
        if tiled >= _TILE:
            # Dividing work among threads cuts some tiles in two, and each part costs a full tile.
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
