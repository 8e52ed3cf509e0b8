"""`guidegen extract`: extract a value of a schema from each row of some files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from guidegen.cli import batch_options, options, task_options


@options.takes_model("overflow")
@task_options.takes_task
@task_options.takes_reading
def extract(
    model: options.ModelChoice,
    files: Annotated[
        list[Path],
        Argument(help="CSV, xlsx, JSON, JSON Lines or text files, folders, or - to read a pipe."),
    ],
    task: task_options.TaskChoice,
    reading: task_options.ReadChoice,
    output: batch_options.OutputFile = None,
    to: batch_options.To = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page for checking the results.")
    ] = None,
    overwrite: batch_options.Overwrite = False,
    show_prompt: options.ShowPrompt = False,
    ray: batch_options.Ray = None,
    workers: batch_options.Workers = None,
) -> None:
    """Extract a value of a schema from each row of some files."""
    from guidegen.batch.destination import Destination
    from guidegen.batch.rows import Table
    from guidegen.cli.batch import run_job
    from guidegen.cli.mappers import mapper_opener

    open_mapper = mapper_opener(ray, workers, task.schema)
    job = task.job()
    destination = Destination(None if output == Path("-") else output, to, overwrite, report)
    destination.check([*files, *task.files])
    excluded = [*task.files, *destination.paths]
    with Table(files, reading.options(task.column), exclude=excluded) as table:
        run_job(
            job,
            table,
            destination,
            model,
            show_prompt=show_prompt,
            report_column=task.column,
            open_mapper=open_mapper,
        )
