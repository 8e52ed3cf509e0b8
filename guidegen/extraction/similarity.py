"""How alike texts are: by their words and spelling (TF-IDF), and by meaning (sentence vectors)."""

import asyncio
import math
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.embedder import embedder_named

Floats = NDArray[np.float32]

_WORD = re.compile(r"\w+|[^\w\s]")
_CHARACTER_NGRAMS = (2, 3, 4)
_MEANING_SHARE = 0.7
"""The embedder's part of a similarity. Words have the rest, and keep rare names and codes apart."""


class WordIndex:
    """A TF-IDF index over words, word pairs and character n-grams. It suits any language."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._size = len(texts)
        counts = [_terms(text) for text in texts]
        holders = Counter(term for terms in counts for term in terms)
        self._rarest = math.log(1 + self._size) + 1
        self._idf = {term: self._rarest - math.log(1 + n) for term, n in holders.items()}
        postings: dict[str, list[tuple[int, float]]] = {}
        for index, terms in enumerate(counts):
            for term, weight in self._weights(terms).items():
                postings.setdefault(term, []).append((index, weight))
        self._postings = {
            term: (np.array([i for i, _ in found]), np.array([w for _, w in found], np.float32))
            for term, found in postings.items()
        }

    def similarities(self, text: str) -> Floats:
        """Return the cosine, from 0 to 1, between `text` and each indexed text."""
        cosines = np.zeros(self._size, np.float32)
        for term, weight in self._weights(_terms(text)).items():
            if term in self._postings:
                indexes, weights = self._postings[term]
                cosines[indexes] += weight * weights
        return cosines

    def _weights(self, terms: Counter[str]) -> dict[str, float]:
        """Return a text's unit vector, with counts damped by their logarithm."""
        weights = {t: (1 + math.log(n)) * self._idf.get(t, self._rarest) for t, n in terms.items()}
        length = math.hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}


def _terms(text: str) -> Counter[str]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    padded = [f" {word} " for word in words]
    pieces = (
        w[i : i + n] for w in padded for n in _CHARACTER_NGRAMS for i in range(len(w) - n + 1)
    )
    # A tab, which no word holds, keeps whole words apart from pieces that are spelt the same.
    return Counter([*(f"\t{w}" for w in words), *map("\t".join, pairwise(words)), *pieces])


class TextIndex:
    """Compares a text with a fixed list of texts, by meaning and by words.

    Making one costs nothing. The first comparison loads the embedder and indexes the texts.

    Args:
        texts: One or more texts.
        embedder: A value of the `embedder` option. Without a model, only words are compared.
        meaning_share: The embedder's part of a similarity.
    """

    def __init__(
        self,
        texts: Sequence[str],
        embedder: str | Path | None,
        meaning_share: float = _MEANING_SHARE,
    ) -> None:
        self._meaning_share = meaning_share
        self._texts = tuple(texts)
        self._embedder = embedder_named(embedder)
        self._lock = threading.Lock()
        self._built: tuple[WordIndex, Floats | None] | None = None

    def similarities(self, text: str) -> Floats:
        """Return the similarity, at most 1, of `text` to each indexed text. This blocks.

        Raises:
            ModelError: The embedder cannot be loaded.
        """
        vector = self._embedder.embed([text])[0] if self._embedder else None
        return self._compare(text, vector)

    def pairwise(self) -> Floats:
        """Return the similarities of the indexed texts to each other, as a matrix. This blocks."""
        _, vectors = self._index()
        rows = [None] * len(self._texts) if vectors is None else vectors
        return np.stack([self._compare(*pair) for pair in zip(self._texts, rows, strict=True)])

    async def nearest(self, text: str, count: int) -> list[int]:
        """Return the positions of the `count` texts that are most like `text`, nearest first."""
        similarities = await asyncio.to_thread(self.similarities, text)
        order: list[int] = np.argsort(-similarities, kind="stable")[:count].tolist()
        return order

    def _compare(self, text: str, vector: Floats | None) -> Floats:
        words, vectors = self._index()
        by_words = words.similarities(text)
        if vectors is None or vector is None:
            return by_words
        # einsum does without BLAS, whose threads would spin beside the engine's.
        by_meaning: Floats = np.einsum("tw,w->t", vectors, vector)
        return self._meaning_share * by_meaning + (1 - self._meaning_share) * by_words

    def _index(self) -> tuple[WordIndex, Floats | None]:
        with self._lock:
            if self._built is None:
                vectors = self._embedder.embed(self._texts) if self._embedder else None
                self._built = WordIndex(self._texts), vectors
            return self._built

    def __reduce__(self) -> tuple[type["TextIndex"], tuple[Sequence[str], str | None, float]]:
        source = self._embedder.source if self._embedder else None
        return TextIndex, (self._texts, source, self._meaning_share)
