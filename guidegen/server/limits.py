"""What one call may ask of a server."""

from collections.abc import Mapping
from typing import Any

from guidegen.errors import InputError
from guidegen.server.settings import Settings

TOP_LOGPROBS = 20
STOP_CHARACTERS = 10_000
FOLLOWERS = 256
OPTIONS = 10_000
MESSAGES = 10_000
TOOLS = 128
TOOL_CALLS = 32
"""In one answer."""
EMBEDDINGS = 2_048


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
    for name in ("stop", "stop_regex"):
        if (size := sum(len(str(stop)) for stop in _listed(arguments.get(name)))) > STOP_CHARACTERS:
            raise LimitError(name, size, STOP_CHARACTERS, "characters")
    if (count := len(_listed(arguments.get("followed_by")))) > FOLLOWERS:
        raise LimitError("followed_by", count, FOLLOWERS, "texts")


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else [value or ""]
