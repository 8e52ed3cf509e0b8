"""The limits on one request, and on each model call that it makes."""

from collections.abc import Mapping
from typing import Any

from guidegen.errors import InputError
from guidegen.records.calls import DEFAULT_MAX_TOKENS
from guidegen.records.options.calls import SamplingOptions
from guidegen.records.options.declaration import declarations
from guidegen.server.settings import Settings

TOP_LOGPROBS = 20
VALUES = 200_000
"""The most JSON values in a request's body."""
MESSAGES = 10_000
TOOLS = 128
TOOL_CALLS = 32
"""The most tool calls in one answer."""
EMBEDDINGS = 2_048
"""The most texts in one request for embeddings."""
SAMPLING_ENTRIES = 1_024
"""The most entries in a sampling option that is a dict. Each is applied to every token."""

_SELECT_OPTIONS = {"texts": 10_000, "characters": 500_000}
# For each option that is a list, the most texts in it, and the most characters in all of them.
_LIST_LIMITS = {
    "stop": {"characters": 10_000},
    "stop_regex": {"texts": 64, "characters": 10_000},  # Each is searched after each token.
    "followed_by": {"texts": 256, "characters": 10_000},
    "options": _SELECT_OPTIONS,
    "choices": _SELECT_OPTIONS,
}


class LimitError(InputError):
    """The field or option `param` asks for more than this server allows."""

    def __init__(self, param: str, count: int, most: int, unit: str = "") -> None:
        amount = f"has {count} {unit}" if unit else f"is {count}"
        super().__init__(f"{param} {amount}, and this server's limit is {most}.")
        self.param = param


def check_limits(settings: Settings, arguments: Mapping[str, Any]) -> None:
    """Raise LimitError if the options of a call or a run exceed a limit.

    Values of the wrong type pass here, and are refused by the options' own checks.
    """
    highest = dict.fromkeys(("max_tokens", "min_tokens", "think"), settings.max_tokens)
    for name, most in (highest | {"n": settings.max_n, "logprobs": TOP_LOGPROBS}).items():
        if isinstance(value := arguments.get(name), int) and value > most:
            raise LimitError(name, value, most)
    for name, sizes in _LIST_LIMITS.items():
        texts = _listed(arguments.get(name))
        counts = {"texts": len(texts), "characters": sum(len(str(text)) for text in texts)}
        for unit, most in sizes.items():
            if counts[unit] > most:
                raise LimitError(name, counts[unit], most, unit)
    for name in declarations(SamplingOptions):
        if isinstance(value := arguments.get(name), Mapping) and len(value) > SAMPLING_ENTRIES:
            raise LimitError(name, len(value), SAMPLING_ENTRIES, "entries")


def default_limits(settings: Settings) -> dict[str, int]:
    """Return the defaults that keep a call without `max_tokens` within the server's limit."""
    return {"max_tokens": settings.max_tokens} if settings.max_tokens < DEFAULT_MAX_TOKENS else {}


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else [value or ""]
