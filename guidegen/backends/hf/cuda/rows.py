"""A pass's logits, left on their device. The answers to all announced queries take one copy."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from guidegen.backends.backend import Draw, Logits, Query, SampleRequest
from guidegen.backends.hf.cuda.sampler import Answer, Sampler
from guidegen.backends.hf.memory import is_out_of_memory
from guidegen.backends.logits import Floats, HostLogits
from guidegen.text.vocabulary import Mask, Vocabulary

_NO_QUERY = Query()


def device_rows(logits: Tensor, vocabulary: Vocabulary, sampler: Sampler) -> list[Logits]:
    """Return a `Logits` for each row of a [rows, vocabulary] tensor."""
    rows = _DeviceBatch(logits, vocabulary, sampler)
    return [_DeviceRow(rows, index) for index in range(len(logits))]


class _DeviceBatch:
    """The logits and the announced queries of one pass, which all of its rows share."""

    def __init__(self, logits: Tensor, vocabulary: Vocabulary, sampler: Sampler) -> None:
        self._logits = logits
        self._vocabulary = vocabulary
        self._sampler = sampler
        self.queries = [_NO_QUERY] * len(logits)

    @cached_property
    def answers(self) -> list[tuple[Query, Answer | None]]:
        """Each query with its answer, computed at the first read. None leaves it to the host."""
        try:
            with torch.inference_mode():
                answers = self._sampler.answer(self._logits, self.queries)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            answers = [None] * len(self.queries)
        return list(zip(self.queries, answers, strict=True))

    def on_host(self, index: int) -> HostLogits:
        return HostLogits(partial(_fetch, self._logits[index]), self._vocabulary)


def _fetch(row: Tensor) -> Floats:
    return row.cpu().float().numpy()


class _DeviceRow:
    """One row of logits on the device.

    What was not announced, such as a second draw after a rejection, is computed on the host.
    """

    def __init__(self, rows: _DeviceBatch, index: int) -> None:
        self._rows = rows
        self._index = index

    def expect(self, query: Query) -> None:
        self._rows.queries[self._index] = query

    def sample(self, request: SampleRequest) -> Draw:
        query, answer = self._answered()
        if answer and query.request and _is_same(query.request, request):
            return answer.draw
        return self._on_host.sample(request)

    def top(self, count: int, among: Mask | None = None) -> list[tuple[int, float]]:
        if not count:
            return []
        query, answer = self._answered()
        if answer and among is None and count <= (query.top or 0):
            return answer.top[:count]
        return self._on_host.top(count, among)

    def logprobs(self, tokens: Sequence[int]) -> list[float]:
        query, answer = self._answered()
        if answer and list(tokens) == list(query.tokens):
            return answer.logprobs
        return self._on_host.logprobs(tokens)

    def _answered(self) -> tuple[Query, Answer | None]:
        if self._rows.queries[self._index] is _NO_QUERY:
            return _NO_QUERY, None
        return self._rows.answers[self._index]

    @cached_property
    def _on_host(self) -> HostLogits:
        return self._rows.on_host(self._index)


def _is_same(a: SampleRequest, b: SampleRequest) -> bool:
    if a.mask is None or b.mask is None or a.mask is b.mask:
        return a.mask is b.mask and a[1:] == b[1:]
    return a[1:] == b[1:] and np.array_equal(a.mask, b.mask)
