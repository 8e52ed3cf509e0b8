"""Runs of tokens, cut to fit llama.cpp's batches and laid out in its arrays."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

BRANCHES = 16
"""The most lanes that share a run, beside its own."""


@dataclass(frozen=True, slots=True)
class Run:
    """A lane's tokens from the position `start` on. The last `rows` of them give logits."""

    lane: int
    start: int
    tokens: Sequence[int]
    rows: int = 0
    branches: Sequence[int] = ()
    """Other lanes that go through these tokens, and hold the same ones before them."""

    def split(self, at: int) -> tuple["Run", "Run"]:
        head, tail = self.tokens[:at], self.tokens[at:]
        return (
            replace(self, tokens=head, rows=max(self.rows - len(tail), 0)),
            replace(self, start=self.start + at, tokens=tail, rows=min(self.rows, len(tail))),
        )


def in_batches(runs: Iterable[Run], size: int) -> Iterator[list[Run]]:
    """The same tokens in the same order, at most `size` at a time. A larger batch would abort."""
    batch: list[Run] = []
    room = size
    for run in runs:
        while len(run.tokens) >= room:
            head, run = run.split(room)
            yield [*batch, head]
            batch, room = [], size
        if run.tokens:
            batch.append(run)
            room -= len(run.tokens)
    if batch:
        yield batch


class Batch:
    """A `llama_batch` over arrays that Python owns, so that it needs no freeing."""

    def __init__(self, api: Any, size: int) -> None:
        self._lanes = np.zeros((size, 1 + BRANCHES), np.int32)
        addresses = [lanes.ctypes.data for lanes in self._lanes]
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

    def filled(self, runs: Iterable[Run]) -> Any:
        arrays, end = self._arrays, 0
        for run in runs:
            start, end = end, end + len(run.tokens)
            arrays["token"][start:end] = run.tokens
            arrays["pos"][start:end] = range(run.start, run.start + len(run.tokens))
            arrays["n_seq_id"][start:end] = count = 1 + len(run.branches)
            self._lanes[start:end, :count] = run.lane, *run.branches
            arrays["logits"][start:end] = 0
            arrays["logits"][end - run.rows : end] = 1
        self._native.n_tokens = end
        return self._native
