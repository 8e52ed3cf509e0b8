"""Float32 linear layers on the CPU through oneDNN, whose kernels suit every x86 processor.

torch sends them to MKL, which is several times slower on AMD processors and on small batches.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 256
# oneDNN compiles and keeps a kernel of about half a megabyte for each shape, so rows are padded.
_ROW_STEP = 8


class OneDnnLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """`weight` is [outputs, inputs], plain or packed."""
        super().__init__()
        self._weight, self._bias = weight, bias

    def forward(self, states: Tensor) -> Tensor:
        rows = states.flatten(0, -2)
        count = len(rows)
        if count > _ROW_STEP and count % _ROW_STEP:
            rows = torch.cat([rows, rows.new_zeros(-count % _ROW_STEP, rows.shape[1])])
        product = _multiply(rows, self._weight, self._bias)
        return product[:count].view(*states.shape[:-1], product.shape[1])


def speed_up_linears(model: Any, *, repack: bool) -> None:
    """Replace a model's linear layers, where this build of torch can.

    With `repack`, each weight is laid out for the kernel and the original is let go. That is for
    weights that nobody else holds, since the others would then be in memory twice.
    """
    if not _is_available():
        return
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding)}
    for name in [name for name, module in model.named_modules() if _is_replaceable(module)]:
        layer = model.get_submodule(name)
        weight = layer.weight.detach().T if type(layer) is Conv1D else layer.weight.detach()
        if repack and id(layer.weight) not in embeddings:
            weight = _pack(weight)
        if weight.is_mkldnn or weight.is_contiguous():
            bias = None if layer.bias is None else layer.bias.detach()
            model.set_submodule(name, OneDnnLinear(weight, bias))


def _is_replaceable(module: Any) -> bool:
    """Subclasses, hooks and quantised weights do more than multiply, so they stay."""
    return (
        type(module) in (nn.Linear, Conv1D)
        and not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
        and type(module.weight) is nn.Parameter
        and module.weight.dtype == torch.float32
        and module.weight.is_cpu
    )


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return packed


def _multiply(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return product


@cache
def _is_available() -> bool:
    """The operators are private to torch, so try them before relying on them."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    weight, states = torch.arange(6.0).view(2, 3), torch.arange(12.0).view(1, 4, 3)
    try:
        return torch.equal(_multiply(states, _pack(weight), None), states @ weight.T)
    except (AttributeError, RuntimeError, TypeError):
        return False
