"""Reading a request's JSON within the limits on size and nesting."""

import asyncio
import codecs
from typing import Any

import pydantic_core
from fastapi import Request

from guidegen.server.errors import ApiError
from guidegen.server.settings import Settings


async def read_body(request: Request, settings: Settings) -> bytes:
    """The body, once it is known to be strict JSON that holds only valid text."""
    _check_size(int(request.headers.get("content-length", 0)), settings.max_body_bytes)
    received = bytearray()
    try:
        async with asyncio.timeout(seconds := settings.patience_seconds):
            async for part in request.stream():
                received += part
                _check_size(len(received), settings.max_body_bytes)
    except TimeoutError:
        raise ApiError(f"The body did not arrive within {seconds:g} seconds.", 408) from None
    body = bytes(received).removeprefix(codecs.BOM_UTF8)
    too_deep = f"The body nests more than {settings.max_depth} levels deep, which is the limit."
    try:
        value = pydantic_core.from_json(body, allow_inf_nan=False)
    except ValueError as error:
        is_deep = "recursion limit" in str(error)
        raise ApiError(too_deep if is_deep else f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ApiError("The body must be a JSON object.")
    if _depth(value) > settings.max_depth:
        raise ApiError(too_deep)
    return body


def _check_size(size: int, most: int) -> None:
    if size > most:
        message = f"The body has more than {most} bytes, which is this server's limit."
        raise ApiError(message, 413, code="request_too_large")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level:
        depth += 1
        members = (m for part in level for m in (part.values() if type(part) is dict else part))
        level = [member for member in members if type(member) in (dict, list)]
    return depth
