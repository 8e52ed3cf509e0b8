"""One choice of one `gen`: sample, commit, and finish."""

import itertools
import math
from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np

from guidegen.backends.backend import Draw, Logits, Pick, Query
from guidegen.constraints import Rejection
from guidegen.engine.local.backtracking import MOST_DEAD_ENDS, MOST_REJECTIONS, Detours
from guidegen.engine.local.guide import Guide
from guidegen.engine.local.output import Output
from guidegen.engine.local.penalties import Penalties, has_penalties
from guidegen.engine.local.sampling import narrow
from guidegen.engine.local.sequence import Meter, Sequence, top_logprobs
from guidegen.errors import BudgetError, ConstraintError
from guidegen.records.calls import Call
from guidegen.records.outputs import Choice, FinishReason, Origin, Token, TopLogprob
from guidegen.text.stops import compile_stops
from guidegen.text.vocabulary import Mask, Vocabulary


class Decoder(Sequence):
    """`tokens` holds the healed prompt, then tokens that only spell the lead, then the output."""

    def __init__(
        self,
        prompt: tuple[int, ...],
        call: Call,
        index: int,
        budget: int,
        *,
        guide: Guide,
        vocabulary: Vocabulary,
        meter: Meter,
        emit: Callable[[Choice], None] | None,
        masks_can_wait: bool = False,
    ) -> None:
        """Commits what is forced from the start, which may be everything.

        If `masks_can_wait`, later masks are left for `query`, to be worked out beside the pass.
        """
        super().__init__(prompt, meter)
        self.call = call
        self._index = index
        self._budget = budget
        self.guide = guide
        self._vocabulary = vocabulary
        self._emit = emit
        self.allowed: Mask | None = None
        """The text tokens that the model may choose next. None stands for all."""
        self._options = 0  # how many those are
        self._is_mask_late = self._masks_can_wait = False
        self._pick: Pick | None = None  # the next one, once `query` has worked it out
        self.last_choice = 0
        """Where in `tokens` the model last chose."""
        self._penalties = (
            Penalties(call.sampling, vocabulary.size) if has_penalties(call.sampling) else None
        )
        self._count = 0  # of output tokens, also those that a stop cut off
        self._closable = 0  # the last such count at which a closing was seen to fit
        self._detours = Detours()
        # The space that SentencePiece puts before a text belongs to no one.
        is_empty = prompt in ((vocabulary.bos,), vocabulary.start) and not guide.healing_prefix
        self._drops_space = vocabulary.adds_space and is_empty and not guide.matcher
        self.output = Output(compile_stops(call.stop, call.stop_regex))
        self.finish_reason: FinishReason | None = None
        self.was_closed = False
        """Whether the output's end was filled in to meet the budget."""
        self._check_budget()
        self._advance()
        self._masks_can_wait = masks_can_wait

    @property
    def is_done(self) -> bool:
        return self.finish_reason is not None and self.first_row >= len(self.tokens) - 1

    @property
    def output_start(self) -> int:
        """Where the output starts in `tokens`."""
        return len(self.tokens) - self._count

    @property
    def room(self) -> int:
        """How many more tokens the output may have."""
        return self._budget - self._count

    def query(self, position: int) -> Query:
        if position < len(self.tokens) - 1:
            return Query(top=self.call.logprobs, tokens=[self.tokens[position + 1]])
        if self.finish_reason:
            return Query()
        return Query(self._next_pick(), self.call.logprobs)

    def pick_after(self, ahead: tuple[int, ...], allowed: Mask | None, can_end: bool) -> Pick:
        """How the model would choose once these tokens are committed too."""
        sampling, may_end = self.call.sampling, self._count + len(ahead) >= self.call.min_tokens
        adjustment = self._penalties.adjustment(ahead) if self._penalties else None
        mask = self._mask(allowed, can_end and may_end)
        return Pick(mask, sampling, self._noise(len(self.tokens) + len(ahead), 0), adjustment)

    def read(self, position: int, logits: Logits, guessed: Container[int] = ()) -> None:
        if position < len(self.tokens) - 1:
            self._score_forced(position, logits)
        elif self.finish_reason is None:
            self.effort.start()
            pick = self._next_pick()
            if not self._is_mask_late or self._leaves_choice():
                self.last_choice = position + 1
                self._sample(logits, pick, guessed)
            elif self.first_row == position:  # The mask forced a token, which needs its logprob.
                self._score_forced(position, logits)
            self._advance()
            if self._emit and self.finish_reason is None:
                self._stream(self._emit)
            self.effort.stop()

    def retry(self, rejection: Rejection) -> None:
        """Reopen a finished output, to write its rejected part in another way."""
        detours, output = self._detours, self.output
        part = output.touching(*rejection.span)
        positions = range(max(part.start, output.released), part.stop)
        position = detours.likeliest(output.tokens, positions)
        if position is None and self.was_closed:
            raise self._over_budget(output.text, f" Its filled-in end failed: {rejection}")
        if position is None:  # That part was forced, so the choice that led to it came earlier.
            position = detours.likeliest(output.tokens, range(output.released, part.stop))
        if position is None or detours.rejections >= MOST_REJECTIONS:
            raise ConstraintError(
                f"{rejection} No value passed in {detours.rejections + 1} tries. Say what is "
                "wanted in the prompt, or in the schema's own keywords."
            ) from rejection.__cause__
        detours.rejections += 1
        self.finish_reason, self.was_closed = None, False
        while self._count > position:
            token = self._take_back()
        detours.ban(position, token)
        self._advance()

    # Choosing tokens

    def _advance(self) -> None:
        """Commit every token that needs no pass, and work out the mask for the one after."""
        while self.finish_reason is None:
            if forced := self.guide.forced():
                self._force(forced)
                continue
            # In these places the mask often shows that no pass is needed, so it cannot wait.
            self._is_mask_late = self._masks_can_wait and not (
                self._is_full or self.guide.can_end() or self.guide.open
            )
            self._pick = None
            if self._is_mask_late:
                return
            self._find_allowed()
            if self._leaves_choice():
                return

    def _find_allowed(self) -> None:
        self.allowed = self.guide.allowed()
        if self.allowed is not None and (banned := self._detours.banned(self._count)):
            self.allowed[banned] = False
        self._options = 2 if self.allowed is None else int(np.count_nonzero(self.allowed))

    def _leaves_choice(self) -> bool:
        """Whether the mask leaves the model a choice. If not, this does what follows from it."""
        can_end = self.guide.can_end()
        if self._options == 0 and can_end:
            self._finish("complete")
        elif self._options == 0:
            self._back_up()
        elif self._options == 1 and not can_end and self.allowed is not None:
            self._force([int(np.argmax(self.allowed))])
        elif self._is_full and not (can_end and self.call.on_limit == "error"):
            self._meet_limit()
        else:  # With on_limit="error", a full output gets one pass in which to end.
            return True
        return False

    def _next_pick(self) -> Pick:
        if self._pick is None:
            if self._is_mask_late:
                self._find_allowed()
            self._pick = self.pick_after((), self.allowed, self.guide.can_end())
        return self._pick

    def _force(self, tokens: list[int]) -> None:
        for token in tokens:
            if self._is_full:
                self._meet_limit()
                return
            if not self._commit(token):
                self._back_up()
                return

    def _sample(self, logits: Logits, pick: Pick, guessed: Container[int]) -> None:
        call, allowed, mask = self.call, self.allowed, pick.mask
        for attempt in itertools.count():
            draw = logits.sample(pick)
            if not attempt:  # The first draw may have waited for the model.
                self.effort.start()
            if draw.token in self._vocabulary.end or not (allowed is None or allowed[draw.token]):
                self._finish("endoftext")
                return
            if self._is_full:
                self._meet_limit()
                return
            top = top_logprobs(logits, call.logprobs, self._vocabulary)
            if self._commit(
                draw.token, draw, top, "drafted" if draw.token in guessed else "sampled"
            ):
                return
            assert mask is not None  # Only a matcher vetoes, and it always has a mask.
            narrow(mask, draw.token, attempt, self.guide, self._vocabulary)
            if not mask.any():
                break
            pick = pick._replace(sampling_key=self._noise(len(self.tokens), attempt + 1))
        self._back_up()

    def _noise(self, position: int, attempt: int) -> bytes:
        return repr((self.call.sampling_key, self._index, position - self.fixed, attempt)).encode()

    def _mask(self, allowed: Mask | None, may_end: bool) -> Mask | None:
        if allowed is not None:
            return self.guide.with_endings(allowed) if may_end else allowed
        if may_end:
            return None
        mask = np.ones(self._vocabulary.size, dtype=bool)
        mask[list(self._vocabulary.end)] = False
        return mask

    def _back_up(self) -> None:
        """Leave a dead end: ban the last choice that the model made where a closing was known."""
        error = self._dead_end()
        self._detours.dead_ends += 1
        while self.guide.matcher and self._detours.dead_ends <= MOST_DEAD_ENDS:
            if self._count <= self.output.released:
                break
            token = self._take_back()
            if token.origin != "forced" and self.guide.closes_within(math.inf):
                self._detours.ban(self._count, token)
                return
        raise error

    def _dead_end(self) -> ConstraintError:
        return ConstraintError(
            f"No token can go on validly after {self.output.text[-60:]!r}. Loosen the constraint."
        )

    # Recording them

    @property
    def _is_full(self) -> bool:
        return self.room <= 0

    def _commit(
        self,
        token: int,
        draw: Draw | None = None,
        top: list[TopLogprob] | None = None,
        origin: Origin = "forced",
    ) -> bool:
        """Append a sampled token, or with no `draw`, a forced one. False is a veto."""
        data = self.guide.consume(token)
        if data is None:
            return False
        self.tokens.append(token)
        if draw or not data or self.call.logprobs is None:
            self.first_row = len(self.tokens) - 1
        if not data:
            return True
        text = self.output.append(data.removeprefix(b" ") if self._drops_space else data)
        logprob, constrained = (draw.logprob, draw.constrained_logprob) if draw else (None, 0.0)
        self.output.tokens.append(Token(token, text, data, logprob, constrained, top or [], origin))
        self._drops_space = False
        self._count += 1
        if self._penalties:
            self._penalties.add(token)
        if self.output.stop_text is not None:
            self._finish("stop")
        return True

    def _score_forced(self, position: int, logits: Logits) -> None:
        tokens, at = self.output.tokens, position + 1 - self.output_start
        self.first_row = position + 1
        if at >= 0 and tokens[at].logprob is None:
            top = top_logprobs(logits, self.call.logprobs, self._vocabulary)
            (logprob,) = logits.logprobs([tokens[at].id])
            tokens[at] = replace(tokens[at], logprob=logprob, top_logprobs=top)

    def _stream(self, emit: Callable[[Choice], None]) -> None:
        """Tokens are final once they are scored, and a closing after them fits the budget."""
        scored = self.first_row + 1 - self.output_start
        if self.guide.matcher:
            room = self.room if self.call.on_limit == "close" else math.inf
            if self.guide.closes_within(room):
                self._closable = self._count
            scored = min(scored, self._closable)
        text, tokens = self.output.release(max(scored, 0))
        if text or tokens:
            emit(Choice(self._index, text, tokens=tokens))

    # Finishing

    def _finish(self, reason: FinishReason) -> None:
        self.output.finish()
        self.finish_reason = reason if self.output.stop_text is None else "stop"

    def _check_budget(self) -> None:
        closing = self.guide.closing()
        if closing is not None and len(closing) > self._budget:
            raise BudgetError(
                f"The shortest valid value found takes {len(closing)} tokens, but only "
                f"{self._budget} are allowed. Raise max_tokens, or shorten the prompt."
            )

    def _meet_limit(self) -> None:
        """End at the budget: go back to the last place from which a valid end fits, and add it."""
        if not self.guide.matcher:
            self._finish("length")
        text = self.output.text
        if self.call.on_limit == "error" and self.finish_reason != "stop":
            raise self._over_budget(text, "")
        if self.finish_reason:
            return
        self.was_closed = not self.guide.can_end()
        while not self.guide.closes_within(self.room):
            if self._count <= self.output.released:
                raise self._over_budget(text, " No way to close it validly was found.")
            self._take_back()
        for token in (
            *self._vocabulary.encode(self.guide.healing_prefix),
            *(self.guide.closing() or ()),
        ):
            if not self._commit(token):
                raise self._dead_end()
        self._finish("length")

    def _take_back(self) -> Token:
        token = self.output.pop()
        self._count -= 1
        self._closable = min(self._closable, self._count)
        if self._penalties:
            self._penalties.remove(token.id)
        self.guide.rollback(token.bytes, is_first=self._count == 0)
        self.truncate(len(self.tokens) - 1)
        return token

    def _over_budget(self, text: str, detail: str) -> BudgetError:
        return BudgetError(
            f"The output did not end within {self._budget} tokens.{detail} Raise max_tokens, or "
            f"shorten the prompt. It ended with {text[-60:]!r}.",
            partial_text=text,
        )
