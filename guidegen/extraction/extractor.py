"""The program that turns a text into a value of a schema."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from guidegen.constraints.json_schema import close_objects, schema_document
from guidegen.constraints.languages import prepare
from guidegen.errors import GuidegenError, InputError
from guidegen.programs.arguments import checked
from guidegen.programs.program import Program
from guidegen.programs.transcript import Transcript
from guidegen.records.calls import Constraint
from guidegen.records.outputs import jsonable

_INSTRUCTIONS = "Extract the details from the user's text as JSON."


def extractor(
    schema: Any,
    *,
    instructions: str | None = None,
    examples: Iterable[Mapping[str, Any] | tuple[str, Any]] = (),
    **arguments: Any,
) -> Program:
    """A program with the input `text` and the capture `value`. Other arguments go to `gen`.

    Each example is `{"text": ..., "value": ...}`, or such a pair. Objects take no keys but those
    that the schema lists, unless it says otherwise. All that rows share comes first in the prompt,
    so that it is computed once.
    """
    document = schema_document(schema)
    schema = close_objects(document) if isinstance(schema, Mapping | Path | str) else schema
    checked("gen", {"schema": schema, **arguments})
    prepare(Constraint("schema", schema, arguments.get("whitespace")))
    pairs = [_read_example(example, n, schema) for n, example in enumerate(examples, start=1)]
    # Examples show the fields better than a list of them does.
    task = "\n".join(filter(None, [instructions or _INSTRUCTIONS, _fields(document, bool(pairs))]))

    async def extract(p: Transcript, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"The text to extract from must be a string, not {text!r:.60}.")
        if not p.can_chat:
            shown = "".join(f"Text: {source}\nJSON: {answer}\n\n" for source, answer in pairs)
            p.write(f"{task}\n\n{shown}Text: {text}\nJSON: ")
            await p.gen("value", schema=schema, source=text, **arguments)
            return
        with p.system():
            p.write(task)
        for source, answer in pairs:
            p.chat([{"role": "user", "content": source}, {"role": "assistant", "content": answer}])
        with p.user():
            p.write(text)
        with p.assistant():
            await p.gen("value", schema=schema, source=text, **arguments)

    return Program(extract)


def _read_example(example: Any, number: int, schema: Any) -> tuple[str, str]:
    match example:
        case {"text": str(text), "value": value} | (str(text), value):
            answer = json.dumps(jsonable(value), ensure_ascii=False)
        case _:
            raise InputError(f'Example {number} must have a "text" and a "value": {example!r:.80}')
    try:
        prepare(Constraint("schema", schema)).value(answer)
    except GuidegenError as error:
        raise InputError(
            f"The value of example {number} does not fit the schema. {error}"
        ) from None
    return text, answer


def _fields(document: Any, described_only: bool) -> str:
    """A line for each of the top object's fields."""
    properties = document.get("properties", {}) if isinstance(document, dict) else {}
    lines = []
    for name, field in properties.items():
        description = field.get("description") if isinstance(field, dict) else None
        if description or not described_only:
            lines.append(f"- {name}: {description}" if description else f"- {name}")
    return "\n".join(["Fields:", *lines]) if lines else ""
