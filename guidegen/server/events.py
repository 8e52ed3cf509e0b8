"""JSON responses: as one body, or as a stream of server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import pydantic_core
from fastapi import Response
from starlette.types import Receive, Scope, Send

Json = dict[str, Any]

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def json_response(value: Json) -> Response:
    return Response(_encoded(value), media_type="application/json")


def _encoded(value: Json) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null")


class EventStream(Response):
    """A response that sends each of a generator's values as a JSON event, and then `[DONE]`.

    The HTTP status is sent only with the first value. So an error before that is an HTTP error, and
    the middleware sends a later one as the last event. The generator is closed however the stream
    ends.
    """

    def __init__(self, events: AsyncGenerator[Json, None]) -> None:
        super().__init__()
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_event(value: Json) -> None:
            data = b"data: %s\n\n" % _encoded(value)
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async with aclosing(self._events) as events:
            first = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS]})
            await send_event(first)
            async for event in events:
                await send_event(event)
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
