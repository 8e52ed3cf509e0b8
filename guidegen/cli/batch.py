"""Running a job from the command line: where it writes, its progress, and its last words."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console
from typer import Exit

from guidegen.batch.job import Job
from guidegen.batch.journal import Identity, digest
from guidegen.batch.lines import Line
from guidegen.batch.output import Output, journal_path
from guidegen.batch.report import check_report, write_report
from guidegen.batch.rows import Row, Table
from guidegen.batch.writers import Csv, JsonLines, Writer
from guidegen.cli.identity import choice_identity
from guidegen.cli.options import ModelChoice
from guidegen.cli.runners import Runner, in_this_process
from guidegen.errors import GuidegenError, InputError

INTERRUPTED = 130
_SEPARATORS = {"csv": ",", "tsv": "\t"}


@dataclass(frozen=True)
class Target:
    """The files that a job writes."""

    output: Path | None
    to: str | None
    overwrite: bool
    report: Path | None = None

    @property
    def paths(self) -> list[Path]:
        journal = self.output and journal_path(self.output)
        return [path for path in (self.output, journal, self.report) if path]

    def check(self, inputs: Iterable[Path]) -> None:
        """Raise for a file that must not be written, whatever is asked."""
        try:
            self._check(inputs)
        except OSError as error:
            raise InputError(f"{error.strerror}.").at(str(error.filename)[:80]) from None

    def _check(self, inputs: Iterable[Path]) -> None:
        for path in filter(None, (self.output, self.report)):
            if path.is_dir():
                raise InputError("This is a folder. Name a file to write.").at(str(path))
            if not path.parent.is_dir():
                raise InputError(f"There is no folder {path.parent}.").at(str(path))
        if self.output and self.output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
            raise InputError(
                "Results are written as .jsonl, .csv or .tsv. A spreadsheet opens the last two."
            ).at(str(self.output))
        taken = [path for path in inputs if not path.is_dir()]
        for path in self.paths:
            if any(_is_same_file(path, other) for other in taken):
                raise InputError("The command uses this file already. Name another.").at(str(path))
            taken.append(path)

    def writer(self, job: Job, table: Table) -> tuple[str, Writer]:
        name = self.to or (self.output.suffix.lower()[1:] if self.output else "")
        if name not in _SEPARATORS:
            return "jsonl", JsonLines()
        return name, Csv(table, job.layout, _SEPARATORS[name], bom=self.output is not None)


def note(message: object) -> None:
    print(message, file=sys.stderr)


def run_job(
    job: Job,
    table: Table,
    target: Target,
    model: ModelChoice,
    settings: Mapping[str, Any],
    report_column: str = "",
    runner: Runner = in_this_process,
) -> None:
    """Write the rows that are not written yet. Exit with 1 if any of the job's rows failed."""
    form, writer = target.writer(job, table)

    def identity() -> Identity:
        return {
            "input": table.digest,
            **job.identity,
            "model": choice_identity(model),
            "settings": settings,
            "output format": form,
        }

    with Output(target.output, table, writer) as output:
        output.resume(identity(), target.overwrite)
        if target.report and not target.overwrite:
            check_report(target.report, digest(identity()))
        done, total = output.tally.rows, len(table)
        if done:
            note(f"{target.output}: {done:,} of {total:,} rows were done by an earlier run.")
        with _saying_how_to_go_on(output, total):
            if done < total:
                with (
                    runner(job, model, settings, total - done) as run,
                    _progress(output, total) as add,
                ):
                    output.begin(identity())
                    for row, line in job.lines(table, run, done):
                        add(row, line)
            else:
                output.begin(identity())
            if target.report:
                write_report(target.report, output, report_column, digest(identity()))
    if output.tally.first_error:
        note(f"The first error: {output.tally.first_error}")
    note(output.tally)
    raise Exit(1 if output.tally.failed else 0)


@contextmanager
def _saying_how_to_go_on(output: Output, total: int) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, GuidegenError) as error:
        if done := output.tally.rows:
            advice = "The same command goes on from there."
            if not output.can_resume:
                advice = "With -o FILE, a run that is stopped can go on."
            elif done == total:
                advice = "The same command, without --overwrite, writes the report."
            note(f"Stopped after {done:,} of {total:,} rows. {advice}")
        if isinstance(error, KeyboardInterrupt):
            raise Exit(INTERRUPTED) from None
        raise


@contextmanager
def _progress(output: Output, total: int) -> Iterator[Callable[[Row, Line], None]]:
    """A function that adds a row, with a bar on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield output.add
        return
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "rows, {task.fields[failed]} failed,",
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=300,  # Rows finish in bursts, a batch at a time.
    )
    task = bar.add_task("", total=total, completed=output.tally.rows, failed=output.tally.failed)
    shares_terminal = not output.can_resume and sys.stdout.isatty()

    def add(row: Row, line: Line) -> None:
        if shares_terminal:
            bar.stop()
        output.add(row, line)
        bar.update(task, advance=1, failed=output.tally.failed)
        bar.start()

    with bar:
        yield add


def _is_same_file(path: Path, other: Path) -> bool:
    if path.is_file() and other.is_file():
        return path.samefile(other)
    return not path.exists() and path.resolve() == other.resolve()
