"""Attention that reads the pool in place, through each sequence's table of slots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from guidegen.backends.hf.cuda import kernels
from guidegen.backends.hf.cuda.plan import Shape
from guidegen.backends.hf.packed.pool import Pool

_LEAST_SIDE = 16  # of a block that Triton multiplies
_BLOCK_BYTES = 16_384  # of keys. Twice two such blocks fit in any GPU's shared memory.


@dataclass(frozen=True, slots=True)
class Heads:
    queries: int
    keys: int
    width: int

    @classmethod
    def of(cls, config: Any) -> "Heads":
        heads = config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // heads
        return cls(heads, getattr(config, "num_key_value_heads", None) or heads, width)

    @property
    def repeats(self) -> int:
        return self.queries // self.keys


@dataclass(frozen=True, slots=True)
class Turn:
    """What is done to queries and keys before they meet: a norm for each head, and a rotation."""

    cos: Tensor | None = None
    sin: Tensor | None = None
    query_gain: Tensor | None = None
    key_gain: Tensor | None = None
    epsilon: float = 0.0


class PagedBatch:
    """One pass, in the place of a `PackedBatch`. It knows only the shape, and so can be captured.

    A layer's output is written over by the next layer's.
    """

    def __init__(self, pool: Pool, heads: Heads, shape: Shape, integers: Tensor) -> None:
        self._pool = pool
        self._heads = heads
        self._shape = shape
        self.plan = shape.plan(integers)

    def attend(
        self,
        layer: int,
        query: Tensor,
        states: Tensor,
        scale: float | None,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        """Takes and returns [tokens, heads, width]. `states` is as the pool stores them."""
        if states.shape[1:] != self._pool.layers[layer].shape[1:]:
            raise ValueError(f"The heads of layer {layer} are not those that the config gives.")
        keys, values = states.contiguous().flatten(2).unbind(1)
        turned = self.store(layer, query.contiguous().flatten(1), keys, values, Turn())
        return self.read(layer, turned, scale, window, softcap).view(query.shape)

    def store(self, layer: int, query: Tensor, key: Tensor, value: Tensor, turn: Turn) -> Tensor:
        """Each is [tokens, heads * width], with rows that may lie apart. Returns the queries."""
        heads, turned = self._heads, query.new_empty(query.shape)
        kernels.turn_and_store[(len(query),)](
            *(query, key, value, query.stride(0), key.stride(0)),
            *(turn.cos, turn.sin, turn.query_gain, turn.key_gain, turn.epsilon),
            *(self.plan.fresh, turned, self._pool.layers[layer]),
            *(heads.queries, heads.keys, heads.width),
            *(block_for(heads.queries), block_for(heads.width // 2)),
            **kernels.OPTIONS,
        )
        return turned

    def read(
        self,
        layer: int,
        queries: Tensor,
        scale: float | None,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        """Takes and returns [tokens, heads * width]."""
        heads, shape, plan = self._heads, self._shape, self.plan
        output, parts, totals = self._outputs
        rows = max(block_for(shape.tile * heads.repeats), _LEAST_SIDE)
        lanes = max(block_for(heads.width), _LEAST_SIDE)
        keys = min(max(_BLOCK_BYTES // (lanes * queries.itemsize), _LEAST_SIDE), 64)
        kernels.attend[shape.size, heads.keys, shape.splits](
            *(queries, self._pool.layers[layer], plan.positions, plan.ranks, plan.reaches),
            *(plan.starts, plan.counts, plan.firsts, plan.cached, plan.tables, plan.slots),
            *(parts, totals, scale or heads.width**-0.5, window or None, softcap or None),
            *(heads.keys, heads.repeats, heads.width, rows, keys, lanes),
            num_stages=2,
            **kernels.OPTIONS,
        )
        if totals is not None:
            grid = (shape.size * heads.queries,)
            kernels.join[grid](
                parts, totals, output, shape.splits, heads.width, lanes, **kernels.OPTIONS
            )
        return output

    @cached_property
    def _outputs(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The attention, its splits and their totals. No kernel writes the padding's zeros."""
        heads, shape, like = self._heads, self._shape, self._pool.layers[0]
        output = like.new_zeros(shape.size, heads.queries * heads.width)
        if shape.splits == 1:
            return output, output, None
        totals = like.new_zeros(shape.size, heads.queries, shape.splits, dtype=torch.float32)
        return output, totals.new_zeros(*totals.shape, heads.width), totals


def block_for(size: int) -> int:
    """The power of two that holds it."""
    return 1 << (size - 1).bit_length()
