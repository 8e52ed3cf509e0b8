"""Sampling and log probabilities for logits in main memory."""

import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.backend import Adjustment, Draw, Query, SampleRequest
from guidegen.errors import ModelError
from guidegen.records.options.calls import SamplingOptions
from guidegen.text.vocabulary import Mask, Vocabulary

Floats = NDArray[np.float32]

BLOCK = 256  # tokens. See `_draw`.
# exp() of less than this is a subnormal float, which is many times slower and rounds to nothing.
LOWEST_EXPONENT = -80.0
NEGLIGIBLE = 1e-30  # A token with less weight, relative to the best one's, is never drawn.
_TINY_WEIGHT = 1e-20  # A smaller weight is too near the clipped ones to be compared or summed.
MIN_TEMPERATURE = 1e-20  # The inverse of a lower temperature could overflow.

_thread = threading.local()


class HostLogits:
    """One row of logits in main memory.

    `fetch` runs on first use, so that its failure harms only one sequence.
    """

    def __init__(self, fetch: Callable[[], Floats], vocabulary: Vocabulary) -> None:
        self._fetch = fetch
        self._vocabulary = vocabulary
        self._fetched: _HostRow | None = None

    def expect(self, query: Query) -> None:
        """Ignore the hint, since these logits are already computed."""

    def logprobs(self, tokens: Sequence[int]) -> list[float]:
        return self._row().logprobs(tokens)

    def top(self, count: int, among: Mask | None = None) -> list[tuple[int, float]]:
        return self._row().within(among).top(count) if count else []

    def sample(self, request: SampleRequest) -> Draw:
        return self._row().sample(request)

    def _row(self) -> "_HostRow":
        if self._fetched is None:
            # A model may have padding past its vocabulary, and ids that are not in use.
            values = self._fetch()[: self._vocabulary.size]
            if self._vocabulary.unused.size:
                values = values.copy()
                values[self._vocabulary.unused] = -np.inf
            self._fetched = _HostRow(values)
        return self._fetched


class _HostRow:
    """The logits of one position, with the softmax weights that all questions about it share."""

    def __init__(self, values: Floats) -> None:
        self._values = values
        self._highest = float(values.max())
        if not math.isfinite(self._highest):
            raise ModelError(
                "The model gave logits that are NaN, +inf or all -inf. If it runs in float16, "
                'load it with dtype="float32" or "bfloat16".'
            )
        self._weights = _weigh(values, self._highest, 1, np.empty_like(values))
        self._total = self._highest + math.log(self._weights.sum())

    def within(self, mask: Mask | None) -> "_HostRow":
        """Return the row with only the mask's tokens. If all are at -inf, they become equal."""
        if mask is None:
            return self
        values = _masked(self._values, mask)
        return _HostRow(
            values if values.max() > -math.inf else _masked(np.zeros_like(values), mask)
        )

    def logprobs(self, tokens: Sequence[int]) -> list[float]:
        return [value - self._total for value in self._values[list(tokens)].tolist()]

    def top(self, count: int) -> list[tuple[int, float]]:
        # At least `count` values reach the count-th best of the blocks' maxima, and few more do.
        values = self._values
        maxima = np.sort(np.maximum.reduceat(values, np.arange(0, len(values), BLOCK)))
        ids = np.flatnonzero(values >= (maxima[-count] if count <= len(maxima) else -np.inf))
        best = ids[np.argsort(-values[ids], kind="stable")[:count]].tolist()
        pairs = zip(best, self.logprobs(best), strict=True)
        return [(token, logprob) for token, logprob in pairs if logprob > -math.inf]

    def sample(self, request: SampleRequest) -> Draw:
        mask, sampling, sampling_key, adjustment = request
        token, allowed_total = self._best_among(mask)
        if allowed_total == -math.inf:  # The model rules out all of them, so they are equal.
            even = _HostRow(np.zeros_like(self._values))
            return replace(even.sample(request), logprob=-math.inf)
        scores = self._values
        if adjustment and (adjustment.repeated or adjustment.offsets):
            scores = _adjusted(scores, adjustment)
            token = int(_masked(scores, mask).argmax())
        if sampling["temperature"]:
            temperature = max(sampling["temperature"], MIN_TEMPERATURE)
            weights = _weigh(scores, float(scores[token]), temperature, _scratch(len(scores)))
            if mask is not None:
                weights *= mask
            token = _choose(weights, sampling, sampling_key)
        value = float(self._values[token])
        return Draw(token, value - self._total, value - allowed_total)

    def _best_among(self, mask: Mask | None) -> tuple[int, float]:
        """Return the likeliest allowed token, and the log-sum-exp of the allowed logits."""
        if mask is None:
            return int(self._values.argmax()), self._total
        highest, weights = self._highest, np.multiply(self._weights, mask, out=_scratch(len(mask)))
        token = int(weights.argmax())
        if weights[token] < _TINY_WEIGHT:
            token = int(_masked(self._values, mask).argmax())
            highest = float(self._values[token])
            if highest == -math.inf or not mask[token]:
                return token, -math.inf
            weights = _weigh(self._values, highest, 1, weights) * mask
        return token, highest + math.log(weights.sum())


def _masked(scores: Floats, mask: Mask | None) -> Floats:
    return scores if mask is None else np.where(mask, scores, np.float32(-np.inf))


def _weigh(scores: Floats, best: float, temperature: float, out: Floats) -> Floats:
    """Write unnormalised probabilities to `out`. `best` gets 1, and so does any score above it."""
    exponents: Floats = np.subtract(scores, np.float32(best), out=out)
    if temperature != 1:
        with np.errstate(over="ignore"):
            exponents *= np.float32(1 / temperature)
    lowest, highest = _bounds(len(scores))
    np.minimum(np.maximum(exponents, lowest, out=exponents), highest, out=exponents)
    np.exp(exponents, out=exponents)
    return exponents


def _scratch(length: int) -> Floats:
    """Return this thread's working array. A new one for each token would be paged in each time."""
    array: Floats | None = getattr(_thread, "array", None)
    if array is None or len(array) != length:
        array = _thread.array = np.empty(length, np.float32)
    return array


@lru_cache(maxsize=4)
def _bounds(length: int) -> tuple[Floats, Floats]:
    """Return the exponents' limits as arrays, by which numpy clips four times as fast."""
    return np.full(length, LOWEST_EXPONENT, np.float32), np.zeros(length, np.float32)


def _adjusted(logits: Floats, adjustment: Adjustment) -> Floats:
    """Return a copy of `logits` with the repetition penalty applied and the offsets added."""
    scores = logits.copy()
    if repeated := list(adjustment.repeated):
        seen, penalty = scores[repeated], adjustment.repetition_penalty
        scores[repeated] = np.where(seen < 0, seen * penalty, seen / penalty)
    if offsets := adjustment.offsets:
        scores[list(offsets)] += np.fromiter(offsets.values(), np.float32, len(offsets))
    return scores


def _choose(weights: Floats, sampling: SamplingOptions, sampling_key: bytes) -> int:
    """Apply top-k, top-p and min-p, in the order that transformers does, and draw.

    `weights` are unnormalised probabilities, in which the best token has 1. Each filter amounts to
    a lower cut-off on them, so the tokens below the highest cut-off get 0.
    """
    lightest = max(sampling["min_p"], _lightest_kept(weights, sampling), NEGLIGIBLE)
    weights *= weights >= np.float32(lightest)
    return _draw(weights, sampling_key)


def _lightest_kept(weights: Floats, sampling: SamplingOptions) -> float:
    """Return the weight of the least likely token that top-k and top-p keep."""
    if 0 < sampling["top_k"] < len(weights):
        weights = np.partition(weights, -sampling["top_k"])[-sampling["top_k"] :]
        if sampling["top_p"] >= 1:
            return float(weights[0])
    if sampling["top_p"] >= 1:
        return 0.0
    wanted = sampling["top_p"] * float(weights.sum())
    for floor in (1e-3, 1e-5, 0.0):  # Sort only the heaviest tokens, if they are enough.
        heavy = np.compress(weights >= floor, weights)
        if heavy.sum() >= wanted:
            break
    heavy = np.sort(heavy)[::-1]
    kept = np.searchsorted(np.cumsum(heavy.astype(np.float64)), wanted)
    return float(heavy[min(int(kept), len(heavy) - 1)])


def race_times(sampling_key: bytes, blocks: int) -> NDArray[np.float64]:
    """Return exponential times for `_draw`: one for each place in a block, then for each block."""
    bits = np.frombuffer(hashlib.shake_128(sampling_key).digest(4 * (BLOCK + blocks)), dtype="<u4")
    times: NDArray[np.float64] = -np.log((bits + 0.5) / 2**32)
    return times


def _draw(weights: Floats, sampling_key: bytes) -> int:
    """Draw a block of tokens, and then a token in it, each by an exponential race.

    A race keeps its winner under the rounding differences that batching brings, where a search of
    cumulative sums does not. Two levels need a few hundred random numbers, not one for each token.
    """
    sums = np.add.reduceat(weights, np.arange(0, len(weights), BLOCK))
    times = race_times(sampling_key, len(sums))
    start = BLOCK * int((sums / times[BLOCK:]).argmax())
    block = weights[start : start + BLOCK]
    return start + int((block / times[: len(block)]).argmax())
