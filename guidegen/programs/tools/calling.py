"""An answer that may call tools: the program that writes it, and the deltas that come of it.

The model writes freely until it starts a call. From there, the syntax is written for it, the name
is a `select`, and the arguments are a `gen` under their schema.
"""

import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from guidegen.errors import BudgetError, ContextError
from guidegen.programs.arguments import ARGUMENTS
from guidegen.programs.tools.offers import ToolOffer
from guidegen.programs.tools.syntax import CallSyntax, start_pattern
from guidegen.programs.transcript import Raw, Transcript
from guidegen.records.calls import DEFAULT_MAX_TOKENS
from guidegen.records.options.declaration import declarations
from guidegen.records.outputs import Choice, Chunk, Generation
from guidegen.server.api.parameters import AnswerWriter
from guidegen.server.api.runs import AnswerDelta, ToolCallDelta

_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "token_healing")
_PEEK_TOKENS = 64


class Calling:
    """For one choice. `constrained` writes its text, if that has a constraint."""

    def __init__(
        self,
        offer: ToolOffer,
        syntax: CallSyntax,
        arguments: dict[str, Any],
        constrained: AnswerWriter | None,
    ) -> None:
        self._offer = offer
        self._syntax = syntax
        self._arguments = arguments
        self._constrained = constrained
        self._ending = Choice(finish_reason="endoftext")

    async def write(self, p: Transcript) -> None:
        if (opener := await self._write_text(p)) is None:
            return
        for count in range(1, self._offer.most_calls + 1):
            p.write(Raw(opener))
            try:
                await self._write_call(p)
                if not (self._syntax.again and count < self._offer.most_calls) or self._is_cut:
                    return
                p.write(Raw(self._syntax.closer))
                if not await self._starts(p, start_pattern(opener := self._syntax.again)):
                    return
            except (BudgetError, ContextError):
                is_owed = self._offer.must_call and count == 1
                if is_owed or self._arguments.get("on_limit") == "error":
                    raise
                self._ending = Choice(finish_reason="length")
                return

    async def read(self, chunks: AsyncIterator[Chunk]) -> AsyncIterator[AnswerDelta]:
        """A call is announced with its first arguments, which shows that a valid call fits."""
        count, name = 0, None
        async for chunk in chunks:
            [choice] = chunk.choices
            if chunk.name is None or choice.thinking:
                new = Choice(text=choice.text, tokens=choice.tokens, thinking=choice.thinking)
                if new != Choice():
                    yield AnswerDelta(new)
            elif chunk.name == "tool":
                name = choice.text
            elif chunk.name == "arguments" and name:
                call = ToolCallDelta(count, choice.text, f"call_{secrets.token_hex(12)}", name)
                count, name = count + 1, None
                yield AnswerDelta(Choice(), call)
            elif chunk.name == "arguments" and choice.text:
                yield AnswerDelta(Choice(), ToolCallDelta(count - 1, choice.text))
        yield AnswerDelta(
            replace(self._ending, text="", tokens=[], thinking=None), has_tool_calls=count > 0
        )

    async def _write_text(self, p: Transcript) -> str | None:
        """The opener of the call that follows the text, if one does."""
        given, trigger, opener = dict(self._arguments), self._syntax.trigger, self._syntax.opener
        if self._offer.must_call or self._constrained:
            starts = await self._starts(p, trigger, think=given.get("think"))
            if starts or self._offer.must_call or not self._constrained:
                return opener
            await self._constrained(p)
        else:
            given["stop_regex"] = [trigger, *given.get("stop_regex", ())]
            await p.gen(**given)
        self._ending = _last(p).choices[0]
        if not re.fullmatch(trigger, found := self._ending.stop_text or ""):
            return None
        return found.removesuffix(found.lstrip()) + opener.lstrip()  # after the model's own spacing

    async def _write_call(self, p: Transcript) -> None:
        sampling = self._only(*_SAMPLING)
        for_select = {
            name: sampling[name] for name in sampling if name in declarations(ARGUMENTS["select"])
        }
        name = await p.select("tool", self._offer.schemas, **for_select)
        p.write(Raw(self._syntax.middle))
        used = sum(len(generation.tokens) for _, generation in p._run.generations)
        if (left := self._arguments.get("max_tokens", DEFAULT_MAX_TOKENS) - used) < 1:
            raise BudgetError("No tokens are left for the tool's arguments. Raise max_tokens.")
        rules = self._only("on_limit", "repetition_penalty", "whitespace")
        schema = self._offer.schemas[name]
        await p.gen("arguments", schema=schema, max_tokens=left, **sampling, **rules)
        self._ending = Choice(finish_reason=_last(p).finish_reason)

    async def _starts(self, p: Transcript, sign: str, think: int | None = None) -> bool:
        """Whether the model's next text is `sign`. Only thinking before it is kept."""
        either = rf"\A(?:{sign})|\A(?!{sign})"
        sampling = self._only(*_SAMPLING)
        await p.gen("peek", stop_regex=either, max_tokens=_PEEK_TOKENS, think=think, **sampling)
        return bool(_last(p).stop_text)

    @property
    def _is_cut(self) -> bool:
        return self._ending.finish_reason == "length"

    def _only(self, *names: str) -> dict[str, Any]:
        return {name: self._arguments[name] for name in names if name in self._arguments}


def _last(p: Transcript) -> Generation:
    return p._run.generations[-1][1]
