"""A pass as one array of integers, so that a captured graph can run any pass of its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from guidegen.backends.hf.packed.groups import PackedSequence
from guidegen.backends.tree import ROOT

Integers = NDArray[np.int32]
A = TypeVar("A", Integers, Tensor)

_ALIGNMENT = 4  # integers. Triton compiles a kernel again for a pointer that is not 16-aligned.


class PassMetadata(NamedTuple, Generic[A]):
    """Views of that array. A tile is a few neighbouring tokens of a sequence that attend as one."""

    # For each token:
    tokens: A
    positions: A
    new_slots: A
    """The slot for its key and value. Padding has -1."""
    ranks: A
    """Its place in a depth-first walk of its sequence's new tokens."""
    reaches: A
    """The end of its descendants' ranks. Just those from its rank up to here see it."""
    # For each tile:
    starts: A
    counts: A
    """How many tokens it has, from its start. Padding has none."""
    firsts: A
    """Its sequence's first token in this pass."""
    cached: A
    """How many slots its sequence had before."""
    tables: A
    """Where in `slots` those of its sequence start."""

    slots: A
    """Of each sequence in turn."""


@dataclass(frozen=True, slots=True)
class PassShape:
    """All that a pass's kernels and their grids depend on."""

    size: int
    """In tokens, with the padding."""
    tile: int
    """The most tokens in a tile."""
    splits: int
    """How many programs share a tile's keys, so that a small pass still fills the device."""

    @property
    def fixed(self) -> int:
        """How many integers come before the slots."""
        return (len(PassMetadata._fields) - 1) * self._stride

    def metadata(self, array: A) -> PassMetadata[A]:
        parts: list[A] = [array[at : at + self.size] for at in range(0, self.fixed, self._stride)]
        return PassMetadata._make([*parts, array[self.fixed :]])

    @property
    def _stride(self) -> int:
        return -(-self.size // _ALIGNMENT) * _ALIGNMENT


def encode(
    shape: PassShape,
    tokens: Sequence[int],
    positions: Sequence[int],
    sequences: Sequence[PackedSequence],
) -> Integers:
    array = np.zeros(
        shape.fixed + sum(len(sequence.slots) for sequence in sequences), dtype=np.int32
    )
    metadata = shape.metadata(array)
    np.concatenate([sequence.slots for sequence in sequences], out=metadata.slots)
    tiles: list[tuple[int, ...]] = []
    places: list[int] = []
    ranks: list[int] = []
    reaches: list[int] = []
    table = 0
    for sequence in sequences:
        first, length = len(places), len(sequence.slots)
        end, cached = first + sequence.new, length - sequence.new
        for start in range(first, end, shape.tile):
            tiles.append((start, min(shape.tile, end - start), first, cached, table))
        places += range(table + cached, table + length)
        own_ranks, own_reaches = _ranks_and_reaches(sequence)
        ranks += own_ranks
        reaches += own_reaches
        table += length

    metadata.new_slots[len(places) :] = -1
    columns: list[Sequence[int]] = [
        tokens,
        positions,
        metadata.slots[places].tolist(),
        ranks,
        reaches,
    ]
    columns += zip(*tiles, strict=True)
    for part, values in zip(metadata[:-1], columns, strict=True):
        part[: len(values)] = values
    return array


def _ranks_and_reaches(sequence: PackedSequence) -> tuple[list[int], list[int]]:
    """The ranks and the reaches of a sequence's new tokens, which are a chain and then a tree."""
    parents = sequence.tree.parents
    chain = sequence.new - len(parents)
    ranks, reaches = list(range(chain)), [sequence.new] * chain
    sizes = [1] * len(parents)
    for node in reversed(range(len(parents))):
        if parents[node] != ROOT:
            sizes[parents[node]] += sizes[node]
    next_child = {ROOT: chain}
    for node, parent in enumerate(parents):
        rank = next_child[parent]
        next_child[parent], next_child[node] = rank + sizes[node], rank + 1
        ranks.append(rank)
        reaches.append(rank + sizes[node])
    return ranks, reaches
