"""`AnswerForm`: how the model writes a schema's values, where that is not as the user gets them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from guidegen.constraints import (
    Language,
    Rejection,
    Validating,
    prepare,
    schema_document,
    schema_positions,
)
from guidegen.extraction.form.nulls import OmittedNulls
from guidegen.programs.fields import TokenEvidence, located
from guidegen.records.calls import AnswerReader, Constraint
from guidegen.records.json_text import parts_of, pointer, span_of
from guidegen.records.outputs import Choice


class AnswerForm:
    """The form in which the model writes the answers of one schema.

    With `omit_nulls`, the model may leave out a required key whose value is null.
    """

    def __init__(
        self, schema: Any, *, whitespace: str | int | None = None, omit_nulls: bool = False
    ) -> None:
        self.schema = schema
        self.whitespace = whitespace
        self.document = schema_document(schema)
        nulls = OmittedNulls(schema_positions(self.document)) if omit_nulls else None
        self.nulls = nulls if nulls and nulls.rewritten else None

    def schema_for(self, text: str) -> Any:
        """Return what to pass as the `schema=` of a `gen` whose `source=` is `text`.

        That call's text, value and fields are then the user's. Only its tokens are as the model
        wrote them. With nothing to rewrite, this is the user's schema itself.
        """
        return _Reader(self, text) if self.nulls else self.schema

    def language(self, text: str) -> Language:
        """Return the language that checks the user's JSON for `text`, with its quotes."""
        return prepare(Constraint("schema", self.schema, quoted=text))

    def written(self, text: str, answer: str) -> str:
        """Return the valid JSON `answer` for an example's `text`, as the model should write it."""
        return self.nulls.leave_out(answer, None) if self.nulls else answer


class _Reader(AnswerReader):
    """Reads what the model writes for one text."""

    def __init__(self, form: AnswerForm, text: str) -> None:
        self._form = form
        self._constraint = Constraint("schema", form.schema, form.whitespace, text)
        self._language = form.language(text)
        self.schema = _with_parts(form.document, form.nulls.rewritten if form.nulls else {})
        self.may_reject = isinstance(self._language, Validating) and self._language.may_reject

    def value(self, written: str) -> Any:
        answer = self._answer(written)
        try:
            return self._language.value(answer)
        except Rejection as rejection:
            path = next((p for p, *span, _ in parts_of(answer) if (*span,) == rejection.span), ())
            raise Rejection(str(rejection), span_of(written, path)) from rejection.__cause__

    def read(self, choice: Choice) -> Choice:
        answer, fields = self._answer(choice.text), located(choice, self._constraint).fields
        evidence = TokenEvidence(choice)
        for path, start, end in self._form.nulls.skips(choice.text) if self._form.nulls else ():
            fields.pop(pointer(path[:-1]), None)  # An empty object was a leaf, and is one no more.
            fields[pointer(path)] = evidence.field(start, end)
        in_order = (pointer(path) for path, *_ in parts_of(answer))
        return replace(
            choice, text=answer, fields={at: fields[at] for at in in_order if at in fields}
        )

    def streamer(self) -> Callable[[Choice], Choice]:
        pieces: list[str] = []

        def convert(chunk: Choice) -> Choice:
            pieces.append(chunk.text)
            return replace(chunk, text=self._answer("".join(pieces)) if chunk.finish_reason else "")

        return convert

    def _answer(self, written: str) -> str:
        nulls = self._form.nulls
        return nulls.put_back(written, self._form.whitespace) if nulls else written


def _with_parts(node: Any, parts: dict[int, dict[str, Any]]) -> Any:
    """Return a copy of a document, with new parts in place of those that have these `id`s."""
    if isinstance(node, list):
        return [_with_parts(item, parts) for item in node]
    if isinstance(node, dict):
        return {key: _with_parts(part, parts) for key, part in parts.get(id(node), node).items()}
    return node
