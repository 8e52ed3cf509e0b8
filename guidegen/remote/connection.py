"""HTTP to one server: a bounded number of requests, retries, and typed errors without the key."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from guidegen.errors import GuidegenError, InputError, ServerError, describe
from guidegen.remote.address import Address
from guidegen.remote.event_stream import documents
from guidegen.remote.server_errors import PassingFault, error_in, refusal

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)
Json = dict[str, Any]

CONNECT_SECONDS = 10.0
FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_WAIT = 120.0
_NO_ROUTE = (200, 400, 403, 404, 405, 501)
"""How servers and gateways answer for a route that they lack. 200 comes with some other page."""


class Connection:
    """It serves one event loop at a time, from `open` to `aclose`."""

    def __init__(self, address: Address, retries: int, read_timeout: float) -> None:
        self.address = address
        self._retries = retries
        self._read_seconds = read_timeout

    def open(self, concurrency: int) -> None:
        key = self.address.key
        self._slots = asyncio.Semaphore(concurrency)
        try:
            self._client = httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx2.Timeout(self._read_seconds, connect=CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency),
                follow_redirects=False,
                trust_env=self.address.may_use_proxy,
            )
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise InputError(
                f"The environment's proxy or certificate settings are unusable: {describe(error)}"
            ) from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def fetch(self, shape: type[Shape], url: str, body: Json | None = None) -> Shape:
        """GET, or with a body POST, and read the one reply."""

        async def attempt() -> Shape:
            async with aclosing(self.events(shape, url, body)) as events:
                if replies := [reply async for reply in events]:
                    return replies[0]
            raise ServerError("The server's reply is empty.", 200).at(url)

        return await self.retrying(attempt)

    async def optional(
        self, shape: type[Shape], url: str, body: Json | None = None
    ) -> Shape | None:
        """From a route that a gateway or an older version may lack."""
        try:
            return await self.fetch(shape, url, body)
        except ServerError as error:
            if error.status not in _NO_ROUTE:
                raise
        return None

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], may_repeat: Callable[[], bool] = lambda: True
    ) -> T:
        """A request keeps its slot while it waits, so a busy server gets fewer new ones."""
        async with self._slots:
            tries = 0
            while True:
                try:
                    return await attempt()
                except PassingFault as passing:
                    fault, tries = passing, tries + 1
                if not may_repeat():
                    outcome = "Text was streamed already, so it was not tried again."
                elif fault.wait > LONGEST_WAIT:
                    outcome = f"It asks for a wait of {fault.wait:.0f} seconds. Try again then."
                elif tries > self._retries:
                    outcome = f"Gave up after {tries} {'try' if tries == 1 else 'tries'}."
                else:
                    backoff = min(FIRST_WAIT * 2 ** min(tries - 1, 16), LONGEST_BACKOFF)
                    await asyncio.sleep(max(fault.wait, backoff) + backoff * random.random() / 2)
                    continue
                raise ServerError(f"{fault.args[0]} {outcome}", fault.status).at(fault.place)

    async def events(
        self, shape: type[Shape], url: str, body: Json | None
    ) -> AsyncGenerator[Shape, None]:
        """One request, and each JSON document of its reply. Closing it hangs up."""
        has_answered = False
        try:
            async with self._client.stream(
                "GET" if body is None else "POST",
                url,
                content=_encoded(body),
                headers={} if body is None else {"Content-Type": "application/json"},
            ) as response:
                has_answered = True
                if not response.is_success:
                    raise await self._refusal(response)
                async for document in documents(response):
                    yield self._parsed(shape, document)
        except httpx2.HTTPError as error:
            raise self._failure(error, has_answered).at(url) from None
        except GuidegenError as error:
            raise error.at(url) from None

    async def _refusal(self, response: httpx2.Response) -> GuidegenError:
        body = b""
        with suppress(httpx2.HTTPError):  # The status holds, even if its text breaks off.
            body = await anext(documents(response), b"")
        text = self.address.redacted(body.decode(errors="replace") or response.reason_phrase)
        if response.has_redirect_location:
            text = f"Moved to {self.address.redacted(response.headers['location'])}"
        try:
            error = self._error_in(from_json(body))
        except ValueError:
            error = None
        retry_after = response.headers.get("retry-after")
        return refusal(response.status_code, error or {"message": text}, retry_after)

    def _parsed(self, shape: type[Shape], document: bytes) -> Shape:
        try:
            data = from_json(document)
            if error := self._error_in(data):
                raise refusal(None, error)
            return shape.model_validate(data)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
        except ValueError:
            problem = "it is not JSON"
        problem, shown = map(self.address.redacted, (problem, document.decode(errors="replace")))
        raise ServerError(
            f"The server's reply is malformed ({problem}): {shown[:120]!r}. Check that the URL "
            "is that of its API, which mostly ends in /v1.",
            200,
        )

    def _error_in(self, data: Any) -> Json | None:
        error = error_in(data)
        return error and {
            name: value if type(value) is int else self.address.redacted(str(value or ""))
            for name, value in error.items()
        }

    def _failure(self, error: httpx2.HTTPError, has_answered: bool) -> ServerError:
        cause = self.address.redacted(describe(error)).rstrip(".")
        if isinstance(error, httpx2.ConnectTimeout):
            return PassingFault(f"No connection came about in {CONNECT_SECONDS:g} seconds.")
        if isinstance(error, httpx2.TimeoutException):
            return PassingFault(f"The server was silent for read_timeout={self._read_seconds:g}.")
        if isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
            return ServerError(f"Cannot connect ({cause}). Check the URL, and that it is running.")
        if has_answered:
            return ServerError(f"The server's reply broke off ({cause}).")
        # Servers drop idle connections, and the next request on one finds out.
        return PassingFault(f"The server hung up without a reply ({cause}).")


def _encoded(body: Json | None) -> bytes | None:
    try:
        return None if body is None else json.dumps(body, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"For a server, chat_arguments and a message's keys must be JSON data: {error}."
        ) from None
