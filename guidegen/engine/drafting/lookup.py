"""The drafter that needs no model: text tends to go on as it did before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from guidegen.engine.drafting.draft_tree import Node
from guidegen.engine.drafting.drafter import TOPICS, Guess, topic_of
from guidegen.engine.drafting.ngram_search import END, LENGTHS, Corpus
from guidegen.engine.drafting.user_text import Request
from guidegen.engine.local.decoder import Decoder
from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Vocabulary

_OWN_BYTES = 2**17
_HISTORY_BYTES = 2**16  # for each topic
_OWN_MATCHES = 6
_HISTORY_MATCHES = 24
_FEW = 48  # allowed tokens
_TAIL = LENGTHS[-1]

# Where odds start from, before any outcome is known.
_ODDS_BY_LENGTH = dict(zip(LENGTHS, (0.08, 0.12, 0.2, 0.4, 0.9, 1.5, 2.5, 5.0), strict=True))
_ODDS_OF_ALTERNATIVES = 2.0
_MENTIONED = 6.0


@dataclass(slots=True)
class _Own:
    """A decoder's prompt and output so far."""

    corpus: Corpus
    tokens: int
    last: int
    request: Request


class Lookup:
    """Guesses come from the call's own text, from earlier outputs, and from a narrow constraint."""

    is_slow = False

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._spellings = list(vocabulary.tokens)
        for token in vocabulary.control:
            self._spellings[token] = END
        self._own: dict[Decoder, _Own] = {}
        self._history_of = lru_cache(TOPICS)(lambda topic: Corpus(_HISTORY_BYTES))
        self._encode = lru_cache(4096)(vocabulary.encode)

    def guess(self, nodes: Sequence[Node]) -> list[list[Guess]]:
        return [self._guess(node) for node in nodes]

    def forget(self, decoder: Decoder) -> None:
        self._own.pop(decoder, None)
        if decoder.call.draft and decoder.finish_reason:
            output = self._spell(decoder.tokens[max(decoder.fixed - 4, 0) :])
            self._history_of(topic_of(decoder)).add(output + END)

    def close(self) -> None:
        self._history_of.cache_clear()

    def _guess(self, node: Node) -> list[Guess]:
        decoder = node.decoder
        own, history = self._read(decoder), self._history_of(topic_of(decoder))
        tail = self._spell([*decoder.tokens[-_TAIL:], *node.ahead][-_TAIL:]) + node.guide.open
        guesses = [
            *self._continuations(node, "own", own.corpus.sequels(tail, _OWN_MATCHES), own),
            *self._continuations(node, "earlier", history.sequels(tail, _HISTORY_MATCHES), own),
        ]
        if node.allowed is not None and np.count_nonzero(node.allowed) <= _FEW:
            guesses += self._alternatives(np.flatnonzero(node.allowed).tolist(), own)
        elif decoder.call.constraint and decoder.call.constraint.kind == "schema":
            for sequel, odds, clue in own.request.copies(tail.rpartition(b'"')[2]):
                if (token := self._first_token(node, sequel)) is not None:
                    guesses.append(Guess(token, odds, (clue,)))
        return guesses

    def _continuations(
        self, node: Node, source: str, sequels: dict[bytes, list[int]], own: _Own
    ) -> Iterator[Guess]:
        odds: dict[int, float] = defaultdict(float)
        longest: dict[int, int] = {}
        mentioned: set[int] = set()
        for sequel, lengths in sequels.items():
            if (token := self._first_token(node, sequel)) is None:
                continue
            longest.setdefault(token, lengths[0])
            if is_mentioned := own.request.mentions(sequel):
                mentioned.add(token)
            weight = sum(map(_ODDS_BY_LENGTH.__getitem__, lengths))
            # A constrained call is likely to extract. Free text must first show that it copies.
            odds[token] += weight * (_MENTIONED if is_mentioned and node.guide.matcher else 1)
        for token, length in longest.items():
            clues = (source, length), (source, len(odds) == 1, token in mentioned)
            yield Guess(token, odds[token] / len(odds), clues)

    def _first_token(self, node: Node, sequel: bytes) -> int | None:
        """The allowed token that starts this text, by choice as the tokenizer would cut it."""
        if not sequel:
            return self._vocabulary.end[0] if node.can_end else None
        text = node.guide.open + sequel
        with suppress(ConstraintError):  # Some vocabularies cannot spell every byte.
            if node.allows(token := self._encode(text)[0]):
                return token
        if not node.guide.open:
            return None
        longer = [t for t in self._vocabulary.prefixes.prefixes_of(text) if node.allows(t)]
        return longer[-1] if longer else None

    def _alternatives(self, allowed: list[int], own: _Own) -> Iterator[Guess]:
        """Of a few allowed tokens, those that no other goes on from. Models prefer whole words."""
        spelled = sorted((self._spellings[token], token) for token in allowed)
        after = [text for text, _ in spelled[1:]] + [b""]
        whole = [
            (text, token)
            for (text, token), other in zip(spelled, after, strict=False)
            if text.strip() and not other.startswith(text)
        ]
        for text, token in whole:
            is_mentioned = own.request.mentions(text)
            odds = _ODDS_OF_ALTERNATIVES * (_MENTIONED if is_mentioned else 1) / len(whole)
            yield Guess(token, odds, (("allowed", len(whole) == 1, is_mentioned),))

    def _read(self, decoder: Decoder) -> _Own:
        own, tokens = self._own.get(decoder), decoder.tokens
        if own is None or tokens[own.tokens - 1 : own.tokens] != [own.last]:  # Some were undone.
            own = self._own[decoder] = _Own(Corpus(_OWN_BYTES), 0, 0, Request(decoder.call))
        own.corpus.add(self._spell(tokens[own.tokens :]))
        own.tokens, own.last = len(tokens), tokens[-1]
        return own

    def _spell(self, tokens: Sequence[int]) -> bytes:
        return b"".join([self._spellings[token] for token in tokens])
