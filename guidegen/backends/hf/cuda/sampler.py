"""Samples all the rows of a pass on their device, as `backends/logits.py` does for one row.

No tensor's values are read before the final copy, so all this work can queue behind the pass.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guidegen.backends.backend import Adjustment, Draw, Query, SampleRequest
from guidegen.backends.hf.cuda.transfer import upload
from guidegen.backends.logits import BLOCK, LOWEST_EXPONENT, MIN_TEMPERATURE, NEGLIGIBLE, race_times
from guidegen.records.options.calls import SamplingOptions, sampling_settings
from guidegen.text.vocabulary import Vocabulary

_GREEDY = SampleRequest(None, sampling_settings(), b"")
_UNADJUSTED = Adjustment()


@dataclass(frozen=True, slots=True)
class Answer:
    """The results of one row's `Query`."""

    draw: Draw
    top: list[tuple[int, float]]
    logprobs: list[float]


class Sampler:
    """Answers the queries of a whole pass with batched tensor operations."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self._device = device
        self._size = vocabulary.size
        self._width = -(-vocabulary.size // BLOCK) * BLOCK
        absent = np.arange(self._width) >= self._size
        absent[vocabulary.unused] = True
        self._absent = upload(absent, device)
        self._bits = self._tensor([1 << bit for bit in range(8)], np.uint8)
        self._ids = torch.arange(self._width, device=device)

    def answer(self, logits: Tensor, queries: Sequence[Query]) -> list[Answer | None]:
        """Return the answer to each query, from its row of `logits`.

        None marks a row that is not finite, or whose allowed tokens are all at -inf.
        """
        top_count = min(max(query.top or 0 for query in queries), self._size)
        table = (
            self.tabulate(logits, queries, top_count).cpu().tolist()
        )  # This waits for the device.
        return [_answer(row, query, top_count) for row, query in zip(table, queries, strict=True)]

    def tabulate(self, logits: Tensor, queries: Sequence[Query], top_count: int) -> Tensor:
        """Compute a table on the device that holds all the answers, with a row for each query.

        A row has the log-sum-exp of all logits, that of the allowed ones, some token ids, and then
        their logits. The tokens are the one drawn, the `top_count` best, and the query's own.
        """
        values = logits.new_empty((len(logits), self._width), dtype=torch.float32)
        values[:, : self._size] = logits[:, : self._size]
        values.masked_fill_(self._absent, -math.inf)
        requests = [query.request or _GREEDY for query in queries]
        allowed = self._masked(values, requests)
        total = values.logsumexp(1, keepdim=True)
        allowed_total = total if allowed is values else allowed.logsumexp(1, keepdim=True)

        parts = [self._choose(self._adjusted(allowed, requests), requests)]
        if top_count:
            parts.append(self._best(values, top_count))
        if any(query.tokens for query in queries):
            parts.append(self._ragged([query.tokens for query in queries]))
        tokens = torch.cat(parts, 1)
        columns = (total, allowed_total, tokens, values.gather(1, tokens))
        return torch.cat([column.double() for column in columns], 1)

    def _masked(self, values: Tensor, requests: list[SampleRequest]) -> Tensor:
        """Return the logits with masked tokens at -inf. Masks are uploaded as packed bits."""
        if all(request.mask is None for request in requests):
            return values
        packed = np.full((len(requests), self._width // 8), 255, dtype=np.uint8)
        for row, request in zip(packed, requests, strict=True):
            if request.mask is not None:
                bits = np.packbits(request.mask, bitorder="little")
                row[: len(bits)] = bits
        banned = (upload(packed, self._device)[:, :, None] & self._bits) == 0
        return values.masked_fill(banned.flatten(1), -math.inf)

    def _adjusted(self, scores: Tensor, requests: list[SampleRequest]) -> Tensor:
        """Return the scores with each row's repetition penalty applied and its offsets added."""
        adjustments = [request.adjustment or _UNADJUSTED for request in requests]
        if any(a.repeated for a in adjustments):
            tokens = self._ragged([a.repeated for a in adjustments])
            penalty = self._column([a.repetition_penalty if a.repeated else 1 for a in adjustments])
            seen = scores.gather(1, tokens)
            scores = scores.scatter(
                1, tokens, torch.where(seen < 0, seen * penalty, seen / penalty)
            )
        if any(a.offsets for a in adjustments):
            tokens = self._ragged([list(a.offsets) for a in adjustments])
            offsets = self._ragged([list(a.offsets.values()) for a in adjustments], np.float32)
            # Padding repeats a token, so `scatter_add` would add its offset several times.
            scores = scores.scatter(1, tokens, scores.gather(1, tokens) + offsets)
        return scores

    def _choose(self, scores: Tensor, requests: list[SampleRequest]) -> Tensor:
        """Return each row's greedy or sampled token, as [rows, 1]."""
        highest, best = scores.max(1, keepdim=True)
        settings = [request.sampling for request in requests]
        if not any(s["temperature"] for s in settings):
            return best
        inverse = self._column([1 / max(s["temperature"], MIN_TEMPERATURE) for s in settings])
        weights = (scores - highest).mul_(inverse).clamp_(LOWEST_EXPONENT, 0).exp_()
        lightest = self._column([max(s["min_p"], NEGLIGIBLE) for s in settings])
        if any(s["temperature"] and (s["top_k"] or s["top_p"] < 1) for s in settings):
            lightest = lightest.maximum(self._lightest_kept(weights, settings))
        drawn = self._draw(weights.masked_fill_(weights < lightest, 0), requests)
        return torch.where(
            self._column([s["temperature"] > 0 for s in settings], bool), drawn, best
        )

    def _lightest_kept(self, weights: Tensor, settings: list[SamplingOptions]) -> Tensor:
        """Return the weight of the least likely token that top-k and top-p keep, as [rows, 1]."""
        counts = [
            min(s["top_k"] or self._size, self._size) if s["temperature"] else 1 for s in settings
        ]
        if (largest := max(counts)) < self._size:
            heavy = weights.topk(largest).values
        else:
            heavy = weights.sort(descending=True).values
        last = self._column(counts, np.int64) - 1
        if any(s["top_p"] < 1 for s in settings):
            sums = heavy.cumsum(1, dtype=torch.float64)
            shares = self._column(
                [s["top_p"] if s["top_p"] < 1 else 2 for s in settings], np.float64
            )
            last = last.minimum((sums < shares * sums.gather(1, last)).sum(1, keepdim=True))
        return heavy.gather(1, last)

    def _draw(self, weights: Tensor, requests: list[SampleRequest]) -> Tensor:
        """Draw a token from each row, by the same two exponential races as on the host."""
        blocks = weights.view(len(weights), -1, BLOCK)
        times = np.stack(
            [race_times(request.sampling_key, blocks.shape[1]) for request in requests]
        )
        inner, outer = upload(times, self._device).tensor_split([BLOCK], 1)
        start = BLOCK * (blocks.sum(2) / outer).argmax(1, keepdim=True)
        block = weights.gather(1, start + self._ids[:BLOCK])
        return start + (block / inner).argmax(1, keepdim=True)

    def _best(self, values: Tensor, count: int) -> Tensor:
        """Return each row's `count` likeliest tokens, with ties going to the lower id.

        16-bit logits often tie, and `topk` breaks ties arbitrarily. So the id is part of the key.
        """
        bits = (values + 0.0).view(torch.int32)  # The sum turns -0.0 into 0.0.
        ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
        return (ordered.long() * 2**32 - self._ids).topk(count).indices

    def _ragged(self, rows: Sequence[Sequence[float]], dtype: Any = np.int64) -> Tensor:
        """Upload `rows` as [rows, longest], padded with each row's last value, or else zeros."""
        table = np.zeros((len(rows), max(map(len, rows))), dtype=dtype)
        for padded, row in zip(table, rows, strict=True):
            if row:
                padded[: len(row)], padded[len(row) :] = row, row[-1]
        return upload(table, self._device)

    def _column(self, numbers: Sequence[float], dtype: Any = np.float32) -> Tensor:
        return self._tensor(numbers, dtype)[:, None]

    def _tensor(self, numbers: Sequence[float], dtype: Any) -> Tensor:
        return upload(np.array(numbers, dtype=dtype), self._device)


def _answer(row: list[float], query: Query, top_count: int) -> Answer | None:
    """Unpack one row of `Sampler.tabulate`."""
    total, allowed_total, *rest = row
    if not math.isfinite(total + allowed_total):
        return None
    tokens, values = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    draw = Draw(int(tokens[0]), values[0] - total, values[0] - allowed_total)
    ranks = range(1, 1 + min(query.top or 0, top_count))
    top = [(int(tokens[i]), values[i] - total) for i in ranks if values[i] > -math.inf]
    return Answer(
        draw, top, [value - total for value in values[1 + top_count :][: len(query.tokens)]]
    )
