"""A program over the rows of a table: one line for each row, in order."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from guidegen.errors import BudgetWarning, InputError, ModelError
from guidegen.extraction.journal import Identity
from guidegen.extraction.lines import Line, failed
from guidegen.extraction.rows import Row, Table
from guidegen.extraction.writers import Layout
from guidegen.programs.program import Program
from guidegen.records.result import Result

Inputs = Mapping[str, Any]
Mapper = Callable[[Program, Iterable[Inputs]], Iterator[Result]]
"""A model's `map`, set to return its errors."""

_MODEL_FAILURES_IN_A_ROW = 20


@dataclass(frozen=True)
class Job:
    program: Program
    inputs_of: Callable[[Row], Inputs]
    """It raises InputError for a row that cannot be run."""
    line_of: Callable[[Result], Line]
    layout: Layout
    identity: Identity

    def lines(self, table: Table, run: Mapper, start: int) -> Iterator[tuple[Row, Line]]:
        """The rows from number `start` on.

        A model that fails on row after row is down. Those rows get no lines, so that they are run
        when the job is resumed.
        """
        held: list[tuple[Row, Line]] = []
        failures = 0
        for number, row, outcome in self._outcomes(table, run, start):
            line: Line = {"row": number} | ({"file": row.file} if row.file else {})
            if isinstance(outcome, Result):
                line |= self.line_of(outcome)
                failures = 0
            else:
                line |= failed(row.place, outcome)
                failures += isinstance(outcome, ModelError)
            held.append((row, line))
            if failures == _MODEL_FAILURES_IN_A_ROW:
                raise ModelError(f"The model failed on {failures} rows in a row. {outcome}")
            if not failures:
                yield from held
                held.clear()
        yield from held

    def _outcomes(
        self, table: Table, run: Mapper, start: int
    ) -> Iterator[tuple[int, Row, Result | BaseException]]:
        # The model reads ahead of what is written, so each has its own way through the table.
        ahead = map(self._prepared, islice(table, start, None))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BudgetWarning)  # Each line says so for itself.
            results = run(self.program, (x for x in ahead if not isinstance(x, InputError)))
            for number, row in islice(enumerate(table), start, None):
                if isinstance(fault := self._prepared(row), InputError):
                    yield number, row, fault
                else:
                    result = next(results)
                    yield number, row, result.error or result

    def _prepared(self, row: Row) -> Inputs | InputError:
        try:
            return InputError(row.error) if row.error else self.inputs_of(row)
        except InputError as error:
            return error
