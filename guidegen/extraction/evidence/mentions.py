"""How far a text names an option of an enum, or affirms or denies what a boolean's key says."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from os.path import commonprefix

_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U0003ffff"
)
"""The ranges of Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean.

No space marks where a name ends in these scripts, so the learnt models read them by character.
"""
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_SHORTEST_STEM = 4
_CLAUSE_END = re.compile(r"[.,;!\n]")
# The commonest negations of English, German, Dutch, French, Spanish, Portuguese and Italian.
# "t" is the end of "isn't".
_NEGATIONS = frozenset([
    "no", "non", "not", "t", "never", "none", "nor", "neither", "without", "cannot", "false",
    "nicht", "kein", "keine", "nein", "ohne", "niet", "geen", "nee", "pas", "sans", "sin", "não",
    "sem", "senza",
])  # fmt: skip


def words_of(text: str) -> list[str]:
    return _WORD.findall(_CAMEL_CASE.sub(" ", text).casefold())


def words_or_characters_of(text: str) -> list[str]:
    """Return the words of a text, with each character of an unspaced script as a word."""
    return words_of(_UNSPACED_CHARACTER.sub(r" \g<0> ", text))


class TextWords:
    """The words of a text, looked up by their stems."""

    def __init__(self, text: str) -> None:
        self._by_stem: dict[str, set[str]] = {}
        for word in words_of(text):
            self._by_stem.setdefault(word[:_SHORTEST_STEM], set()).add(word)

    def has(self, word: str) -> bool:
        """Whether the text has `word`, or one that differs only in its ending."""
        for other in self._by_stem.get(word[:_SHORTEST_STEM], ()):
            shared = len(commonprefix([word, other]))  # noqa: RUF071
            if shared == min(len(word), len(other)) or shared >= max(len(word), len(other)) - 3:
                return True
        return False


class Mentions:
    """The words that name each option of one field."""

    def __init__(self, name: str, options: Sequence[str]) -> None:
        own = [set(words_of(option)) for option in options]
        # A word of the field's name, or of every option, does not tell the options apart.
        common = set(words_of(name)) | (set.intersection(*own) if len(own) > 1 else set())
        self._words = {
            option: words - common or words for option, words in zip(options, own, strict=True)
        }

    def in_text(self, text: TextWords) -> dict[str, float]:
        """Return each option that the text names, with the share of its words that are there."""
        shares = {option: _share(words, text) for option, words in self._words.items()}
        return {option: share for option, share in shares.items() if share}


def affirmation(key: str, text: str) -> float:
    """Return how far a clause of `text` repeats the words of `key`, from -1 to 1.

    It is below 0 if a negation stands near them, as in "not urgent" or "Urgent: no", or if the key
    is negated by its prefix, as in "unpaid".
    """
    wanted, best = words_of(key), 0.0
    for words, either_way in _clauses(text):
        if _share(wanted, either_way) <= abs(best):
            continue
        plain = [word if word in wanted else word.removeprefix("un") for word in words]
        if (share := _share(wanted, TextWords(" ".join(plain)))) > abs(best):
            own = TextWords(key)
            places = [at for at, word in enumerate(plain) if len(word) > 2 and own.has(word)]
            near = words[max(places[0] - 4, 0) : places[-1] + 2]
            is_denied = any(word in _NEGATIONS and word not in wanted for word in near)
            best = -share if is_denied or any(plain[at] != words[at] for at in places) else share
    return best


@lru_cache(maxsize=8)  # Each boolean field asks about the same text.
def _clauses(text: str) -> list[tuple[list[str], TextWords]]:
    """Return the words of each clause, and a lookup of them both with and without "un"."""
    clauses = map(words_of, dict.fromkeys(_CLAUSE_END.split(text)))
    return [
        (words, TextWords(" ".join([*words, *(word.removeprefix("un") for word in words)])))
        for words in clauses
    ]


def _share(words: Iterable[str], text: TextWords) -> float:
    # Longer words say more, and one or two letters, as in the grade "A", say nothing.
    lengths = [(len(word), text.has(word)) for word in words if len(word) > 2]
    return sum(n for n, is_there in lengths if is_there) / (sum(n for n, _ in lengths) or 1)
