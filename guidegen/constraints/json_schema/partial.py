"""The value that unfinished JSON stands for so far."""

from typing import Any

import pydantic_core


def partial_value(text: str) -> Any:
    """Strings are there as far as they go. A number waits until it has ended, as 1 is not 12."""
    is_in_string = text.replace("\\\\", "").replace('\\"', "").count('"') % 2
    try:
        settled = text if is_in_string else _without_open_number(text)
        return pydantic_core.from_json(settled, allow_partial="trailing-strings")
    except ValueError:
        return None


def _without_open_number(text: str) -> str:
    return text if text.endswith(("true", "false")) else text.rstrip("0123456789+-.eE")
