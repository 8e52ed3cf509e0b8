"""Cuts spans of tokens to fit llama.cpp's batch size, and lays them out as a `llama_batch`."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BRANCHES = 16
"""The most sequence ids that can share a span, besides its own."""


@dataclass(frozen=True, slots=True)
class TokenSpan:
    """Consecutive tokens of a sequence, from position `start`. The last `rows` give logits."""

    seq_id: int
    start: int
    tokens: Sequence[int]
    rows: int = 0
    branches: Sequence[int] = ()
    """Other sequence ids that share these tokens, and all the tokens before them."""

    def split(self, at: int) -> tuple["TokenSpan", "TokenSpan"]:
        head, tail = self.tokens[:at], self.tokens[at:]
        return (
            replace(self, tokens=head, rows=max(self.rows - len(tail), 0)),
            replace(self, start=self.start + at, tokens=tail, rows=min(self.rows, len(tail))),
        )


def in_batches(spans: Iterable[TokenSpan], size: int) -> Iterator[list[TokenSpan]]:
    """Yield the spans in order, at most `size` tokens at a time. More would abort llama.cpp."""
    batch: list[TokenSpan] = []
    room = size
    for span in spans:
        while len(span.tokens) >= room:
            head, span = span.split(room)
            yield [*batch, head]
            batch, room = [], size
        if span.tokens:
            batch.append(span)
            room -= len(span.tokens)
    if batch:
        yield batch


class BatchBuffer:
    """A reusable `llama_batch` over arrays that Python owns, so that it needs no freeing."""

    def __init__(self, api: Any, size: int) -> None:
        self._seq_ids = np.zeros((size, 1 + MOST_BRANCHES), np.int32)
        addresses = [seq_ids.ctypes.data for seq_ids in self._seq_ids]
        self._arrays: dict[str, NDArray[Any]] = {
            "token": np.zeros(size, np.int32),
            "pos": np.zeros(size, np.int32),
            "n_seq_id": np.ones(size, np.int32),
            "seq_id": np.array(addresses, np.uintp),  # pointers to each token's sequence ids
            "logits": np.zeros(size, np.int8),
        }
        self._native = api.llama_batch()
        for name, array in self._arrays.items():
            pointer = type(getattr(self._native, name))
            setattr(self._native, name, ctypes.cast(array.ctypes.data, pointer))

    def filled(self, spans: Iterable[TokenSpan]) -> Any:
        """Write the spans into the arrays, and return the native batch."""
        arrays, end = self._arrays, 0
        for span in spans:
            start, end = end, end + len(span.tokens)
            arrays["token"][start:end] = span.tokens
            arrays["pos"][start:end] = range(span.start, span.start + len(span.tokens))
            arrays["n_seq_id"][start:end] = count = 1 + len(span.branches)
            self._seq_ids[start:end, :count] = span.seq_id, *span.branches
            arrays["logits"][start:end] = 0
            arrays["logits"][end - span.rows : end] = 1
        self._native.n_tokens = end
        return self._native
