"""Attention over our own cache pool, for many sequences packed into one row without padding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from guidegen.backends.slots import Slots

# The cost of an attention call, in units of one query meeting one key: for the call itself, and
# for gathering each key. A GPU's calls are dear beside its arithmetic.
_CALL_COST = {"cpu": 1_500}
_ACCELERATOR_CALL_COST = 1_000_000
_GATHER_COST = 6


class Pool:
    """Each layer's keys and values as [slots, heads, width]. It grows as slots come into use."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._tensors: dict[tuple[int, str], Tensor] = {}

    def write(self, name: tuple[int, str], slots: Tensor, states: Tensor, size: int) -> Tensor:
        """Store `states` in `slots` of one tensor, which must hold `size`, and return it."""
        tensor = self._tensors.get(name)
        if tensor is None or len(tensor) < size:
            capacity = min(2 * size, self._budget) if size <= self._budget else size + 256
            grown = states.new_empty((capacity, *states.shape[1:]))
            if tensor is not None:
                grown[: len(tensor)] = tensor
            tensor = self._tensors[name] = grown
        return tensor.index_copy_(0, slots, states)


@dataclass
class _Group:
    """Neighbouring sequences that attend in one call, which reads their shared prefix once."""

    start: int
    members: list[tuple[Slots, int]]  # each sequence's slots, and how many of its tokens are new
    slots: Slots  # of all of them, sorted
    masks: dict[tuple[int | None, int], Tensor] = field(default_factory=dict)

    @property
    def queries(self) -> int:
        return sum(new for _, new in self.members)

    def visible(self, window: int | None) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """[queries, slots]: each query sees its own sequence, up to itself and within `window`."""
        rows = []
        for slots, new in self.members:
            key_positions = np.full(len(self.slots), len(slots))
            key_positions[np.searchsorted(self.slots, slots)] = np.arange(len(slots))
            distance = np.arange(len(slots) - new, len(slots))[:, None] - key_positions
            rows.append((distance >= 0) & (distance < (window or len(slots))))
        return np.concatenate(rows)


class PackedBatch:
    """What every layer needs to know of one pass. It is worked out once."""

    def __init__(
        self,
        pool: Pool,
        pool_size: int,
        sequences: Sequence[tuple[Slots, int]],
        device: torch.device,
    ) -> None:
        self._pool = pool
        self._pool_size = pool_size
        fresh = np.concatenate([slots[len(slots) - new :] for slots, new in sequences])
        self._fresh = torch.from_numpy(fresh).to(device)
        self._groups = _group(sequences, _CALL_COST.get(device.type, _ACCELERATOR_CALL_COST))
        self._reads = [_reader(group.slots, device) for group in self._groups]

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        window: int | None,
    ) -> Tensor:
        """Takes and returns [tokens, heads, width]."""
        keys = self._pool.write((layer, "keys"), self._fresh, key, self._pool_size)
        values = self._pool.write((layer, "values"), self._fresh, value, self._pool_size)
        key_heads = key.shape[1]
        repeats = query.shape[1] // key_heads
        outputs = []
        for group, read in zip(self._groups, self._reads, strict=True):
            # The query heads that share a key head become more rows, so no key is repeated.
            own = query[group.start : group.start + group.queries]
            folded = torch.unflatten(own, 1, (key_heads, repeats)).transpose(0, 1).flatten(1, 2)
            attended = scaled_dot_product_attention(
                folded[None],  # [1, key heads, queries * repeats, width]
                _rows(keys, read).transpose(0, 1)[None],
                _rows(values, read).transpose(0, 1)[None],
                attn_mask=self._mask(group, window, repeats, query),
                scale=scale,
            )
            unfolded = torch.unflatten(attended[0], 1, (-1, repeats))
            outputs.append(unfolded.transpose(0, 1).flatten(1, 2))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    @staticmethod
    def _mask(group: _Group, window: int | None, repeats: int, like: Tensor) -> Tensor:
        if (window, repeats) not in group.masks:
            visible = torch.from_numpy(group.visible(window)).to(like.device)
            mask = like.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
            group.masks[window, repeats] = mask.repeat_interleave(repeats, dim=0)
        return group.masks[window, repeats]


def _group(sequences: Sequence[tuple[Slots, int]], call_cost: int) -> list[_Group]:
    """Let a sequence join the group before it where one call is cheaper than two."""

    def cost(queries: int, slots: Slots) -> int:
        return call_cost + (queries + _GATHER_COST) * len(slots)

    groups: list[_Group] = []
    start = 0
    for slots, new in sequences:
        last = groups[-1] if groups else None
        joined = np.union1d(last.slots, slots) if last else slots
        if last and cost(last.queries + new, joined) < cost(last.queries, last.slots) + cost(
            new, slots
        ):
            last.members.append((slots, new))
            last.slots = joined
        else:
            groups.append(_Group(start, [(slots, new)], np.sort(slots)))
        start += new
    return groups


def _reader(slots: Slots, device: torch.device) -> slice | Tensor:
    """Slots without gaps are read in place."""
    first, last = int(slots[0]), int(slots[-1])
    is_run = last - first + 1 == len(slots)
    return slice(first, last + 1) if is_run else torch.from_numpy(slots).to(device)


def _rows(tensor: Tensor, read: slice | Tensor) -> Tensor:
    return tensor[read] if isinstance(read, slice) else tensor.index_select(0, read)


def packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_batch: PackedBatch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """The function that transformers calls in each layer, with [1, heads, tokens, width]."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    attended = packed_batch.attend(module.layer_idx, query, key, value, scaling, sliding_window)
    return attended[None], None
