"""Splits an HTTP reply into JSON documents: server-sent events, JSON lines, or one whole body.

An `EventSource` client would skip a line that it cannot read, and repair bad UTF-8. Either loses
text silently, so here both reach the JSON parser, which reports them.
"""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2

from guidegen.errors import ServerError

MAX_BYTES = 2**29
_DRAIN_SECONDS = 0.1
_STREAMS = ("text/event-stream", "application/x-ndjson")
_EVENT_FIELDS = (b"data:", b":", b"event:", b"id:", b"retry:")
_FIELD = re.compile(rb"[\w-]*:")


async def documents(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Yield the bytes of each document as it arrives, until `[DONE]` or the end of the reply."""
    is_stream = response.headers.get("content-type", "").lower().startswith(_STREAMS)
    lines = _lines(response)
    parts: list[bytes] = []
    async for line in lines:
        # Small servers often label their events as plain text.
        is_stream = is_stream or (not parts and line.startswith(_EVENT_FIELDS))
        if not is_stream:
            parts += [line] if line else []
        elif line.startswith(b"data:"):
            if (data := line.removeprefix(b"data:").strip()) == b"[DONE]":
                await _drain(lines)
                break
            parts += [data] if data else []
        elif not _FIELD.match(line):
            for document in filter(bytes.strip, (b"\n".join(parts), line)):
                yield document
            parts = []
    if parts:
        yield b"\n".join(parts)


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Yield the reply's lines as bytes. `str.splitlines` would also cut within JSON's strings."""
    rest, size = bytearray(), 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > MAX_BYTES:
            raise ServerError(f"The server's reply goes on past {MAX_BYTES:,} bytes.")
        rest += chunk
        if b"\n" in chunk:
            whole, _, rest = rest.rpartition(b"\n")
            for line in _split(whole + b"\n"):
                yield line
    for line in _split(rest):
        yield line


def _split(data: bytearray) -> list[bytes]:
    return bytes(data).removeprefix(codecs.BOM_UTF8).splitlines()


async def _drain(lines: AsyncIterator[bytes]) -> None:
    """Read on for a moment, to the end of the reply.

    A connection is reused only if its reply was read to the end, but that end may never come.
    """
    with suppress(TimeoutError, httpx2.HTTPError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in lines:
                pass
