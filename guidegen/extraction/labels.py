"""Reading labelled rows: texts with their right answers, as examples or for an evaluation."""

import json
from collections.abc import Iterable
from typing import Any

from guidegen.errors import GuidegenError, InputError
from guidegen.extraction.form import AnswerForm
from guidegen.extraction.task import Example
from guidegen.programs.arguments import checked_text
from guidegen.records.outputs import jsonable


def read_examples(rows: Iterable[Any], schema: Any) -> tuple[Example, ...]:
    """Return each row's text and its value as JSON, once the value is known to be valid."""
    form = AnswerForm(schema)
    return tuple(_read_example(row, number, form) for number, row in enumerate(rows, start=1))


def _read_example(example: Any, number: int, form: AnswerForm) -> Example:
    match example:
        case {"text": str(text), "value": value} | (str(text), value):
            answer = json.dumps(jsonable(value), ensure_ascii=False)
        case _:
            raise InputError(f'Example {number} must have a "text" and a "value": {example!r:.80}')
    try:
        form.language(checked_text(text)).value(answer)
    except GuidegenError as error:
        raise InputError(
            f"The value of example {number} does not fit the schema. {error}"
        ) from None
    return Example(text, answer)
