"""Spanning tokens: those that hold the end of a text and the start of what comes after it.

A model seldom ends `"pub"` with the token `"`. It writes `",` or `"}`, and those mean `"pub"` too.
It does not mean `cat` by `category`, nor `<` by `<=`, so a token that runs on into a longer word or
operator counts only if the text that is known to follow runs on in the same way.
"""

from collections.abc import Iterable
from functools import cache, lru_cache

from guidegen.text.vocabulary import Vocabulary

_OPERATORS = frozenset("+-*/<>=&|^~")
_PROBES = 4  # How many of a suffix's spanning tokens are tried, to see where the tokenizer splits.


def runs_on(before: bytes, after: bytes) -> bool:
    """Return whether `after` makes the word or operator at the end of `before` a longer one."""
    kind = _kind(before[-4:], -1)
    return kind is not None and kind == _kind(after[:4], 0)


def running_on(texts: Iterable[str], followed_by: Iterable[str]) -> tuple[str, ...]:
    """Return those of `followed_by` that run on from any of `texts`. No others change a score."""
    followers = [text for text in followed_by if _kind(text[:1].encode(), 0)]
    # An empty text ends as the prompt does, which may be in any way.
    ends = {text[-1:].encode() for text in texts} if followers else set()
    return tuple(f for f in followers if any(not end or runs_on(end, f.encode()) for end in ends))


@lru_cache(maxsize=1 << 16)
def _kind(data: bytes, index: int) -> str | None:
    """Classify one character of `data`. A part of a character is taken for a letter."""
    character = data.decode(errors="replace")[index] if data else " "
    if character.isalnum() or character in "_\ufffd":
        return "word"
    return "operator" if character in _OPERATORS else None


class SpanningTokens:
    """Finds the tokens that span the end of a text, given the texts that are known to follow."""

    def __init__(self, vocabulary: Vocabulary, followed_by: Iterable[str] = ()) -> None:
        self._vocabulary = vocabulary
        self._followers = [text.encode() for text in followed_by if text]
        self.finishing = cache(self._finishing)
        """Return the tokens that start with these last bytes of a text, and go on past its end."""
        self.resplit = cache(self._resplit)
        """Return the other ways in which a text's last token starts, once more text follows.

        Alone, `+"` may be one token. Before a comma it may be `+` and `",`, which gives `(+,)`.
        """

    def _finishing(self, rest: bytes) -> tuple[int, ...]:
        if not self._vocabulary.prefixes.extends(rest):
            return ()
        spelled, size = self._vocabulary.tokens, len(rest)
        tokens = self._vocabulary.prefixes.starting_with(rest).tolist()
        return tuple(sorted(t for t in tokens if self._may_follow(rest, spelled[t][size:])))

    def _may_follow(self, rest: bytes, overhang: bytes) -> bool:
        if not runs_on(rest, overhang):
            return bool(overhang)
        return any(
            text.startswith(overhang)
            or (overhang.startswith(text) and not runs_on(text, overhang[len(text) :]))
            for text in self._followers
        )

    def _resplit(self, token: int) -> list[tuple[int, ...]]:
        spelled = self._vocabulary.tokens
        last = spelled[token]
        # Many tokenizers also split a run of white space once a word follows it.
        probes = {b"a"} if len(last) > 1 and last[-1:].isspace() else set()
        for suffix in (last[start:] for start in range(1, len(last))):
            probes.update(spelled[t][len(suffix) :] for t in self.finishing(suffix)[:_PROBES])
        starts = set()
        for probe in probes:
            tokens = self._vocabulary.encode(last + probe)
            while len(self._vocabulary.spell(tokens)) > len(last):
                tokens.pop()
            starts.add(tuple(tokens))
        return sorted(starts - {(), (token,)})
