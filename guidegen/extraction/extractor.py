"""The program that turns a text into a value of a schema."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from guidegen.constraints import NothingToQuote, close_objects, prepare, schema_document
from guidegen.errors import ContextError
from guidegen.extraction.chunks import chunks_of
from guidegen.extraction.classification.one_field import OneFieldClassifier, one_field_classifier
from guidegen.extraction.form import AnswerForm
from guidegen.extraction.labels import read_examples
from guidegen.extraction.merging import merge
from guidegen.extraction.mistakes import check_text, intended_schema
from guidegen.extraction.prompt import ExtractionPrompt, task_for
from guidegen.extraction.task import ExtractionTask
from guidegen.programs.arguments import checked, checked_text
from guidegen.programs.program import Program
from guidegen.programs.transcript import Transcript
from guidegen.records.calls import Constraint
from guidegen.records.json_text import Span
from guidegen.records.options.calls import (
    DEFAULT_EMBEDDER,
    NO_EMBEDDER,
    SMALLEST_CHUNK,
    CaptureOptions,
    DateOrder,
    ExtractionPromptOptions,
    ExtractorArguments,
    ExtractorOptions,
)
from guidegen.records.options.declaration import check_values, with_defaults
from guidegen.records.outputs import Generation, Usage

_LONGEST_ANSWER = 4096


def extractor(
    schema: Any,
    *,
    instructions: str | None = None,
    examples: Iterable[Mapping[str, Any] | tuple[str, Any]] = (),
    chunk_tokens: int | None = None,
    date_order: DateOrder | None = None,
    threshold: float | None = None,
    embedder: str | Path | None = DEFAULT_EMBEDDER,
    **arguments: Unpack[ExtractorOptions],
) -> Program:
    """Make a program that reads a value of a schema from a text.

    Objects take no keys but those that the schema lists, unless it says otherwise. A text that is
    too long for the context is read in overlapping chunks, whose answers are merged. A schema whose
    only field is an enum, or a list of them, is answered as `classifier` would answer it.

    Args:
        schema: A JSON Schema, or a Python type such as a pydantic model.
        instructions: The task in your own words.
        examples: Worked examples, each `{"text": ..., "value": ...}` or a `(text, value)` pair.
        chunk_tokens: Read a longer text in chunks of this size. By default, chunks fit the context.
        date_order: How to read a date such as 03/04/21: `"day-first"`, `"month-first"` or
            `"year-first"`. By default, the text's other dates may settle it.
        threshold: For a schema of labels, the least probability to accept. Below it the value
            is None.
        embedder: The sentence embedding model, as a hub id or a folder, or None for none.
        **arguments: Options for its `gen`. See `ExtractorOptions`.

    Returns:
        A program with the input `text` and the capture `value`.

    Raises:
        ConstraintError: The schema is invalid, or no value can meet it.
        InputError: An option is wrong, or an example does not fit the schema.

    Examples:
        >>> ages = gg.extractor({"properties": {"age": {"type": "integer"}}, "required": ["age"]})
        >>> lm = gg.scripted({"value": {"age": 36}})
        >>> [result["value"] for result in lm.map(ages, [{"text": "Ada is 36."}])]
        [{'age': 36}]
    """
    for_prompt = {"instructions": instructions, "examples": examples, "chunk_tokens": chunk_tokens}
    for_prompt["date_order"] = date_order
    for_labels = {"threshold": threshold, "embedder": NO_EMBEDDER if embedder is None else embedder}
    given = check_values("extractor", ExtractorArguments, {**for_prompt, **for_labels, **arguments})
    own = with_defaults(ExtractionPromptOptions, given)
    document = schema_document(schema)
    if isinstance(schema, Mapping | Path | str):
        document = intended_schema(document)
        schema = close_objects(document)
    for_gen = {name: value for name, value in given.items() if name not in own}
    for_gen = checked("gen", {"name": "value", "schema": schema, **for_gen})
    prepare(Constraint("schema", schema, for_gen.get("whitespace")))
    read = read_examples(own["examples"], schema)
    task = ExtractionTask(schema, document, own["instructions"], read)
    form = AnswerForm(schema, whitespace=for_gen.get("whitespace"), date_order=own["date_order"])
    classifier = one_field_classifier(task, for_gen, own)
    return Extractor(task, form, for_gen, own["chunk_tokens"], classifier)


class Extractor(Program):
    """The program that `extractor` makes. It knows its task, so that it can be evaluated."""

    def __init__(
        self,
        task: ExtractionTask,
        form: AnswerForm,
        arguments: dict[str, Any],
        chunk_tokens: int | None,
        classifier: OneFieldClassifier | None = None,
    ) -> None:
        self.task = task
        self.form = form
        told = checked_text(task_for(task.document, task.instructions, bool(task.examples)))
        told = f"{told}\n{form.hint}" if form.hint else told
        shown = [(text, form.written(text, answer)) for text, answer in task.examples]
        prompt = ExtractionPrompt(told, shown)
        super().__init__(_Extractor(prompt, form, arguments, chunk_tokens, classifier).extract)


@dataclass(frozen=True)
class _Extractor:
    """The program itself. `arguments` are those of its `gen`."""

    prompt: ExtractionPrompt
    form: AnswerForm
    arguments: dict[str, Any]
    chunk_tokens: int | None
    classifier: OneFieldClassifier | None

    async def extract(self, p: Transcript, text: str) -> None:
        check_text(text)
        if self.classifier and await self.classifier.answer(p, text):
            return
        chunks = await self._chunks(p, checked_text(text))
        merged = await self._merged(p, text, chunks) if len(chunks) > 1 else None
        with self.prompt.answering(p, text):
            if merged:
                p.adopt(merged, **with_defaults(CaptureOptions, self.arguments))
            else:
                await self._gen(p, text, text)

    async def _gen(self, p: Transcript, text: str, whole: str) -> None:
        schema = self.form.schema_for(text, whole)
        await p.gen(source=text, **self.arguments | {"schema": schema})

    async def _chunks(self, p: Transcript, text: str) -> list[Span]:
        """Cut the text so that each chunk fits the context, with the prompt and the answer."""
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
                return await branch.count_tokens()

        async def count(chunk: str) -> int:
            return await measure(chunk) - shared

        shared = await measure("")
        free = p.context - shared
        limits: dict[str, Any] = {"think": 0, **p.options, **self.arguments}
        if "max_tokens" in limits:
            wanted = limits["max_tokens"] + limits["think"]
        else:
            wanted = min(free // 3, _LONGEST_ANSWER)
        most = free - min(wanted, free // 2)
        if most >= SMALLEST_CHUNK:
            return await chunks_of(text, min(most, self.chunk_tokens or most), count)
        if await count(text) < free:
            return [(0, len(text))]
        raise ContextError(
            f"The instructions, fields and examples take {shared} tokens, and the context holds "
            f"{p.context}. That leaves no room for the text and its answer. Use fewer examples."
        )

    async def _merged(self, p: Transcript, text: str, chunks: list[Span]) -> Generation:
        """Return one Generation that stands for the answers of all the chunks."""
        started = time.perf_counter()
        answers = await self._answers(p, text, chunks)

        def merge_all() -> list[Any]:
            language = self.form.language(text)
            by_index = zip(*(generation.choices for generation in answers.values()), strict=True)
            return [merge(list(zip(each, answers, strict=True)), language) for each in by_index]

        choices, usage = await asyncio.to_thread(merge_all), Usage()
        for generation in answers.values():
            usage = usage.plus(generation.usage, time.perf_counter() - started)
        prompts = "\f".join(generation.prompt for generation in answers.values())
        return Generation("value", choices, usage, prompts)

    async def _answers(
        self, p: Transcript, text: str, chunks: list[Span]
    ) -> dict[Span, Generation]:
        """Extract from all chunks at once. A chunk that lacks a required quote has no answer."""

        async def answer(branch: Transcript, chunk: str) -> Generation | NothingToQuote:
            with self.prompt.answering(branch, chunk):
                try:
                    await self._gen(branch, chunk, text)
                except NothingToQuote as error:
                    return error
            return branch.last

        tasks = [
            asyncio.create_task(answer(p.fork(detached=True), text[start:end]))
            for start, end in chunks
        ]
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
