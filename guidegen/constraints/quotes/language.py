"""A quote as a whole output."""

from guidegen.constraints.matcher import Matcher
from guidegen.constraints.quotes.occurrences import Occurrences, index_of
from guidegen.constraints.quotes.source import source_of
from guidegen.constraints.quotes.token_trie import trie_for
from guidegen.errors import ConstraintError
from guidegen.text.vocabulary import Mask, Vocabulary


class QuoteLanguage:
    """Every quote of one text."""

    def __init__(self, text: str) -> None:
        if not text.strip():
            raise ConstraintError("The source is blank, so it has nothing to quote. Give it text.")
        self.source = source_of(text)

    def matcher(self, vocabulary: Vocabulary) -> Matcher:
        return QuoteMatcher(index_of(self.source, trie_for(vocabulary), False).start())

    def value(self, text: str) -> str:
        if self.source.find(text) is None:
            raise ConstraintError(f"The output {text!r:.60} is not a quote of the source.")
        return text

    def partial(self, text: str) -> None:
        return None


class QuoteMatcher:
    def __init__(self, start: Occurrences) -> None:
        self._start = self._places = start
        self._text = b""

    def allowed(self, healing_prefix: bytes = b"") -> Mask:
        return self._places.allowed(healing_prefix)

    def forced(self) -> bytes:
        return self._places.forced()

    def can_end(self) -> bool:
        return self._places.can_end()

    def consume(self, data: bytes) -> bool:
        places = self._places.after(data)
        if places:
            self._places, self._text = places, self._text + data
        return places is not None

    def rollback(self, count: int) -> None:
        """It starts again, since a quote can have too many places to keep them for each token."""
        kept = self._text[: len(self._text) - count]
        self._places, self._text = self._start, b""
        self.consume(kept)

    def closing(self) -> bytes:
        return self._places.short_rest()
