"""A server's refusal as one of our errors, and whether to ask again."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from guidegen.errors import (
    BudgetError,
    ConstraintError,
    ContextError,
    GuidegenError,
    InputError,
    ServerError,
    TemplateError,
)

_LONGEST_MESSAGE = 400
_OURS = {kind.__name__: kind for kind in (ConstraintError, ContextError, InputError, TemplateError)}
_CONTEXT = re.compile(r"(?i)context (length|size|window)|maximum model length")
_CONSTRAINT = re.compile(
    r"(?i)(json|invalid|unsupported).?schema|grammar|ebnf|structured.output|response.format"
)


class PassingFault(ServerError):
    """One that may be gone at the next try. `wait` is the seconds that the server asked for."""

    wait = 0.0


def error_in(data: Any) -> dict[str, Any] | None:
    """The fields of the error that a JSON reply holds, in any of the servers' forms."""
    if not isinstance(data, dict):
        return None
    if error := data.get("error"):
        return error if isinstance(error, dict) else {"message": error}
    if data.keys() == {"detail"}:
        return {"message": data["detail"]}
    return data if data.get("object") == "error" else None


def refusal(
    status: int | None, error: dict[str, Any], retry_after: str | None = None
) -> GuidegenError:
    """`status` is None for an error within a stream."""
    said = " ".join(str(error.get("message") or error).split())[:_LONGEST_MESSAGE].rstrip(".")
    if status is None and type(error.get("code")) is int:
        status = error["code"]
    if (kind := str(error.get("kind"))) == BudgetError.__name__:
        return BudgetError(f"{said}.", str(error.get("partial_text") or ""))
    if kind in _OURS:
        return _OURS[kind](f"{said}.")
    cause = f"The server {f'answered {status}' if status else 'failed'}: {said}."
    if status in (401, 403):
        return ServerError(f"{cause} Check api_key=, or GUIDEGEN_API_KEY.", status)
    if status and 300 <= status < 400:
        return ServerError(f"{cause} A redirect is not followed: load its final URL.", status)
    may_be_ours = status in (400, 413, 422, 500, None)  # 500 too, though no second try can help
    if may_be_ours and _CONTEXT.search(said):
        return ContextError(f"{cause} Shorten the prompt, or lower max_tokens.")
    if may_be_ours and _CONSTRAINT.search(said):
        return ConstraintError(f"{cause} Simplify the constraint, or use another kind of server.")
    if status in (408, 429) or (status and status >= 500 and status != 501):
        fault = PassingFault(cause, status)
        fault.wait = _seconds(retry_after or "0")
        return fault
    return ServerError(cause, status)


def _seconds(retry_after: str) -> float:
    """The header is a number of seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0.0
    return (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
