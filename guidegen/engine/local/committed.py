"""The tokens that one choice has committed, and how they are rolled back."""

from dataclasses import replace

from guidegen.backends.backend import Draw, Logits
from guidegen.engine.local.guide import Guide
from guidegen.engine.local.output import OutputBuffer
from guidegen.engine.local.penalties import Penalties, has_penalties
from guidegen.engine.local.sequence import Sequence, UsageMeter, top_logprobs
from guidegen.records.calls import Call
from guidegen.records.outputs import FinishReason, Origin, Token, TopLogprob
from guidegen.text.stops import compile_stops
from guidegen.text.vocabulary import Vocabulary


class CommittedTokens(Sequence):
    """A sequence with an output. It keeps its tokens, guide, text and penalties in step.

    `tokens` holds the healed prompt, then any tokens that only spell the healing prefix, and then
    the output. This class decides nothing: its subclass `Decoder` chooses what to commit.
    """

    def __init__(
        self,
        prompt: tuple[int, ...],
        call: Call,
        budget: int,
        guide: Guide,
        vocabulary: Vocabulary,
        meter: UsageMeter,
    ) -> None:
        super().__init__(prompt, meter)
        self.call = call
        self.budget = budget
        """The most tokens that the output may have."""
        self.guide = guide
        self.vocabulary = vocabulary
        self.output = OutputBuffer(compile_stops(call.stop, call.stop_regex))
        self.penalties = (
            Penalties(call.sampling, vocabulary.size) if has_penalties(call.sampling) else None
        )
        self.count = 0
        """How many output tokens are committed, including any that a stop cut off."""
        self.closable_count = 0
        """The last `count` after which a closing was seen to fit in the budget."""
        self.unsettled = 0
        """How many last tokens stand for the start of a token that spans the output's end."""
        self.finish_reason: FinishReason | None = None
        self.was_closed = False
        """Whether the output's end was filled in to meet the budget."""
        # The space that SentencePiece puts before a text is part of neither prompt nor output.
        is_empty = prompt in ((vocabulary.bos,), vocabulary.start) and not guide.healing_prefix
        self._drops_space = vocabulary.adds_space and is_empty and not guide.matcher

    @property
    def is_done(self) -> bool:
        return self.finish_reason is not None and self.first_row >= len(self.tokens) - 1

    @property
    def output_start(self) -> int:
        """Where the output starts in `tokens`."""
        return len(self.tokens) - self.count

    @property
    def room(self) -> int:
        """How many more tokens the output may have."""
        return self.budget - self.count

    def commit(
        self,
        token: int,
        draw: Draw | None = None,
        top: list[TopLogprob] | None = None,
        origin: Origin = "forced",
    ) -> bool:
        """Append a sampled token, or with no `draw`, a forced one. A stop finishes the output.

        Returns False, and changes nothing, if the matcher rejects the token.
        """
        data = self.guide.consume(token)
        if data is None:
            return False
        self.tokens.append(token)
        # Earlier logits are still needed only to report the logprob of a forced output token.
        if draw or not data or self.call.logprobs is None:
            self.first_row = len(self.tokens) - 1
        if not data:  # The token spells only the healing prefix.
            return True
        text = self.output.append(data.removeprefix(b" ") if self._drops_space else data)
        logprob, constrained = (draw.logprob, draw.constrained_logprob) if draw else (None, 0.0)
        self.output.tokens.append(Token(token, text, data, logprob, constrained, top or [], origin))
        self._drops_space = False
        self.count += 1
        if self.penalties:
            self.penalties.add(token)
        if self.output.stop_text is not None:
            self.finish("stop")
        return True

    def roll_back(self) -> Token:
        """Remove and return the last output token, which must not have been streamed."""
        token = self.output.pop()
        self.count -= 1
        self.unsettled = 0
        self.closable_count = min(self.closable_count, self.count)
        if self.penalties:
            self.penalties.remove(token.id)
        self.guide.rollback(token.bytes, is_first=self.count == 0)
        self.truncate(len(self.tokens) - 1)
        return token

    def score_forced(self, position: int, logits: Logits) -> None:
        """Record the logprobs of the forced token after `position`, now that they are computed."""
        tokens, at = self.output.tokens, position + 1 - self.output_start
        self.first_row = position + 1
        if at >= 0 and tokens[at].logprob is None:
            top = top_logprobs(logits, self.call.logprobs, self.vocabulary)
            (logprob,) = logits.logprobs([tokens[at].id])
            tokens[at] = replace(tokens[at], logprob=logprob, top_logprobs=top)

    def finish(self, reason: FinishReason) -> None:
        """End the output. If a stop matches at its end, the reason is "stop" instead."""
        self.output.finish()
        self.finish_reason = reason if self.output.stop_text is None else "stop"
