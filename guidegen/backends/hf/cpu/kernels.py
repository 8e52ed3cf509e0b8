"""Linear layers for x86 processors, on kernels that torch ships but does not use for `nn.Linear`.

It uses MKL, which is several times slower on AMD processors and on a few rows. These operators are
private to torch, so each is tried before it is relied on.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 256
# oneDNN compiles and keeps a kernel of about half a megabyte for each shape, so rows are padded.
_ROW_STEP = 8
_HADAMARD_BLOCK = 64


class OneDnnLinear(nn.Module):
    """Float32 or bfloat16. With `repack` it holds a copy that is laid out for the kernel."""

    def __init__(self, weight: Tensor, bias: Tensor | None, repack: bool = True) -> None:
        """`weight` is [outputs, inputs], here and below."""
        super().__init__()
        if repack:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self._weight, self._bias = weight, bias
        self._operator = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, states: Tensor) -> Tensor:
        return _on_padded_rows(self.multiply, states)

    def multiply(self, rows: Tensor) -> Tensor:
        product: Tensor = self._operator(rows, self._weight, self._bias, "none", [], "")
        return product


class Float16WeightLinear(nn.Module):
    """Float32 arithmetic on weights that FBGEMM stores in 16 bits, and widens in its registers.

    A pass of a few tokens waits for memory, so this halves its time.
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
    """Multiplies bytes, with a scale for each token and each output.

    A few huge inputs would leave the others no precision. So inputs and weights are both turned
    by a Hadamard matrix first, which spreads those out and leaves the product as it was.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, levels: int | None = None) -> None:
        """An input becomes a whole number within `levels` of zero."""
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
        # The kernel is fast only on unsigned inputs. Their offset is taken off afterwards.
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
        return self._hadamard_layer.multiply(rows.reshape(-1, self._block)).view(rows.shape)


def fits_float16(weight: Tensor) -> bool:
    """Whether float16 holds these float32 weights, as it does those of a 16-bit checkpoint.

    It rounds the few bfloat16 values below 2**-17. That must cost no more than a float32 sum does.
    """
    return all(
        bool((rows.half().float().sub_(rows).norm(dim=1) <= 2**-20 * rows.norm(dim=1)).all())
        for rows in torch.split(weight, _TYPICAL_ROWS)
    )


def has_bfloat16() -> bool:
    """Whether the processor has instructions for it, which make it twice as fast as float32."""
    check = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(check and check())


@cache
def works(kernel: Callable[[Tensor, Tensor], nn.Module], dtype: torch.dtype) -> bool:
    if dtype != torch.float32 and not (dtype == torch.bfloat16 and has_bfloat16()):
        return False
    return _gives_product(kernel, torch.arange(-6, 6, dtype=dtype).view(4, 3), tolerance=0)


@cache
def int8_levels() -> int:
    """127, or 63 where sums of products overflow 16 bits, as without VNNI. 0 means no kernel."""
    weight = torch.eye(4, _HADAMARD_BLOCK)  # Mixing makes every entry of these as large as can be.
    for levels in (127, 63):
        if _gives_product(lambda w, b, n=levels: Int8Linear(w, b, n), weight, tolerance=0.01):
            return levels
    return 0


def _gives_product(kernel: Callable[..., nn.Module], weight: Tensor, tolerance: float) -> bool:
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    bias = weight[0, :1].repeat(len(weight))
    try:
        product = kernel(weight.clone(), bias)(weight[None])
        return torch.allclose(product, weight[None] @ weight.T + bias, rtol=0, atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _on_padded_rows(multiply: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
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
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return OneDnnLinear(matrix / math.sqrt(size), None)
