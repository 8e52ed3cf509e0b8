"""Detects modules whose call does more than their class's `forward`."""

from torch import nn


def is_hooked(module: nn.Module) -> bool:
    """Return whether the module has a forward hook or a patched `forward`, and so must be kept.

    torch has no public way to list hooks. If its private attributes go away, every module counts
    as hooked, which leaves the model slower but correct.
    """
    return bool(
        getattr(module, "_forward_hooks", True)
        or getattr(module, "_forward_pre_hooks", True)
        or "forward" in vars(module)
    )
