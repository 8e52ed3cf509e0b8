"""Sampling and log probabilities for logits in main memory."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.backend import Draw
from guidegen.errors import ModelError
from guidegen.records.calls import Sampling
from guidegen.text.vocabulary import Mask, Vocabulary

Floats = NDArray[np.float32]

_BLOCK = 256
# exp() of less than this is a subnormal float, which is many times slower and rounds to nothing.
_LOWEST_EXPONENT = np.float32(-80)


class HostLogits:
    """One row of logits. `fetch` runs on first use, so that its failure harms one sequence only."""

    def __init__(self, fetch: Callable[[], Floats], vocabulary: Vocabulary) -> None:
        self._fetch = fetch
        self._vocabulary = vocabulary

    @cached_property
    def _values(self) -> Floats:
        """Without the padding that a model may have past its vocabulary, and unused ids."""
        values = self._fetch()[: self._vocabulary.size]
        if self._vocabulary.unused.size:
            values = values.copy()
            values[self._vocabulary.unused] = -np.inf
        return values

    @cached_property
    def _total(self) -> float:
        total = _log_sum_exp(self._values)
        if not math.isfinite(total):
            raise ModelError(
                "The model gave logits that are NaN, +inf or all -inf. If it runs in float16, "
                'load it with dtype="float32" or "bfloat16".'
            )
        return total

    def logprobs(self, tokens: Sequence[int]) -> list[float]:
        return [value - self._total for value in self._values[list(tokens)].tolist()]

    def top(self, count: int) -> list[tuple[int, float]]:
        if not count:
            return []
        # At least `count` values reach the count-th best of the blocks' maxima, and few more do.
        values = self._values
        maxima = np.sort(np.maximum.reduceat(values, np.arange(0, len(values), _BLOCK)))
        ids = np.flatnonzero(values >= (maxima[-count] if count <= len(maxima) else -np.inf))
        best = ids[np.argsort(-values[ids], kind="stable")[:count]].tolist()
        pairs = zip(best, self.logprobs(best), strict=True)
        return [(token, logprob) for token, logprob in pairs if logprob > -math.inf]

    def sample(
        self, mask: Mask | None, sampling: Sampling, repeated: Sequence[int], noise: bytes
    ) -> Draw:
        total, scores = self._total, self._values
        if sampling.repetition_penalty != 1 and repeated:
            scores = _penalise(scores, list(repeated), sampling.repetition_penalty)
        if mask is None:
            token, allowed_total = _choose(scores, sampling, noise), total
        else:
            ids = np.flatnonzero(mask)
            allowed = self._values.take(ids)
            scores = allowed if scores is self._values else scores.take(ids)
            allowed_total = _log_sum_exp(allowed)
            if allowed_total == -math.inf:  # The model rules out all of them, so they are equal.
                token = int(ids[_choose(np.zeros_like(scores), sampling, noise)])
                return Draw(token, -math.inf, -math.log(len(ids)))
            token = int(ids[_choose(scores, sampling, noise)])
        value = float(self._values[token])
        return Draw(token, value - total, value - allowed_total)


def _log_sum_exp(values: Floats) -> float:
    highest = float(values.max())
    if not math.isfinite(highest):
        return highest
    shifted = values - np.float32(highest)
    np.maximum(shifted, _LOWEST_EXPONENT, out=shifted)
    return highest + math.log(np.exp(shifted, out=shifted).sum())


def _penalise(scores: Floats, tokens: list[int], penalty: float) -> Floats:
    scores, seen = scores.copy(), scores[tokens]
    scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
    return scores


def _choose(scores: Floats, sampling: Sampling, noise: bytes) -> int:
    """Apply temperature, top-k, top-p and min-p, in the order that transformers does, and draw."""
    if sampling.temperature == 0:
        return int(scores.argmax())
    with np.errstate(over="ignore"):
        exponents = (scores - scores.max()) * np.float32(1 / max(sampling.temperature, 1e-20))
    weights = np.exp(np.maximum(exponents, _LOWEST_EXPONENT))  # The best has weight 1.
    lightest = max(sampling.min_p, _lightest_kept(weights, sampling), 1e-30)
    weights *= weights >= np.float32(lightest)
    return _draw(weights, noise)


def _lightest_kept(weights: Floats, sampling: Sampling) -> float:
    """The weight of the last token that top-k and top-p keep."""
    if 0 < sampling.top_k < len(weights):
        weights = np.partition(weights, -sampling.top_k)[-sampling.top_k :]
    elif sampling.top_p >= 1:
        return 0.0
    total = float(weights.sum())
    # Tokens lighter than this cannot add up to the mass that top-p drops, so they need no sorting.
    negligible = (1 - sampling.top_p) * total / len(weights)
    heavy = np.sort(weights[weights >= min(negligible, 1)])[::-1]
    kept = np.searchsorted(np.cumsum(heavy, dtype=np.float64), sampling.top_p * total)
    return float(heavy[min(int(kept), len(heavy) - 1)])


def _draw(weights: Floats, noise: bytes) -> int:
    """Draw a block of tokens, and then a token in it, each by an exponential race.

    A race keeps its winner under the rounding differences that batching brings, where a search of
    cumulative sums does not. Two levels need a few hundred random numbers, not one for each token.
    """
    sums = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
    bits = np.frombuffer(hashlib.shake_128(noise).digest(4 * (_BLOCK + len(sums))), dtype="<u4")
    times = -np.log((bits + 0.5) / 2**32)
    start = _BLOCK * int((sums / times[_BLOCK:]).argmax())
    block = weights[start : start + _BLOCK]
    return start + int((block / times[: len(block)]).argmax())
