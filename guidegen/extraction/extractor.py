"""The program that turns a text into a value of a schema."""

import asyncio
import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guidegen.constraints import NothingToQuote, close_objects, prepare, schema_document
from guidegen.errors import ContextError, GuidegenError, InputError
from guidegen.extraction.chunks import chunks_of
from guidegen.extraction.merging import merge
from guidegen.extraction.prompt import ExtractionPrompt, task_for
from guidegen.programs.apart import adopt, gen_apart, output_tokens, prompt_tokens
from guidegen.programs.arguments import ARGUMENTS, checked, checked_text
from guidegen.programs.program import Program
from guidegen.programs.transcript import Transcript
from guidegen.records.calls import Constraint
from guidegen.records.json_text import Span
from guidegen.records.options.declaration import check_names, declarations
from guidegen.records.outputs import Generation, Usage, jsonable

OPTIONS = (
    "instructions",
    "examples",
    "chunk_tokens",
    *(name for name in declarations(ARGUMENTS["gen"]) if name not in ("name", "schema", "source")),
)
_SMALLEST_CHUNK = 16
_LONGEST_ANSWER = 4096


def extractor(
    schema: Any,
    *,
    instructions: str | None = None,
    examples: Iterable[Mapping[str, Any] | tuple[str, Any]] = (),
    chunk_tokens: int | None = None,
    **arguments: Any,
) -> Program:
    """A program with the input `text` and the capture `value`. Other arguments go to `gen`.

    Each example is `{"text": ..., "value": ...}`, or such a pair. Objects take no keys but those
    that the schema lists, unless it says otherwise. A text that is too long for the context, or
    longer than `chunk_tokens`, is read in overlapping chunks, whose answers are merged.
    """
    check_names("extractor", arguments, OPTIONS)
    if not isinstance(instructions, str | None):
        raise InputError(f"instructions must be a string, not {instructions!r:.60}.")
    if chunk_tokens is not None and (
        type(chunk_tokens) is not int or chunk_tokens < _SMALLEST_CHUNK
    ):
        raise InputError(
            f"chunk_tokens must be a whole number from {_SMALLEST_CHUNK} up, not {chunk_tokens!r}."
        )
    document = schema_document(schema)
    schema = close_objects(document) if isinstance(schema, Mapping | Path | str) else schema
    given = checked("gen", {"name": "value", "schema": schema, **arguments})
    prepare(Constraint("schema", schema, given.get("whitespace")))
    pairs = [_read_example(example, n, schema) for n, example in enumerate(examples, start=1)]
    prompt = ExtractionPrompt(checked_text(task_for(document, instructions, bool(pairs))), pairs)
    return Program(_Extractor(prompt, given, chunk_tokens).extract)


def _read_example(example: Any, number: int, schema: Any) -> tuple[str, str]:
    match example:
        case {"text": str(text), "value": value} | (str(text), value):
            answer = json.dumps(jsonable(value), ensure_ascii=False)
        case _:
            raise InputError(f'Example {number} must have a "text" and a "value": {example!r:.80}')
    try:
        prepare(Constraint("schema", schema, quoted=checked_text(text))).value(answer)
    except GuidegenError as error:
        raise InputError(
            f"The value of example {number} does not fit the schema. {error}"
        ) from None
    return text, answer


@dataclass(frozen=True)
class _Extractor:
    prompt: ExtractionPrompt
    arguments: dict[str, Any]
    chunk_tokens: int | None

    async def extract(self, p: Transcript, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"The text to extract from must be a string, not {text!r:.60}.")
        chunks = await self._chunks(p, checked_text(text))
        merged = await self._merged(p, text, chunks) if len(chunks) > 1 else None
        with self.prompt.answering(p, text):
            if merged:
                adopt(p, merged, self.arguments)
            else:
                await p.gen(source=text, **self.arguments)

    async def _chunks(self, p: Transcript, text: str) -> list[Span]:
        # No token is shorter than a byte, so most rows need no counting.
        size = len(text.encode())
        if self.prompt.shared_bytes + size <= p.context // 4 and size <= (
            self.chunk_tokens or size
        ):
            return [(0, len(text))]
        probe = p.fork()

        async def measure(chunk: str) -> int:
            branch = probe.fork()
            with self.prompt.answering(branch, chunk):
                return await prompt_tokens(branch)

        async def count(chunk: str) -> int:
            return await measure(chunk) - shared

        shared = await measure("")
        free = p.context - shared
        wanted = output_tokens(probe, self.arguments) or min(free // 3, _LONGEST_ANSWER)
        most = free - min(wanted, free // 2)
        if most >= _SMALLEST_CHUNK:
            return await chunks_of(text, min(most, self.chunk_tokens or most), count)
        if await count(text) < free:
            return [(0, len(text))]
        raise ContextError(
            f"The instructions, fields and examples take {shared} tokens, and the context holds "
            f"{p.context}. That leaves no room for the text and its answer. Use fewer examples."
        )

    async def _merged(self, p: Transcript, text: str, chunks: list[Span]) -> Generation:
        started = time.perf_counter()
        answers = await self._answers(p, text, chunks)

        def merge_all() -> list[Any]:
            language = prepare(Constraint("schema", self.arguments["schema"], quoted=text))
            by_index = zip(*(generation.choices for generation in answers.values()), strict=True)
            return [merge(list(zip(each, answers, strict=True)), language) for each in by_index]

        choices, usage = await asyncio.to_thread(merge_all), Usage()
        for generation in answers.values():
            usage = usage.plus(generation.usage, time.perf_counter() - started)
        return Generation("value", choices, usage)

    async def _answers(
        self, p: Transcript, text: str, chunks: list[Span]
    ) -> dict[Span, Generation]:
        """All chunks run at once. One that lacks a required quote has no answer."""

        async def answer(branch: Transcript, chunk: str) -> Generation | NothingToQuote:
            with self.prompt.answering(branch, chunk):
                try:
                    return await gen_apart(branch, {**self.arguments, "source": chunk})
                except NothingToQuote as error:
                    return error

        tasks = [asyncio.create_task(answer(p.fork(), text[start:end])) for start, end in chunks]
        try:
            outcomes = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        pairs = zip(chunks, outcomes, strict=True)
        answers = {chunk: found for chunk, found in pairs if isinstance(found, Generation)}
        if not answers and isinstance(outcomes[0], NothingToQuote):
            raise outcomes[0]
        return answers
