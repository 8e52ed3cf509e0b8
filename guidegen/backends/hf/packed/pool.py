"""The keys and values of every cached token. `slots.py` says which sequence holds which."""

from contextlib import suppress

from torch import Tensor

_FIRST_SLOTS = 8192  # Main memory that is never written costs nothing, and growing copies.
_SPARE_SLOTS = 256


class KVPool:
    """For each layer, [slots, 2, heads, width]: keys, then values. It grows with its use."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._is_tight = False
        self.layers: dict[int, Tensor] = {}

    def write(self, layer: int, slots: Tensor, states: Tensor, size: int) -> Tensor:
        """Store `states` in `slots` of one layer, which must hold `size`, and return the layer."""
        tensor = self.layers.get(layer)
        if tensor is None or len(tensor) < size:
            ample = size + size // 8 if self._is_tight else max(2 * size, _FIRST_SLOTS)
            wanted = min(ample, self._budget)
            capacity = wanted if size <= self._budget else size + _SPARE_SLOTS
            grown = states.new_empty((capacity, *states.shape[1:]))
            if tensor is not None:
                grown[: len(tensor)] = tensor
            tensor = self.layers[layer] = grown
        return tensor.index_copy_(0, slots, states)

    def tighten(self, size: int) -> None:
        """Memory ran out. Give back all but `size` slots, and grow in small steps from now on."""
        self._is_tight = True
        for layer, tensor in self.layers.items():
            if len(tensor) > size + size // 8:
                with suppress(RuntimeError):  # There may be no room even for the copy.
                    self.layers[layer] = tensor[:size].clone()
