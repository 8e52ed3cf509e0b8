"""One choice's tokens and text, and how much of them has been streamed."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from guidegen.records.outputs import Token
from guidegen.text.builder import StringBuilder
from guidegen.text.stops import Stop, StopScanner


class OutputBuffer:
    """Collects one choice's tokens and text, finds stops, and releases text for streaming."""

    def __init__(self, stops: tuple[Stop, ...]) -> None:
        self.tokens: list[Token] = []
        self.released = 0
        """How many tokens have been streamed, and so can no longer be rolled back."""
        self._builder = StringBuilder()
        self._ends: list[int] = []  # the length of the text after each token
        self._scanner = StopScanner(stops) if stops else None
        self._released_characters = 0
        self._whole: int | None = None  # how many tokens a stop left uncut

    @property
    def text(self) -> str:
        return "".join([token.text for token in self.tokens])

    @property
    def stop_text(self) -> str | None:
        """The text that matched a stop, once one has."""
        return self._scanner.found if self._scanner else None

    def append(self, data: bytes) -> str:
        """Add a token's bytes and return its text. The caller adds its record to `tokens`."""
        text = self._builder.extend(data)
        self._ends.append(self._builder.length)
        if self._scanner and text:
            self._scanner.extend(text)
        return text

    def pop(self) -> Token:
        """Remove and return the last token. Only an output without stops is ever rolled back."""
        self._builder.pop()
        self._ends.pop()
        return self.tokens.pop()

    def touching(self, start: int, end: int) -> range:
        """Return the tokens that write `text[start:end]`, and the one that shows its end."""
        return range(
            bisect_right(self._ends, start), min(bisect_right(self._ends, end) + 1, len(self._ends))
        )

    def finish(self) -> None:
        """Search for stops once more, and cut the tokens at the stop if there is one."""
        if self._scanner is None:
            return
        self._scanner.finish()
        if self._scanner.found is None:
            return
        cut = self._scanner.safe_length
        count = bisect_left(self._ends, cut) + 1 if cut else 0
        del self.tokens[count:], self._ends[count:]
        if count and self._ends[-1] > cut:
            last, excess = self.tokens[-1], self._ends[-1] - cut
            data = last.bytes[: max(last.bytes.rfind(last.text[-excess:].encode()), 0)]
            self.tokens[-1] = replace(last, text=last.text[:-excess], bytes=data)
            self._ends[-1], self._whole = cut, count - 1

    def release(self, count: int) -> tuple[str, list[Token]]:
        """Return the newly final text and tokens among the first `count` tokens, for streaming.

        Text that may still become a stop is held back.
        """
        characters = self._ends[count - 1] if count else 0
        if self._scanner:
            characters = min(characters, self._scanner.safe_length)
        # Tokens that hold part of a character wait for the one that completes it.
        within = bisect_right(self._ends, characters, 0, count)
        last_end = self._ends[within - 1] if within else 0
        return self._take(characters, bisect_left(self._ends, last_end) + 1 if last_end else 0)

    def release_rest(self) -> tuple[str, list[Token]]:
        """Return all that has not been streamed, once the output is finished."""
        return self._take(self._ends[-1] if self._ends else 0, len(self.tokens))

    def _take(self, characters: int, count: int) -> tuple[str, list[Token]]:
        if characters <= self._released_characters and count <= self.released:
            return "", []
        offset = self._ends[self.released - 1] if self.released else 0
        touched = self.tokens[self.released : bisect_left(self._ends, characters) + 1]
        text = "".join([token.text for token in touched])
        new = text[self._released_characters - offset : characters - offset]
        tokens = self.tokens[self.released : count]
        self._released_characters, self.released = characters, count
        return new, tokens

    def intact(self, without_last: int = 0) -> list[Token]:
        """Return the leading tokens whose ids spell exactly their text.

        That leaves out a token that a stop cut, and those of an unfinished character.
        """
        count = len(self.tokens) if self._whole is None else self._whole
        count = min(count, len(self.tokens) - without_last)
        while count and not self._builder.is_whole_after(count):
            count -= 1
        return self.tokens[:count]
