"""The engine for a model in this process: it turns each call into sequences for the loop."""

import asyncio
import sys
import warnings
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from guidegen.backends.backend import Backend
from guidegen.constraints import Language, Rejection, Validating, prepare
from guidegen.engine.drafting.sizing import TreeShape
from guidegen.engine.drafting.speculator import Speculator
from guidegen.engine.engine import OnChoice, OnProgress, Reply
from guidegen.engine.local.decoder import Decoder
from guidegen.engine.local.embedding import batches_of
from guidegen.engine.local.guide import Guide
from guidegen.engine.local.loop import Loop
from guidegen.engine.local.option_trie import OptionTrie
from guidegen.engine.local.overflow import Window
from guidegen.engine.local.selection import Selection
from guidegen.engine.local.sequence import Meter
from guidegen.engine.partials import with_partials
from guidegen.engine.thinking import think
from guidegen.errors import BudgetWarning, ContextError
from guidegen.records.calls import DEFAULT_MAX_TOKENS, Call
from guidegen.records.outputs import Choice
from guidegen.text.healing import open_tail
from guidegen.text.prompts import EncodedPrompt, PromptEncoder

T = TypeVar("T")
Emit = Callable[[Choice], None]


class LocalEngine:
    def __init__(
        self, backend: Backend, overflow: str = "error", speculator: Speculator | None = None
    ) -> None:
        self.vocabulary = backend.vocabulary.with_control(backend.chat.markers)
        self.limits = backend.limits
        self.context = backend.limits.context
        self.can_chat = backend.chat.exists
        self.chat_template = backend.chat if backend.chat.exists else None
        self.thinking_markers = backend.chat.thinking_markers
        self.prompts = PromptEncoder(self.vocabulary, backend.chat)
        self.option_trie = lru_cache(maxsize=16)(partial(OptionTrie, self.vocabulary))
        window = Window.of(overflow, self.limits.context, len(self.vocabulary.start))
        self.longest = sys.maxsize if window else self.limits.context
        """The most tokens of prompt and output."""
        self.speculator = speculator or Speculator(backend, (), TreeShape())
        self.loop = Loop(backend, window, self.speculator)
        # More threads than rows in flight, so that rows which wait for one slow compile leave some.
        self._pool = ThreadPoolExecutor(self.concurrency + 8, thread_name_prefix="guidegen-prepare")

    @property
    def concurrency(self) -> int:
        return self.limits.sequences

    async def run(
        self, call: Call, on_choice: OnChoice | None = None, on_progress: OnProgress | None = None
    ) -> Reply:
        meter = Meter(on_progress)
        try:
            return await _Answer(self, meter, on_choice).reply(call)
        finally:
            meter.is_open = False

    async def measure(self, call: Call) -> int:
        prompt = await self.aside(partial(self.prompts.encode, call.turns, call.chat_arguments))
        return len(prompt.tokens)

    async def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        batches = await self.aside(partial(batches_of, texts, self.prompts, self.limits))
        parts = [await self.loop.between_passes(methodcaller("embed", batch)) for batch in batches]
        return np.concatenate(parts) if parts else np.zeros((0, 0), dtype=np.float32)

    def aside(self, work: Callable[[], T]) -> Awaitable[T]:
        """Do work that may be slow where it stalls neither the passes nor other programs."""
        return asyncio.get_running_loop().run_in_executor(self._pool, work)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.loop.close()


class _Answer:
    """One call, from its turns to its choices."""

    def __init__(self, engine: LocalEngine, meter: Meter, on_choice: OnChoice | None) -> None:
        self._engine = engine
        self._vocabulary = engine.vocabulary
        self._meter = meter
        self._on_choice = on_choice

    async def reply(self, call: Call) -> Reply:
        def begin() -> tuple[Language | None, EncodedPrompt]:
            return prepare(call.constraint) if call.constraint else None, self._encode(call)

        language, prompt = await self._engine.aside(begin)
        self._meter.prompt_tokens = len(prompt.tokens)
        if call.n == 1:
            return await self._choice(call, prompt, language, 0)
        tasks = [
            asyncio.create_task(self._choice(call, prompt, language, i)) for i in range(call.n)
        ]
        try:
            replies = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        choices = [reply.choices[0] for reply in replies]
        return replace(replies[0], choices=choices, usage=self._meter.usage())

    async def _choice(
        self, call: Call, prompt: EncodedPrompt, language: Language | None, index: int
    ) -> Reply:
        emit = self._emit if self._on_choice else None
        emit_thought = self._emit_thought if self._on_choice else None

        async def generate(free: Call, is_thought: bool) -> tuple[Choice, EncodedPrompt]:
            own = await self._engine.aside(partial(self._encode, free))
            return await self._decode(free, own, None, index, emit_thought if is_thought else None)

        room = self._engine.longest - len(prompt.tokens)
        thought = await think(call, prompt, self._engine.thinking_markers, room, generate)
        if thought:
            call = thought.call
            prompt = await self._engine.aside(partial(self._encode, call))
        if call.options is None:
            choice, cached_encoding = await self._decode(call, prompt, language, index, emit)
        else:
            choice, cached_encoding = await self._select(call, prompt, call.options)
        choice = replace(choice, thinking=thought.text) if thought else choice
        return Reply(
            [choice],
            self._meter.usage(),
            thought.segments if thought else (),
            cached_encoding=cached_encoding,
        )

    async def _decode(
        self,
        call: Call,
        prompt: EncodedPrompt,
        language: Language | None,
        index: int,
        emit: Emit | None,
    ) -> tuple[Choice, EncodedPrompt]:
        def start() -> Decoder:
            tokens, healing_prefix = self._heal(call, prompt)
            matcher = language.matcher(self._vocabulary) if language else None
            room = self._engine.longest - len(prompt.tokens)
            is_drafted = call.draft and self._engine.speculator.is_on  # A draft needs the mask.
            return Decoder(
                tokens,
                call,
                index,
                min(call.max_tokens or DEFAULT_MAX_TOKENS, room),
                guide=Guide(self._vocabulary, matcher, healing_prefix, call.followed_by),
                vocabulary=self._vocabulary,
                meter=self._meter,
                emit=None if isinstance(language, Validating) and language.may_reject else emit,
                masks_can_wait=self._engine.limits.is_async and not is_drafted,
            )

        emit = with_partials(emit, language) if emit and language else emit
        decoder = await self._engine.aside(start) if language else start()
        value = await self._finish(decoder, language)
        output = decoder.output
        text = output.text
        is_json = call.constraint is not None and call.constraint.kind == "schema"
        if decoder.was_closed or (is_json and decoder.finish_reason == "length"):
            what = f'"{call.name}"' if call.name else "A value"
            message = f"{what} was cut short at max_tokens or the context's end, and closed."
            warnings.warn(message, BudgetWarning, stacklevel=1)

        choice = Choice(index, text, value, decoder.finish_reason, output.stop_text, output.tokens)
        rest, tokens = output.release_rest()
        (emit or self._count)(replace(choice, text=rest, tokens=tokens))
        intact = output.intact()
        spelled = "".join([token.text for token in intact])
        return choice, self._memo(
            prompt, spelled, decoder.tokens[: decoder.output_start + len(intact)]
        )

    async def _finish(self, decoder: Decoder, language: Language | None) -> Any:
        """Run a decoder until its text has a value. The decoder bounds the tries."""
        while True:
            await self._engine.loop.run([decoder])
            text = decoder.output.text
            try:
                return await self._engine.aside(partial(language.value, text)) if language else text
            except Rejection as rejection:
                await self._engine.aside(partial(decoder.retry, rejection))

    async def _select(
        self, call: Call, prompt: EncodedPrompt, options: tuple[str, ...]
    ) -> tuple[Choice, EncodedPrompt]:
        tokens, healing_prefix = self._heal(call, prompt)
        trie = await self._engine.aside(partial(self._engine.option_trie, healing_prefix, options))
        self._check_context(len(tokens), max(map(len, trie.paths)))
        selection = Selection(call, tokens, trie, self._vocabulary, self._meter)
        best = await selection.run(self._engine.loop.run, self._engine.concurrency)
        shares = selection.probabilities() if call.probabilities else None
        choice = Choice(
            text=options[best],
            value=options[best],
            finish_reason="complete",
            tokens=selection.tokens(best, healing_prefix),
            probabilities=dict(zip(options, shares, strict=True)) if shares else None,
        )
        self._emit(choice)
        return choice, self._memo(prompt, choice.text, [*tokens, *trie.paths[best]])

    def _count(self, new: Choice) -> None:
        self._meter.generated_tokens += len(new.tokens)

    def _emit(self, new: Choice) -> None:
        self._count(new)
        if self._on_choice:
            self._on_choice(new, self._meter.usage())

    def _emit_thought(self, new: Choice) -> None:
        self._count(new)
        self._emit(Choice(new.index, thinking=new.text))

    def _encode(self, call: Call) -> EncodedPrompt:
        prompt = self._engine.prompts.encode(call.turns, call.chat_arguments, call.cached_encoding)
        self._check_context(len(prompt.tokens), 1)
        return prompt

    def _check_context(self, prompt: int, output: int) -> None:
        context = self._engine.longest
        if prompt + output > context:
            raise ContextError(
                f"The prompt has {prompt} tokens and needs {output} more for its output, but the "
                f"context holds {context}. Shorten it, or load the model with "
                'overflow="slide" or "sinks".'
            )

    def _heal(self, call: Call, prompt: EncodedPrompt) -> tuple[tuple[int, ...], bytes]:
        """The prompt's tokens without its open tail, and the tail's bytes."""
        last, tokens = call.turns[-1], prompt.tokens
        # A model has seen the opening of a turn end just there, unless it ends in a space.
        is_opening = last.role and not last.text and not prompt.text.endswith(" ")
        count = open_tail(self._vocabulary, tokens) if call.token_healing and not is_opening else 0
        count = min(count, len(tokens) - 1)  # The model needs a token to go on from.
        kept = len(tokens) - count
        return tokens[:kept], self._vocabulary.spell(tokens[kept:])

    def _memo(self, prompt: EncodedPrompt, text: str, tokens: list[int]) -> EncodedPrompt:
        return prompt.answered(self._engine.prompts.disguise_text(text), tokens) if text else prompt
