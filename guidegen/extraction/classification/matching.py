"""Evidence from similarity: a regularised classifier over sentence vectors and n-grams.

Each label's own name and description count as one example of it, so a label needs no other. The
classifier is kernel ridge regression, which gives every example's leave-one-out score in closed
form. Those held-out scores set the scale that turns scores into probabilities.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guidegen.extraction.classification.task import LabelledText, LabelTask
from guidegen.extraction.similarity import TextIndex

Scores = NDArray[np.float64]

MOST_EXAMPLES = 4000
"""Fitting takes memory by the square of the examples, and time by the cube."""

_MEANING_SHARE = 0.85
_KERNEL_SHARPNESS = 2.0
_RIDGE = 0.1
_CENTROID_WEIGHT = 0.8  # The mean similarity to a label's examples steadies the regression.
_NAME_SCALE = 13.0  # logits for each unit of similarity to a label's name, without examples
_USUAL_SCALE = 8.0


class Match(NamedTuple):
    """How a text compares with a task's labels and examples."""

    logits: Scores
    """One for each label. If fitted on examples that may have several labels, each its log odds."""
    nearest: list[LabelledText]
    """The examples, with the most similar first."""


class LabelMatcher:
    """Scores labels by similarity. Making one does the fitting, and all its methods block."""

    def __init__(self, task: LabelTask) -> None:
        self._count = len(task.names)
        self._examples = _balanced(task.examples)
        texts = [*task.label_texts, *(example.text for example in self._examples)]
        self._index = TextIndex(texts, task.embedder, meaning_share=_MEANING_SHARE)
        self._is_multi = task.is_multi
        if self._examples:
            self._fit()

    def match(self, text: str) -> Match:
        similarities = self._index.similarities(text).astype(np.float64)
        if not self._examples:
            return Match(_NAME_SCALE * similarities, [])
        # einsum does without BLAS, whose threads would spin beside the engine's.
        scores = np.einsum("t,tl->l", _kernel(similarities), self._weights)
        scores += np.einsum("t,tl->l", similarities, self._centroids)
        order = np.argsort(-similarities[self._count :], kind="stable")
        # Held-out examples vouch only for texts that are as near to the others as they were.
        trust = np.clip(similarities.max() / self._familiar, 0, 1) ** 2
        logits = trust * self._scale * (scores - self._offset) + (1 - trust) * self._base_logits
        return Match(logits, [self._examples[i] for i in order])

    def _fit(self) -> None:
        count, similarities = self._count, self._index.pairwise().astype(np.float64)
        targets = np.eye(len(similarities), count)  # [texts, labels], with the labels' texts first
        for row, example in enumerate(self._examples, start=count):
            targets[row, list(example.labels)] = 1
        sizes = targets.sum(axis=0)
        inverse = np.linalg.inv(_kernel(similarities) + _RIDGE * np.eye(len(targets)))
        self._weights = inverse @ targets
        self._centroids = _CENTROID_WEIGHT * targets / sizes

        np.fill_diagonal(similarities, 0)
        truth = targets[count:]
        held_out = (targets - self._weights / np.diag(inverse)[:, None])[count:]
        held_out += _CENTROID_WEIGHT * (similarities[count:] @ targets) / (sizes - truth)
        self._scale, self._offset = _calibration(held_out, truth, self._is_multi)
        self._familiar = max(np.quantile(similarities[count:].max(axis=1), 0.05), 1e-6)
        self._base_logits = np.log(sizes / (len(targets) + 1 - sizes) if self._is_multi else sizes)


def _kernel(similarities: Scores) -> Scores:
    return np.exp(_KERNEL_SHARPNESS * (similarities - 1))


def _calibration(scores: Scores, truth: Scores, is_multi: bool) -> tuple[float, float]:
    """Return the scale and offset under which held-out scores best predict the true labels.

    A prior keeps both near their usual values when there are few examples.
    """

    def loss(candidate: tuple[float, float]) -> float:
        scale, offset = candidate
        logits = scale * (scores - offset)
        totals = np.logaddexp(0, logits) if is_multi else np.logaddexp.reduce(logits, axis=1)
        prior = 2 * np.log(scale / _USUAL_SCALE) ** 2 + 20 * (offset - 0.6) ** 2
        return float(totals.sum() - (logits * truth).sum() + prior)

    offsets = np.linspace(0.1, 1.3, 13).tolist() if is_multi else [0.6]
    return min(((s, o) for s in np.geomspace(0.5, 32, 25).tolist() for o in offsets), key=loss)


def _balanced(examples: tuple[LabelledText, ...]) -> list[LabelledText]:
    """Return the distinct examples. If there are too many, the commonest labels lose their last.

    A repeated example would predict itself when held out, and so inflate the probabilities.
    """
    seen: Counter[tuple[int, ...]] = Counter()
    ranks = {}
    for example in dict.fromkeys(examples):
        ranks[example] = seen[example.labels]
        seen[example.labels] += 1
    return sorted(ranks, key=ranks.__getitem__)[:MOST_EXAMPLES]
