"""A pass's logits, left on their device. All that was expected of them comes back in one copy."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from guidegen.backends.backend import Draw, Logits, Pick, Query
from guidegen.backends.hf.cuda.sampler import Answer, Sampler
from guidegen.backends.hf.memory import is_out_of_memory
from guidegen.backends.logits import Floats, HostLogits
from guidegen.records.options.calls import SamplingOptions
from guidegen.text.vocabulary import Mask, Vocabulary

_NOTHING = Query()


def device_rows(logits: Tensor, vocabulary: Vocabulary, sampler: Sampler) -> list[Logits]:
    """`logits` is [rows, vocabulary]."""
    rows = _Rows(logits, vocabulary, sampler)
    return [_Row(rows, index) for index in range(len(logits))]


class _Rows:
    def __init__(self, logits: Tensor, vocabulary: Vocabulary, sampler: Sampler) -> None:
        self._logits = logits
        self._vocabulary = vocabulary
        self._sampler = sampler
        self.queries = [_NOTHING] * len(logits)

    @cached_property
    def answers(self) -> list[tuple[Query, Answer | None]]:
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


class _Row:
    """Anything that was not expected, such as a second draw after a veto, is done on the host."""

    def __init__(self, rows: _Rows, index: int) -> None:
        self._rows = rows
        self._index = index

    def expect(self, query: Query) -> None:
        self._rows.queries[self._index] = query

    def sample(
        self,
        mask: Mask | None,
        sampling: SamplingOptions,
        repeated: Sequence[int],
        sampling_key: bytes,
    ) -> Draw:
        query, answer = self._answered()
        if (
            answer
            and query.pick
            and _is_same(query.pick, Pick(mask, sampling, repeated, sampling_key))
        ):
            return answer.draw
        return self._on_host.sample(mask, sampling, repeated, sampling_key)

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
        if self._rows.queries[self._index] is _NOTHING:
            return _NOTHING, None
        return self._rows.answers[self._index]

    @cached_property
    def _on_host(self) -> HostLogits:
        return self._rows.on_host(self._index)


def _is_same(a: Pick, b: Pick) -> bool:
    if a.mask is None or b.mask is None or a.mask is b.mask:
        return a.mask is b.mask and a[1:] == b[1:]
    return a[1:] == b[1:] and np.array_equal(a.mask, b.mask)
