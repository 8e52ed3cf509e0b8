"""Runs of tokens, cut to fit llama.cpp's batches and laid out in its arrays."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BRANCHES = 16
"""The most lanes that share a run, beside its own."""


@dataclass(frozen=True, slots=True)
class TokenSpan:
    """A lane's tokens from the position `start` on. The last `rows` of them give logits."""

    seq_id: int
    start: int
    tokens: Sequence[int]
    rows: int = 0
    branches: Sequence[int] = ()
    """Other lanes that go through these tokens, and hold the same ones before them."""

    def split(self, at: int) -> tuple["TokenSpan", "TokenSpan"]:
        head, tail = self.tokens[:at], self.tokens[at:]
        return (
            replace(self, tokens=head, rows=max(self.rows - len(tail), 0)),
            replace(self, start=self.start + at, tokens=tail, rows=min(self.rows, len(tail))),
        )


def in_batches(spans: Iterable[TokenSpan], size: int) -> Iterator[list[TokenSpan]]:
    """The same tokens in the same order, at most `size` at a time. A larger batch would abort."""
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
    """A `llama_batch` over arrays that Python owns, so that it needs no freeing."""

    def __init__(self, api: Any, size: int) -> None:
        self._seq_ids = np.zeros((size, 1 + MOST_BRANCHES), np.int32)
        addresses = [seq_ids.ctypes.data for seq_ids in self._seq_ids]
        self._arrays: dict[str, NDArray[Any]] = {
            "token": np.zeros(size, np.int32),
            "pos": np.zeros(size, np.int32),
            "n_seq_id": np.ones(size, np.int32),
            "seq_id": np.array(addresses, np.uintp),  # each token's list of lanes, by its address
            "logits": np.zeros(size, np.int8),
        }
        self._native = api.llama_batch()
        for name, array in self._arrays.items():
            pointer = type(getattr(self._native, name))
            setattr(self._native, name, ctypes.cast(array.ctypes.data, pointer))

    def filled(self, spans: Iterable[TokenSpan]) -> Any:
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
