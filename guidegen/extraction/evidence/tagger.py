"""Learns from examples which passages of a text are the values of which fields."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guidegen.extraction.evidence.crf import Crf, Features
from guidegen.extraction.evidence.mentions import UNSPACED

_TOKEN = re.compile(rf"[^\W{UNSPACED}]+|\S")
_INSIDE_TOKEN = re.compile(rf"(?<=[^\W{UNSPACED}])(?=[^\W{UNSPACED}])")
_LEAST_PROBABILITY = 0.01
_MOST_WORK = 20_000_000
"""A bound on tokens times labels squared, which keeps fitting to a few seconds."""


class Tag(NamedTuple):
    """What a passage is."""

    path: str
    """The field whose value it is."""
    kind: tuple[str, str] | None
    """In a list of typed items, the key and the JSON text of the enum that stands beside it."""


class Passage(NamedTuple):
    """A passage of a text that may be a field's value."""

    start: int
    end: int
    tag: Tag
    probability: float


def can_tag(value: str, text: str) -> bool:
    """Return whether `value` stands in `text` as whole tokens, unlike the 12 of "12kg"."""
    return value == value.strip() and any(
        not any(_INSIDE_TOKEN.match(text, at) for at in found.span())
        for found in re.finditer(re.escape(value), text)
    )


class PassageTagger:
    """A tagger with a begin label and an inside label for each Tag. Label 0 is for other tokens."""

    def __init__(self, examples: Sequence[tuple[str, Sequence[tuple[Tag, str]]]]) -> None:
        """Each example is a text, with the tag and the string of each value that stands in it."""
        self._tags: dict[Tag, int] = {}  # Each has its begin label. The inside label is one more.
        sequences: list[tuple[list[Features], list[int]]] = []
        size = 0
        for text, values in examples:
            tokens = list(_TOKEN.finditer(text))
            size += len(tokens)
            if sequences and size * (2 * len(self._tags) + 1) ** 2 > _MOST_WORK:
                break
            sequences.append((_features(tokens), self._labels(text, tokens, values)))
        self.example_count = len(sequences)
        self._crf = Crf(sequences)

    def passages(self, text: str) -> list[Passage]:
        """Return the passages of `text` that have a fair chance of being a value, by position."""
        tokens = list(_TOKEN.finditer(text))
        marginals = self._crf.marginals(_features(tokens)) if tokens else {}
        found = []
        for tag, label in self._tags.items():
            inside = marginals.get(label + 1) or [0.0] * len(tokens)
            for first, last, probability in _runs(marginals.get(label, []), inside):
                found.append(Passage(tokens[first].start(), tokens[last].end(), tag, probability))
        return sorted(found, key=lambda passage: passage[:2])

    def _labels(
        self, text: str, tokens: list[re.Match[str]], values: Sequence[tuple[Tag, str]]
    ) -> list[int]:
        """Label the first occurrence of each value that no longer value has taken."""
        labels = [0] * len(tokens)
        starts = {token.start(): at for at, token in enumerate(tokens)}
        ends = {token.end(): at + 1 for at, token in enumerate(tokens)}
        for tag, value in sorted(values, key=lambda pair: -len(pair[1])):
            for found in re.finditer(re.escape(value), text):
                first, end = starts.get(found.start()), ends.get(found.end())
                if first is not None and end is not None and not any(labels[first:end]):
                    label = self._tags.setdefault(tag, 2 * len(self._tags) + 1)
                    labels[first:end] = [label] + [label + 1] * (end - first - 1)
                    break
        return labels


def _runs(begins: list[float], inside: list[float]) -> Iterator[tuple[int, int, float]]:
    """Yield the first and last token of each likely run of one tag, with its probability.

    That is estimated from the tokens' own probabilities: a run is as likely as its least likely
    token, less the probability that it goes on.
    """
    for first, reaches in enumerate(begins):
        last = first
        while reaches >= _LEAST_PROBABILITY:
            goes_on = min(reaches, inside[last + 1]) if last + 1 < len(inside) else 0.0
            if reaches - goes_on >= _LEAST_PROBABILITY:
                yield first, last, reaches - goes_on
            reaches, last = goes_on, last + 1


def _features(tokens: list[re.Match[str]]) -> list[Features]:
    """Describe each token by its spelling, its shape and its neighbours."""
    padded = ["<start>"] * 2 + [token[0] for token in tokens] + ["<end>"] * 2
    words, shapes = [word.casefold() for word in padded], [_shape(word) for word in padded]
    return [
        [
            "bias",
            *(f"word{near}={words[at + near]}" for near in range(-2, 3)),
            *(f"start={words[at][:length]}" for length in (3, 5)),
            *(f"end={words[at][-length:]}" for length in (2, 3)),
            f"shape={shapes[at]}",
            f"length={shapes[at]} {min(len(words[at]), 4)}",
            f"shapes before={shapes[at - 1]} {shapes[at]}",
            f"shapes after={shapes[at]} {shapes[at + 1]}",
            f"word before={words[at - 1]} {shapes[at]}",
            f"word after={shapes[at]} {words[at + 1]}",
        ]
        for at in range(2, len(padded) - 2)
    ]


def _shape(word: str) -> str:
    """Return a word's pattern of capitals, letters and digits, such as `Xx` for `Paris`."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
