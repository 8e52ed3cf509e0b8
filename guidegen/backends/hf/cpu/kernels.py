"""Linear layers for x86 processors, on kernels that torch ships but does not use for `nn.Linear`.

`nn.Linear` uses MKL, which is several times slower on AMD processors and on inputs of few rows.
These operators are private to torch, so `works` and `int8_levels` probe each one before it is used.
In every layer, `weight` is [outputs, inputs] and `forward` maps [..., inputs] to [..., outputs].
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 256  # the batch size that repacked weights are laid out for
# oneDNN compiles and keeps a kernel of about half a megabyte for each shape, so larger inputs are
# padded to a multiple of this many rows.
_ROW_STEP = 8
_HADAMARD_BLOCK = 64  # the most input dimensions that are rotated together


class OneDnnLinear(nn.Module):
    """A float32 or bfloat16 linear layer on oneDNN."""

    def __init__(self, weight: Tensor, bias: Tensor | None, repack: bool = True) -> None:
        """With `repack`, keep a copy of `weight` in the kernel's layout. Otherwise share it."""
        super().__init__()
        if repack:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self._weight, self._bias = weight, bias
        self._operator = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, states: Tensor) -> Tensor:
        return _on_padded_rows(self.multiply, states)

    def multiply(self, rows: Tensor) -> Tensor:
        """Apply the layer without padding the rows."""
        product: Tensor = self._operator(rows, self._weight, self._bias, "none", [], "")
        return product


class Float16WeightLinear(nn.Module):
    """A float32 linear layer whose weights FBGEMM stores as float16 and widens in its registers.

    A pass of a few tokens is bound by memory bandwidth, so this halves its time.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), None)
        self._bias = bias
        self._operator = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, states: Tensor) -> Tensor:
        product: Tensor = self._operator(states, self._packed)
        return product if self._bias is None else product.add_(self._bias)


class Int8Linear(nn.Module):
    """A W8A8 linear layer, with one scale for each token and one for each output channel.

    A few outlier inputs would leave the others no precision. So inputs and weights are both rotated
    by a Hadamard matrix first, which spreads the outliers and leaves the product unchanged.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, levels: int | None = None) -> None:
        """Quantise `weight`. Inputs will be quantised to integers from -`levels` to `levels`."""
        super().__init__()
        self._levels = levels = levels or int8_levels()
        self._block = math.gcd(weight.shape[1], _HADAMARD_BLOCK)
        self._hadamard_layer = _hadamard(self._block)
        weight = self._rotate(weight.float())
        scales = _row_absmax(weight) / 127
        integers = weight.div_(scales).round_()
        self._weight = torch.ops.onednn.qlinear_prepack(
            integers.to(torch.int8), [_TYPICAL_ROWS, integers.shape[1]]
        )
        self._scales = scales.flatten() / levels
        # The kernel is fast only on unsigned inputs. `_correction` subtracts their offset.
        self._offset = torch.tensor(levels + 1.5)  # The half makes truncation round.
        self._correction = -(levels + 1) * integers.sum(1) * self._scales
        self._zero = torch.zeros(1, dtype=torch.long)
        self._bias = bias
        self._operator = torch.ops.onednn.qlinear_pointwise.default

    def forward(self, states: Tensor) -> Tensor:
        return _on_padded_rows(self.multiply, states.float()).to(states.dtype)

    def multiply(self, rows: Tensor) -> Tensor:
        rows = self._rotate(rows)
        absmax = _row_absmax(rows)
        integers = torch.addcdiv(self._offset, rows, absmax, value=self._levels).to(torch.uint8)
        product: Tensor = self._operator(
            *(integers, 1.0, 0),
            *(self._weight, self._scales, self._zero, self._correction),
            *(1.0, 0, torch.float32, "none", [], ""),
        ).mul_(absmax)
        return product if self._bias is None else product.add_(self._bias)

    def _rotate(self, rows: Tensor) -> Tensor:
        """Multiply each block of the last dimension by the Hadamard matrix."""
        return self._hadamard_layer.multiply(rows.reshape(-1, self._block)).view(rows.shape)


def fits_float16(weight: Tensor) -> bool:
    """Return whether float16 can hold these float32 weights, as it can a 16-bit checkpoint's.

    It rounds the few bfloat16 values below 2**-17. That error must be no larger than the rounding
    error of a float32 sum.
    """
    return all(
        bool((rows.half().float().sub_(rows).norm(dim=1) <= 2**-20 * rows.norm(dim=1)).all())
        for rows in torch.split(weight, _TYPICAL_ROWS)
    )


def has_bfloat16() -> bool:
    """Return whether the CPU has AVX-512 BF16, which makes bfloat16 twice as fast as float32.

    The check is private to torch. If it is missing, the answer is no.
    """
    check = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(check and check())


@cache
def works(kernel: Callable[[Tensor, Tensor], nn.Module], dtype: torch.dtype) -> bool:
    """Return whether `kernel` runs in this dtype on this torch and CPU, and gives exact results."""
    if dtype != torch.float32 and not (dtype == torch.bfloat16 and has_bfloat16()):
        return False
    return _gives_product(kernel, torch.arange(-6, 6, dtype=dtype).view(4, 3), tolerance=0)


@cache
def int8_levels() -> int:
    """Return the largest magnitude to quantise an input to, or 0 if there is no int8 kernel.

    It is 127, or 63 where the kernel's sums of products overflow 16 bits, as they do without VNNI.
    """
    weight = torch.eye(4, _HADAMARD_BLOCK)  # Once rotated, every entry has the largest magnitude.
    for levels in (127, 63):
        if _gives_product(lambda w, b, n=levels: Int8Linear(w, b, n), weight, tolerance=0.01):
            return levels
    return 0


def _gives_product(kernel: Callable[..., nn.Module], weight: Tensor, tolerance: float) -> bool:
    """Return whether a layer built by `kernel` agrees with a plain matrix product."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    bias = weight[0, :1].repeat(len(weight))
    try:
        product = kernel(weight.clone(), bias)(weight[None])
        return torch.allclose(product, weight[None] @ weight.T + bias, rtol=0, atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _on_padded_rows(multiply: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """Call `multiply` on rows that are padded with zeros, to limit the shapes that oneDNN sees."""
    count = states.numel() // states.shape[-1]
    if count and (count <= _ROW_STEP or not count % _ROW_STEP):
        return multiply(states)
    rows = states.reshape(count, states.shape[-1])
    padding = rows.new_zeros(_ROW_STEP - count % _ROW_STEP, rows.shape[1])
    product = multiply(torch.cat([rows, padding]))
    return product[:count].view(*states.shape[:-1], product.shape[1])


def _row_absmax(rows: Tensor) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-30)


@cache
def _hadamard(size: int) -> OneDnnLinear:
    """Return a layer that multiplies by the orthonormal Hadamard matrix of this size."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return OneDnnLinear(matrix / math.sqrt(size), None)
