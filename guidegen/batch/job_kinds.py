"""The two kinds of job: extracting a schema's values, and running a template."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from guidegen.batch import lines
from guidegen.batch.job import Inputs, Job
from guidegen.batch.journal import Identity
from guidegen.batch.rows import Reading, Row, Table
from guidegen.batch.writers import Layout
from guidegen.constraints import close_objects, schema_document
from guidegen.errors import ConstraintError, InputError
from guidegen.extraction.extractor import extractor
from guidegen.programs.program import Program

Example = tuple[str, Any]


def extraction_job(
    schema: Any,
    place: str,
    column: str,
    instructions: str | None,
    examples: Sequence[Example],
    max_tokens: int | None,
) -> Job:
    """`place` says where the schema came from."""

    def inputs_of(row: Row) -> Inputs:
        text = row.pick([column]).get(column)
        if text is None or (isinstance(text, str) and not text.strip()):
            raise InputError(f'There is no text under "{column}".')
        if not isinstance(text, str):
            raise InputError(f'"{column}" must be a string, not {json.dumps(text):.40}.')
        return {"text": text}

    try:
        program = extractor(
            schema, instructions=instructions, examples=examples, max_tokens=max_tokens
        )
    except ConstraintError as error:
        raise ConstraintError(str(error)).at(place) from None
    identity = {
        "schema": schema_document(schema),
        "column": column,
        "instructions": instructions,
        "examples": examples,
        "token budget": max_tokens,
    }
    return Job(program, inputs_of, lines.extracted, _layout(schema), identity)


def template_job(
    program: Program, variables: Mapping[str, Any], identity: Identity, in_full: bool
) -> Job:
    """A row's columns fill the inputs that `variables` leave open."""
    names = [name for name in program.inputs if name not in variables]

    def inputs_of(row: Row) -> Inputs:
        inputs = row.pick(names) | dict(variables)
        program.check_inputs(inputs)
        return inputs

    # A call whose name is computed is not among the captures.
    layout = Layout("values", program.captures, True, ("text", "finish_reason"))
    line_of = lines.captured_in_full if in_full else lines.captured
    identity = {**identity, "variables": variables, "--json option": in_full}
    return Job(program, inputs_of, line_of, layout, identity)


def read_examples(path: Path, note: Callable[[str], None]) -> list[Example]:
    """Rows with a `text` and a `value`. A spreadsheet's cell holds the value as JSON."""
    examples = []
    with Table([path], Reading(("text", "value"), note)) as table:
        for row in table:
            cells = row.pick(["text", "value"])
            if row.error or "value" not in cells or not isinstance(cells.get("text"), str):
                fault = row.error or 'An example needs a "text" and a "value".'
                raise InputError(fault).at(row.place)
            value = cells["value"]
            if isinstance(value, str) and path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
                try:
                    value = json.loads(value)
                except ValueError as error:
                    raise InputError(f"The value must be JSON. {error}.").at(row.place) from None
            examples.append((cells["text"], value))
    return examples


def _layout(schema: Any) -> Layout:
    """A column for each of the top object's properties."""
    if not isinstance(schema, Mapping):  # What a Python type writes may differ from what it reads.
        schema = TypeAdapter(schema).json_schema(mode="serialization")
    closed: Any = close_objects(schema)
    fields = list(closed.get("properties", {}))
    is_whole = (
        bool(fields)
        and closed.get("type") == "object"
        and closed.get("additionalProperties") is False
        and "patternProperties" not in closed
    )
    return Layout("value", fields, not is_whole, ("least_sure", "confidence", "finish_reason"))
