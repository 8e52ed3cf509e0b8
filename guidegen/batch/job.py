"""A program over the rows of a table: one line for each row, in order."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from guidegen.batch.journal import Identity
from guidegen.batch.lines import Failure, Line
from guidegen.batch.rows import Row, Table
from guidegen.batch.writers import Layout
from guidegen.errors import BudgetWarning, InputError, ModelError
from guidegen.programs.program import Program
from guidegen.records.result import Result

Inputs = Mapping[str, Any]
Outcome = Line | Failure
Mapper = Callable[[Iterable[Inputs]], Iterator[Outcome]]
"""Runs a job's program on each of some inputs, wherever it may, and answers in their order."""

_MODEL_FAILURES_IN_A_ROW = 20


class Maps(Protocol):
    """A Model, as far as a job needs one."""

    @property
    def map(self) -> Callable[..., Iterator[Result]]: ...


@dataclass(frozen=True)
class Job:
    program: Program
    inputs_of: Callable[[Row], Inputs]
    """It raises InputError for a row that cannot be run."""
    line_of: Callable[[Result], Line]
    layout: Layout
    identity: Identity

    def mapper(self, model: Maps, settings: Mapping[str, Any]) -> Mapper:
        return lambda inputs: outcomes(model, self.program, inputs, self.line_of, settings)

    def lines(self, table: Table, run: Mapper, start: int) -> Iterator[tuple[Row, Line]]:
        """The rows from number `start` on.

        A model that fails on row after row is down. Those rows get no lines, so that they are run
        when the job is resumed.
        """
        held: list[tuple[Row, Line]] = []
        failures = 0
        for number, row, outcome in self._outcomes(table, run, start):
            line: Line = {"row": number} | ({"file": row.file} if row.file else {})
            if isinstance(outcome, Failure):
                line["error"] = f"{row.place}: {outcome.message}"
                failures += outcome.is_models
                if failures == _MODEL_FAILURES_IN_A_ROW:
                    cause = outcome.message
                    raise ModelError(f"The model failed on {failures} rows in a row. {cause}")
            else:
                line |= outcome
                failures = 0
            held.append((row, line))
            if not failures:
                yield from held
                held.clear()
        yield from held

    def _outcomes(
        self, table: Table, run: Mapper, start: int
    ) -> Iterator[tuple[int, Row, Outcome]]:
        # The model reads ahead of what is written, so each has its own way through the table.
        ahead = map(self._prepared, islice(table, start, None))
        results = run(inputs for inputs in ahead if not isinstance(inputs, InputError))
        for number, row in islice(enumerate(table), start, None):
            fault = self._prepared(row)
            yield number, row, Failure.of(fault) if isinstance(fault, InputError) else next(results)

    def _prepared(self, row: Row) -> Inputs | InputError:
        try:
            return InputError(row.error) if row.error else self.inputs_of(row)
        except InputError as error:
            return error


def outcomes(
    model: Maps,
    program: Program,
    inputs: Iterable[Inputs],
    line_of: Callable[[Result], Line],
    settings: Mapping[str, Any],
) -> Iterator[Outcome]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BudgetWarning)  # Each line says so for itself.
        for result in model.map(program, inputs, errors="return", **settings):
            yield Failure.of(result.error) if result.error else line_of(result)
