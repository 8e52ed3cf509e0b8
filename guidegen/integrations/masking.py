"""A constraint in a decode loop that is not ours, which shows only rows of tokens and logits."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guidegen.constraints import Language
from guidegen.engine.local.guide import Guide
from guidegen.text.vocabulary import Mask, Vocabulary

Scores = NDArray[np.floating[Any]]

CHECKED = 64  # The default top_k is 50 in transformers, and 40 in llama-cpp-python.


class Masker:
    """Keeps no order of calls: each row is moved to its tokens from wherever it was last."""

    def __init__(self, language: Language, vocabulary: Vocabulary, ends: Sequence[int]) -> None:
        self._language = language
        self._vocabulary = vocabulary
        self._ends = list(ends)
        self._rows = [_Row(language, vocabulary, self._ends)]
        self.reset()

    def reset(self) -> None:
        self._prompt_length = 0
        self._starts: dict[int, int] = {}
        """Where the output starts in each row that this generation has shown, by its hash."""

    def apply(self, tokens: NDArray[np.integer[Any]], scores: Scores) -> Scores:
        """[rows, length] and [rows, logits] give new scores, with -inf for what is ruled out."""
        while len(self._rows) < len(tokens):
            self._rows.append(_Row(self._language, self._vocabulary, self._ends))
        self._follow(tokens)
        masked = np.full_like(scores, -np.inf)
        for row, given, kept in zip(self._rows, scores, masked, strict=False):
            allowed = row.allowed(given)
            # Other processors may have ruled out all of these, and a sampler needs one.
            kept[allowed] = given[allowed] if given[allowed].max() > -np.inf else 0
        return masked

    def _follow(self, tokens: NDArray[np.integer[Any]]) -> None:
        """A loop never says that it has begun, so a call that does not go on is a beginning."""
        length = tokens.shape[1]
        start = self._known_start(tokens) if length > self._prompt_length else None
        if start is None:
            self.reset()
            self._prompt_length = start = length
        states = self._move(tokens[:, start:])
        if set(states) in ({_State.ENDED}, {_State.INVALID}):
            # A new prompt, or else a draft whose scores go unused. So nothing is forgotten.
            start = length
            self._move(tokens[:, start:])
        self._starts.update({hash(row.tobytes()): start for row in tokens})

    def _known_start(self, tokens: NDArray[np.integer[Any]]) -> int | None:
        known = self._starts.get
        starts = {known(hash(r.tobytes()), known(hash(r[:-1].tobytes()))) for r in tokens}
        return starts.pop() if len(starts) == 1 else None

    def _move(self, outputs: NDArray[np.integer[Any]]) -> list["_State"]:
        return [
            row.move_to(output.tolist()) for row, output in zip(self._rows, outputs, strict=False)
        ]


class _State(Enum):
    OPEN = auto()
    ENDED = auto()
    VETOED = auto()
    """By a token that was in the mask, so the loop may well have sampled it."""
    INVALID = auto()


class _Row:
    def __init__(self, language: Language, vocabulary: Vocabulary, ends: list[int]) -> None:
        self._vocabulary = vocabulary
        self._ends = ends
        self._guide = Guide(vocabulary, language.matcher(vocabulary), b"", ())
        self._consumed: list[int] = []
        self._state = _State.OPEN

    def move_to(self, output: list[int]) -> _State:
        while self._consumed != output[: len(self._consumed)]:
            self._guide.rollback(self._vocabulary.tokens[self._consumed.pop()], is_first=False)
        self._state = _State.OPEN
        for token in output[len(self._consumed) :]:
            if not self._is_text(token) or self._guide.consume(token) is None:
                self._state = self._stopped_by(token)
                break
            self._consumed.append(token)
        return self._state

    def allowed(self, scores: Scores) -> NDArray[np.int64]:
        """Never empty: a row that cannot go on is ended."""
        if self._state is not _State.OPEN:
            return np.array(self._ends)
        if forced := self._guide.forced():
            return np.array(forced[:1])
        mask = self._mask()
        self._veto(mask, scores)
        mask[self._ends] = self._guide.can_end() or not mask.any()
        return np.flatnonzero(mask)

    def _stopped_by(self, token: int) -> _State:
        if token in self._ends:
            return _State.ENDED
        is_masked = self._guide.forced() or not self._is_text(token) or not self._mask()[token]
        return _State.INVALID if is_masked else _State.VETOED

    def _mask(self) -> Mask:
        mask = self._guide.allowed()
        assert mask is not None
        return mask

    def _veto(self, mask: Mask, scores: Scores) -> None:
        """A sampled token cannot be refused here, so the likeliest are put to the matcher first."""
        unchecked, wanted = mask.copy(), CHECKED
        while wanted and unchecked.any():
            best = _likeliest(np.flatnonzero(unchecked), scores, wanted)
            for token in best.tolist():
                if mask[token] and (start := self._guide.vetoed_start(token)):
                    mask[self._vocabulary.prefixes.starting_with(start)] = False
            wanted -= int(mask[best].sum())
            unchecked[best] = False
            unchecked &= mask

    def _is_text(self, token: int) -> bool:
        vocabulary = self._vocabulary
        is_known = 0 <= token < vocabulary.size and bool(vocabulary.tokens[token])
        return is_known and token not in vocabulary.control


def _likeliest(tokens: NDArray[np.int64], scores: Scores, count: int) -> NDArray[np.int64]:
    """Among equals the first ones count as likelier, as they do to a greedy loop."""
    if len(tokens) <= count:
        return tokens
    costs = -np.nan_to_num(scores[tokens])
    near = np.flatnonzero(costs <= np.partition(costs, count - 1)[count - 1])
    return tokens[near[np.argsort(costs[near], kind="stable")[:count]]]
