"""From a URL to an engine: which kind of server it is, and which of its models."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from pydantic import BaseModel

from guidegen.errors import ModelError, ServerError, suggest
from guidegen.records.options.loading import LoadSettings, context_within
from guidegen.remote.address import address_of
from guidegen.remote.connection import Connection
from guidegen.remote.dialects.dialect import Dialect
from guidegen.remote.dialects.extended import Guidegen, Sglang, Vllm
from guidegen.remote.dialects.llama import Llama
from guidegen.remote.dialects.ollama import Ollama
from guidegen.remote.dialects.openai import Completions, OpenAI
from guidegen.remote.dialects.replies import Card, Items
from guidegen.remote.engine import RemoteEngine

T = TypeVar("T")

DIALECTS: dict[str, type[Dialect]] = {
    "guidegen": Guidegen,
    "vllm": Vllm,
    "sglang": Sglang,
    "llama-server": Llama,
    "ollama": Ollama,
    "openai": OpenAI,
    "completions": Completions,
}
_BY_OWNER = {"guidegen": Guidegen, "vllm": Vllm, "sglang": Sglang, "llamacpp": Llama}


class _Listing(BaseModel):
    data: Items[Card]


class _Version(BaseModel):
    version: str


def connect(url: str, options: LoadSettings) -> RemoteEngine:
    connection = Connection(
        address_of(url, options["api_key"]), options["retries"], options["read_timeout"]
    )
    dialect = _wait_for(_discover(connection, options))
    context = context_within(options, dialect.context) if dialect.context else options["context"]
    return RemoteEngine(dialect, context, options["concurrency"])


async def _discover(connection: Connection, options: LoadSettings) -> Dialect:
    connection.open(1)
    try:
        is_told = options["server"] in ("openai", "completions") and options["model"]
        cards = [] if is_told else await _cards(connection, options["model"])
        kind = DIALECTS[options["server"]] if options["server"] else await _kind(connection, cards)
        card = _card(cards, options["model"], kind)
        dialect = kind(connection, card)
        try:
            await dialect.discover(options["context"])
        except ServerError as error:
            if options["server"] or error.status not in (404, 405):
                raise
            # A gateway passed the list of models on, but only lets OpenAI's routes through.
            return OpenAI(connection, card)
        return dialect
    finally:
        await connection.aclose()


async def _cards(connection: Connection, model: str | None) -> list[Card]:
    url = f"{connection.address.api}/models"
    try:
        listing = await (connection.optional if model else connection.fetch)(_Listing, url)
    except ServerError as error:
        if error.status not in (404, 405, 501):
            raise
        raise ServerError(
            f"{connection.address.api} has no list of models. Check the URL, which mostly ends "
            "in /v1, or name the model as model=, or --remote-model.",
            error.status,
        ) from None
    return listing.data if listing else []


async def _kind(connection: Connection, cards: list[Card]) -> type[Dialect]:
    """Ollama names a model's publisher as its owner, but it alone gives every name a tag."""
    if cards and (kind := _BY_OWNER.get(str(cards[0].owned_by))):
        return kind
    are_tagged = cards and all(":" in card.id for card in cards)
    if are_tagged and await connection.optional(_Version, f"{connection.address.root}/api/version"):
        return Ollama
    return OpenAI


def _card(cards: list[Card], model: str | None, kind: type[Dialect]) -> Card:
    names = [card.id for card in cards]
    listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    if model is None:
        if len(cards) == 1:
            return cards[0]
        raise ModelError(
            f"The server has {len(cards)} models. Name one as model=, or --remote-model: {listed}."
            if cards
            else "The server lists no model. Add one there, or name one as model=."
        )
    for card in cards:
        if card.id in (model, f"{model}:latest"):
            return card
    if not cards or kind in (
        OpenAI,
        Completions,
    ):  # A gateway may take names that it does not list.
        return Card(id=model)
    hint = suggest(model, names) or f" It has: {listed}."
    raise ModelError(f'The server has no model "{model}".{hint}')


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """On a loop of its own, since the caller's thread may be running one. Ctrl-C ends it."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(work)
        try:
            return pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            pool.submit(loop.run_until_complete, loop.shutdown_asyncgens())
