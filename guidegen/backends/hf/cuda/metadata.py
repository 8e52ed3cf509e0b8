"""A pass as one array of integers, so that a captured graph can run any pass of its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from guidegen.backends.hf.packed.groups import Member
from guidegen.backends.tree import ROOT

Integers = NDArray[np.int32]
A = TypeVar("A", Integers, Tensor)

_ALIGNMENT = 4  # integers. Triton compiles a kernel again for a pointer that is not 16-aligned.


class Plan(NamedTuple, Generic[A]):
    """Views of that array. A tile is a few neighbouring tokens of a sequence that attend as one."""

    # For each token:
    tokens: A
    positions: A
    fresh: A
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
class Shape:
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
        return (len(Plan._fields) - 1) * self._stride

    def plan(self, array: A) -> Plan[A]:
        parts: list[A] = [array[at : at + self.size] for at in range(0, self.fixed, self._stride)]
        return Plan._make([*parts, array[self.fixed :]])

    @property
    def _stride(self) -> int:
        return -(-self.size // _ALIGNMENT) * _ALIGNMENT


def encode(
    shape: Shape, tokens: Sequence[int], positions: Sequence[int], members: Sequence[Member]
) -> Integers:
    array = np.zeros(shape.fixed + sum(len(member.slots) for member in members), dtype=np.int32)
    plan = shape.plan(array)
    np.concatenate([member.slots for member in members], out=plan.slots)
    tiles: list[tuple[int, ...]] = []
    places: list[int] = []
    ranks: list[int] = []
    reaches: list[int] = []
    table = 0
    for member in members:
        first, length = len(places), len(member.slots)
        end, cached = first + member.new, length - member.new
        for start in range(first, end, shape.tile):
            tiles.append((start, min(shape.tile, end - start), first, cached, table))
        places += range(table + cached, table + length)
        own_ranks, own_reaches = _walk(member)
        ranks += own_ranks
        reaches += own_reaches
        table += length

    plan.fresh[len(places) :] = -1
    columns: list[Sequence[int]] = [tokens, positions, plan.slots[places].tolist(), ranks, reaches]
    columns += zip(*tiles, strict=True)
    for part, values in zip(plan[:-1], columns, strict=True):
        part[: len(values)] = values
    return array


def _walk(member: Member) -> tuple[list[int], list[int]]:
    """The ranks and the reaches of a sequence's new tokens, which are a chain and then a tree."""
    parents = member.tree.parents
    chain = member.new - len(parents)
    ranks, reaches = list(range(chain)), [member.new] * chain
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
