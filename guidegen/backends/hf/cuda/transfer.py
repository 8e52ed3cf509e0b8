"""Host-to-device copies that do not wait for the work that is queued on the device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def staged(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` in pinned memory, as the source of a non-blocking copy to a GPU.

    torch reuses pinned memory only after the copy has run, so the caller need not keep it.
    """
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    return staged(array, device).to(device, non_blocking=True)
