"""What is written for each row, as JSON data, and the count of how the rows went."""

from dataclasses import dataclass
from typing import Any, Self

from guidegen.errors import GuidegenError, ModelError, describe
from guidegen.records.outputs import jsonable
from guidegen.records.result import Result

Line = dict[str, Any]


def extracted(result: Result) -> Line:
    answer = result.generations[0]
    return {
        "value": jsonable(answer.value),
        "finish_reason": answer.finish_reason,
        "fields": jsonable(answer.fields),
    }


def captured(result: Result) -> Line:
    """A template's run. It counts as cut by the budget if any of its calls was."""
    reasons = [generation.finish_reason for generation in result.generations]
    return {
        "values": jsonable(dict(result)),
        "text": result.text,
        "finish_reason": "length" if "length" in reasons else next(reversed(reasons), None),
    }


def captured_in_full(result: Result) -> Line:
    return captured(result) | result.to_dict()


@dataclass(frozen=True, slots=True)
class Failure:
    """A row's error as plain data, which can cross from one process to another."""

    message: str
    is_models: bool

    @classmethod
    def of(cls, error: BaseException) -> Self:
        message = str(error) if isinstance(error, GuidegenError) else describe(error)
        return cls(message, isinstance(error, ModelError))


@dataclass(slots=True)
class Tally:
    rows: int = 0
    failed: int = 0
    cut: int = 0
    first_error: str | None = None

    def add(self, line: Line) -> None:
        self.rows += 1
        self.failed += "error" in line
        self.cut += line.get("finish_reason") == "length"
        self.first_error = self.first_error or line.get("error")

    def __str__(self) -> str:
        rows = f"{self.rows:,} row{'' if self.rows == 1 else 's'}"
        return f"{rows}: {self.failed:,} failed, {self.cut:,} cut by the token budget."
