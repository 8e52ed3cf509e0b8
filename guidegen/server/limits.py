"""What one call may ask of a server."""

from collections.abc import Mapping
from typing import Any

from guidegen.errors import InputError
from guidegen.records.calls import DEFAULT_MAX_TOKENS
from guidegen.server.settings import Settings

TOP_LOGPROBS = 20
VALUES = 200_000
"""In the JSON of a body."""
MESSAGES = 10_000
TOOLS = 128
TOOL_CALLS = 32
"""In one answer."""
EMBEDDINGS = 2_048

_OPTIONS = {"texts": 10_000, "characters": 500_000}
_LISTS = {
    "stop": {"characters": 10_000},
    "stop_regex": {"texts": 64, "characters": 10_000},  # Each is searched after each token.
    "followed_by": {"texts": 256, "characters": 10_000},
    "options": _OPTIONS,
    "choices": _OPTIONS,
}


class LimitError(InputError):
    def __init__(self, param: str, count: int, most: int, unit: str = "") -> None:
        amount = f"has {count} {unit}" if unit else f"is {count}"
        super().__init__(f"{param} {amount}, and this server's limit is {most}.")
        self.param = param


def check_limits(settings: Settings, arguments: Mapping[str, Any]) -> None:
    """Hold a call's arguments, or their defaults, to the limits. Their types are checked later."""
    highest = dict.fromkeys(("max_tokens", "min_tokens", "think"), settings.max_tokens)
    for name, most in (highest | {"n": settings.max_n, "logprobs": TOP_LOGPROBS}).items():
        if isinstance(value := arguments.get(name), int) and value > most:
            raise LimitError(name, value, most)
    for name, sizes in _LISTS.items():
        texts = _listed(arguments.get(name))
        counts = {"texts": len(texts), "characters": sum(len(str(text)) for text in texts)}
        for unit, most in sizes.items():
            if counts[unit] > most:
                raise LimitError(name, counts[unit], most, unit)


def default_limits(settings: Settings) -> dict[str, int]:
    """What holds a call that asks for nothing to the limits."""
    return {"max_tokens": settings.max_tokens} if settings.max_tokens < DEFAULT_MAX_TOKENS else {}


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else [value or ""]
