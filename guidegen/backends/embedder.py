"""The sentence embedding model: loaded on first use, once a process, and run on its own thread."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from guidegen.errors import ModelError, describe
from guidegen.records.options.calls import DEFAULT_EMBEDDER, NO_EMBEDDER

if TYPE_CHECKING:
    from guidegen.backends.hf.sentence_encoder import SentenceEncoder

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_MANY_TEXTS = 64

# One compute thread has no OpenMP workers, so it can run beside the engine without slowing it.
_thread = ThreadPoolExecutor(1, thread_name_prefix="guidegen-embedder")


class Embedder:
    """Turns texts into unit vectors. Making one loads nothing, and imports no torch."""

    def __init__(self, source: str) -> None:
        self.source = DEFAULT_MODEL if source == DEFAULT_EMBEDDER else source

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a row for each of one or more texts.

        Raises:
            ModelError: The model cannot be downloaded, loaded or run.
        """
        return _thread.submit(_embed, self.source, texts).result()

    async def aembed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Do as `embed` does, without blocking the event loop."""
        return await asyncio.wrap_future(_thread.submit(_embed, self.source, texts))


def embedder_named(option: str | Path | None) -> Embedder | None:
    """Return the embedder that a value of the `embedder` option names, if it names one."""
    if option is None or option == NO_EMBEDDER:
        return None
    return Embedder(str(Path(option).expanduser()) if str(option).startswith("~") else str(option))


def _embed(source: str, texts: Sequence[str]) -> NDArray[np.float32]:
    try:
        from guidegen.backends.hf.cpu.threads import limit_threads
        from guidegen.backends.hf.loading import on_temporary_thread

        limit_threads(1)
        encoder = _load(source)
        if len(texts) < _MANY_TEXTS:
            return encoder.encode(texts)
        return on_temporary_thread(encoder.encode, texts)
    except Exception as error:
        cause = describe(error).partition("\n")[0].rstrip(".")
        raise ModelError(
            f'Cannot use the embedding model "{source}": {cause}. Set embedder= (--embedder) to '
            f'the hub id or folder of a sentence-transformers model, or to "{NO_EMBEDDER}" to '
            "match by words alone."
        ) from error


@cache
def _load(source: str) -> "SentenceEncoder":
    from guidegen.backends.hf.quiet import quietly
    from guidegen.backends.hf.sentence_encoder import SentenceEncoder

    with quietly():
        return SentenceEncoder(source)
