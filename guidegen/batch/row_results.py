"""What a job keeps of each row's run, as plain data, and the counts of how the rows went."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from guidegen.errors import GuidegenError, ModelError, describe
from guidegen.records.outputs import jsonable
from guidegen.records.result import Result

RowResult = dict[str, Any]
"""One row's result as JSON data: a line of the journal, and of JSON Lines output.

It has the `row` number, the `file` if there are several, and then either an `error` or the keys
that one of the functions below gives.
"""


def extraction_result(result: Result) -> RowResult:
    """Return the value that an extractor found, with each field's confidence and span.

    If the schema only asks for a label, there are also the labels' probabilities, likeliest first.
    """
    answer = result.generations[0]
    shares = {label: round(share, 4) for label, share in (answer.probabilities or {}).items()}
    return {
        "value": jsonable(answer.value),
        "finish_reason": answer.finish_reason,
        "fields": jsonable(answer.fields),
        **({"probabilities": jsonable(shares)} if shares else {}),
    }


def template_result(result: Result) -> RowResult:
    """Return a template's captures and text. The finish reason is `length` if any call's was."""
    reasons = [generation.finish_reason for generation in result.generations]
    return {
        "values": jsonable(dict(result)),
        "text": result.text,
        "finish_reason": "length" if "length" in reasons else next(reversed(reasons), None),
    }


def detailed_template_result(result: Result) -> RowResult:
    """Return `template_result` with every call's details and the usage, for `--json`."""
    return template_result(result) | result.to_dict()


class CallPrompt(NamedTuple):
    """The name of one call of a run, and the exact text that the model was given for it."""

    name: str | None
    text: str


def prompts_of(result: Result) -> list[CallPrompt]:
    """Return the prompt of each call that a run finished, and then of the one that failed."""
    finished = [each for each in result.generations if each.finish_reason != "cancelled"]
    prompts = [CallPrompt(each.name, each.prompt) for each in finished]
    if isinstance(result.error, GuidegenError) and result.error.prompt is not None:
        prompts.append(CallPrompt(None, result.error.prompt))
    return prompts


@dataclass(frozen=True, slots=True)
class RowFailure:
    """A row's error as plain data, which can be sent from one process to another."""

    message: str
    is_model_error: bool
    """Whether the model or its server failed, so that the row itself may be fine."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        message = str(error) if isinstance(error, GuidegenError) else describe(error)
        return cls(message, isinstance(error, ModelError))


@dataclass(slots=True)
class RowCounts:
    """How many rows are done, and how many of those failed or were cut by the token budget."""

    rows: int = 0
    failed: int = 0
    cut: int = 0
    first_error: str | None = None

    def add(self, result: RowResult) -> None:
        self.rows += 1
        self.failed += "error" in result
        self.cut += result.get("finish_reason") == "length"
        self.first_error = self.first_error or result.get("error")

    def __str__(self) -> str:
        rows = f"{self.rows:,} row{'' if self.rows == 1 else 's'}"
        return f"{rows}: {self.failed:,} failed, {self.cut:,} cut by the token budget."
