"""How the caller wants a model loaded."""

from dataclasses import dataclass, field
from os import PathLike

from guidegen.errors import InputError, ModelError

_LOWEST = {
    "context": 2,
    "cache_bytes": 0,
    "heads": 1,
    "draft_depth": 1,
    "draft_width": 1,
    "draft_size": 1,
    "concurrency": 1,
    "retries": 0,
}


@dataclass(frozen=True, slots=True)
class LoadOptions:
    device: str = "auto"
    dtype: str = "auto"
    quantize: str | None = None
    context: int | None = None
    overflow: str = "error"
    chat_template: str | None = None
    cache_bytes: int | None = None
    fast_cuda: bool = False
    """CUDA graphs, Triton kernels and sampling on the device. See docs/gpu.md."""
    draft: str | PathLike[str] | None = "lookup"
    draft_lookup: bool = True
    """Whether lookup's guesses join those of a small model or an EAGLE head."""
    draft_depth: int | None = None
    draft_width: int | None = None
    draft_size: int | None = None
    """With any of these three, trees have a fixed shape. Otherwise they follow the cost."""
    heads: int | None = None
    """For a nanoGPT checkpoint that does not record its number of attention heads."""
    model: str | None = None
    """Which of a server's models."""
    api_key: str | None = field(default=None, repr=False)
    server: str | None = None
    """A server's kind, where it cannot be told from its answers."""
    concurrency: int | None = None
    """The most requests in flight."""
    retries: int | None = None
    read_timeout: float | None = None
    """How many seconds a server may stay silent."""

    def __post_init__(self) -> None:
        for name, lowest in _LOWEST.items():
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < lowest):
                raise InputError(f"{name} must be a whole number from {lowest} up, not {value!r}.")
        if self.quantize not in (None, "int8", "int4"):
            raise InputError(f'quantize must be "int8", "int4" or None, not {self.quantize!r}.')
        if self.overflow not in ("error", "slide", "sinks"):
            raise InputError(
                f'overflow must be "error", "slide" or "sinks", not {self.overflow!r}.'
            )
        if not isinstance(self.draft, str | PathLike | None):
            raise InputError(
                'draft must be "lookup", None, or the name or path of a small model or an EAGLE '
                f"head, not {self.draft!r:.60}."
            )
        for name in ("draft_lookup", "fast_cuda"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {value!r:.60}.")
        if not isinstance(self.chat_template, str | None):
            raise InputError("chat_template must be a template's text, or a Path to it.")

    def context_within(self, trained: int) -> int:
        """The context to use for a model that was trained on `trained` positions."""
        if self.context is not None and self.context > trained:
            raise ModelError(
                f"context={self.context} is more than this model's {trained} positions. "
                "Ask for less."
            )
        return self.context or trained
