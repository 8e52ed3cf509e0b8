"""Runs of tokens, cut to fit llama.cpp's batches and laid out in its arrays."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Run:
    """A lane's tokens from the position `start` on. The last `rows` of them give logits."""

    lane: int
    start: int
    tokens: Sequence[int]
    rows: int = 0

    def split(self, at: int) -> tuple["Run", "Run"]:
        head, tail = self.tokens[:at], self.tokens[at:]
        return (
            Run(self.lane, self.start, head, max(self.rows - len(tail), 0)),
            Run(self.lane, self.start + at, tail, min(self.rows, len(tail))),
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

    def __init__(self, api: Any, size: int, lanes: int) -> None:
        self._lanes = np.arange(lanes, dtype=np.int32)
        self._addresses = [self._lanes[lane:].ctypes.data for lane in range(lanes)]
        self._arrays: dict[str, NDArray[Any]] = {
            "token": np.zeros(size, np.int32),
            "pos": np.zeros(size, np.int32),
            "n_seq_id": np.ones(size, np.int32),
            "seq_id": np.zeros(size, np.uintp),  # each token's list of lanes, by its address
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
            arrays["seq_id"][start:end] = self._addresses[run.lane]
            arrays["logits"][start:end] = 0
            arrays["logits"][end - run.rows : end] = 1
        self._native.n_tokens = end
        return self._native
