"""Which tokens may come next, given the healed prompt and the constraint."""

from collections.abc import Iterable

import numpy as np

from guidegen.constraints import Matcher
from guidegen.text.healing import open_tail
from guidegen.text.vocabulary import Mask, Vocabulary


class Guide:
    """Says which tokens may come next, given the healing prefix and the constraint's matcher.

    Healing and forced text are one mechanism here. Both are bytes that must come next: first the
    `healing_prefix`, which was cut from the prompt's end, and then whatever the matcher forces.
    They are tokenised as the tokenizer would. Their last tokens are left to the model, which picks
    either those or a token that spans the boundary.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        matcher: Matcher | None,
        healing_prefix: bytes,
        followed_by: Iterable[str],
    ) -> None:
        self._vocabulary = vocabulary
        self.matcher = matcher
        self.healing_prefix = healing_prefix
        self._lead_before_text = b""
        self._open: list[int] = []
        starts = {text.encode()[:1] for text in followed_by if text and matcher}
        self._followers = [vocabulary.prefixes.starting_with(start) for start in starts]

    @property
    def open(self) -> bytes:
        """What must come next but was left to the model, as of the last `forced`."""
        return self._vocabulary.spell(self._open)

    def forced(self) -> list[int]:
        """The tokens that come next whatever the model says."""
        text = self.healing_prefix + (self.matcher.forced() if self.matcher else b"")
        tokens = self._vocabulary.encode(text) if text else []
        settled = len(tokens) - open_tail(self._vocabulary, tokens)
        self._open = tokens[settled:]
        return tokens[:settled]

    def allowed(self) -> Mask | None:
        """The tokens that may go on once the forced ones are consumed. None stands for all."""
        prefixes = self._vocabulary.prefixes
        if self.matcher:
            mask = self.matcher.allowed(self.healing_prefix)
        elif self.healing_prefix:
            mask = np.zeros(self._vocabulary.size, dtype=bool)
            mask[prefixes.starting_with(self.healing_prefix)] = True
        else:
            return None
        if self._open:
            # A model likes " a" better than " apple", but must not start " apple" that way.
            mask[list(prefixes.prefixes_of(self.open))] = False
            mask[self._open[0]] = not (mask.any() and self._is_needless_space())
        return mask

    def _is_needless_space(self) -> bool:
        """Whether the open text is one space, and all that may follow has tokens that hold it.

        A model picks a bare space for the digit that it wants next. Given letters instead, it
        goes on as if in the middle of a word.
        """
        if not self.matcher or self.open != b" ":
            return False
        space = b"" if self.healing_prefix else b" "
        if space and not self.matcher.consume(space):
            return False
        try:
            unspaced = self._vocabulary.unspaced
            return not (self.matcher.can_end() or self.matcher.allowed()[unspaced].any())
        finally:
            if space:
                self.matcher.rollback(1)

    def can_end(self) -> bool:
        return not self.healing_prefix and (self.matcher is None or self.matcher.can_end())

    def with_endings(self, allowed: Mask) -> Mask:
        """`allowed` and the ways to end: end tokens, and the start of the text after the call."""
        mask = allowed.copy()
        mask[list(self._vocabulary.end)] = True
        for tokens in self._followers:
            mask[tokens] = True
        return mask

    def consume(self, token: int) -> bytes | None:
        """Advance, and return the token's bytes without the lead. None is a veto."""
        spelled = self._vocabulary.tokens[token]
        data = spelled[len(self.healing_prefix) :]
        if data and self.matcher and not self.matcher.consume(data):
            return None
        if data and self.healing_prefix:
            self._lead_before_text = self.healing_prefix
        self.healing_prefix = self.healing_prefix[len(spelled) :]
        return data

    def vetoed_start(self, token: int) -> bytes | None:
        """The shortest start of a token that the matcher vetoes, if it vetoes the token."""
        assert self.matcher
        spelled = self._vocabulary.tokens[token]
        data = spelled[len(self.healing_prefix) :]
        if self.matcher.consume(data):
            self.matcher.rollback(len(data))
            return None
        taken = 0
        while taken < len(data) - 1 and self.matcher.consume(data[taken : taken + 1]):
            taken += 1
        self.matcher.rollback(taken)
        return spelled[: len(self.healing_prefix) + taken + 1]

    def rollback(self, data: bytes, *, is_first: bool) -> None:
        """Take back what `consume` returned for the last token of the output."""
        assert self.matcher
        self.matcher.rollback(len(data))
        if is_first:
            self.healing_prefix, self._lead_before_text = self._lead_before_text, b""

    def closes_within(self, count: float) -> bool:
        """Whether `closing` has at most `count` tokens. Its bytes often settle that at once."""
        text = self.matcher.closing() if self.matcher else b""
        return text is not None and (
            len(text) <= count or len(self._vocabulary.encode(text)) <= count
        )

    def closing(self) -> list[int] | None:
        """Tokens that would finish the output validly. They go after those of the lead."""
        text = self.matcher.closing() if self.matcher else b""
        return None if text is None else self._vocabulary.encode(text)
