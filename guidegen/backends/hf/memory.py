"""Telling a lack of memory from torch's other failures."""

from collections.abc import Callable
from typing import TypeVar

import torch

from guidegen.backends.backend import OutOfMemory
from guidegen.errors import describe

T = TypeVar("T")

# Only CUDA's allocator has an error class of its own. These are the CPU's, MPS's and cuBLAS's.
_SIGNS = ("DefaultCPUAllocator", "out of memory", "_STATUS_ALLOC_FAILED")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
    )


def undo_if_out_of_memory(work: Callable[[], T], undo: Callable[[], None]) -> T:
    """If `work` runs out of memory, call `undo` and raise OutOfMemory."""
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        cause = describe(error).partition("\n")[0]
    undo()  # Only here is the traceback gone, and with it the tensors that its frames held.
    raise OutOfMemory(cause)
