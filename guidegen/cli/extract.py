"""`guidegen extract`: extract a value of a schema from each row of some files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from guidegen.cli import batch_options, options
from guidegen.errors import InputError


@options.takes_model("overflow")
def extract(
    model: options.ModelChoice,
    files: Annotated[
        list[Path],
        Argument(help="CSV, xlsx, JSON, JSON Lines or text files, folders, or - to read a pipe."),
    ],
    schema: Annotated[
        str | None,
        Option(metavar="FILE", help="A JSON Schema as JSON or YAML, or module:Class."),
    ] = None,
    fields: Annotated[
        list[str] | None,
        Option(
            "--field",
            "-f",
            metavar="NAME:TYPE",
            help="A field to extract, instead of --schema. TYPE is "
            "str, int, float, bool, date, quote, a|b|c, list[TYPE], or TYPE? to allow null.",
        ),
    ] = None,
    column: Annotated[str, Option(metavar="NAME", help="The column with the text.")] = "text",
    instructions: Annotated[str | None, Option(help="The task, in your own words.")] = None,
    examples: Annotated[
        Path | None, Option(metavar="FILE", help="Worked examples: rows with a text and a value.")
    ] = None,
    output: batch_options.OutputFile = None,
    to: batch_options.To = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page for checking the results.")
    ] = None,
    overwrite: batch_options.Overwrite = False,
    show_prompt: options.ShowPrompt = False,
    kind: batch_options.Format = None,
    encoding: batch_options.Encoding = None,
    sheet: batch_options.Sheet = None,
    max_tokens: options.MaxTokens = None,
    ray: batch_options.Ray = None,
    workers: batch_options.Workers = None,
) -> None:
    """Extract a value of a schema from each row of some files."""
    from guidegen.batch.destination import Destination
    from guidegen.batch.job_kinds import extraction_job, read_examples
    from guidegen.batch.rows import ReadOptions, Table
    from guidegen.cli.batch import run_job
    from guidegen.cli.display import note
    from guidegen.cli.mappers import RayMapperOpener, open_local_mapper
    from guidegen.extraction.schemas import folder_of_code, load_schema, schema_of_fields

    if bool(schema) == bool(fields):
        raise InputError("Say what to extract, with either --schema FILE or --field NAME:TYPE.")
    if workers and ray is None:
        raise InputError("--workers goes with --ray. For this machine alone, add --ray local.")
    job = extraction_job(
        load_schema(schema) if schema else schema_of_fields(fields or []),
        schema or "--field",
        column,
        instructions=instructions,
        examples=read_examples(examples, note) if examples else [],
        max_tokens=max_tokens,
    )
    code = folder_of_code(schema or "")
    open_mapper = open_local_mapper if ray is None else RayMapperOpener(ray, workers, code, note)

    destination = Destination(None if output == Path("-") else output, to, overwrite, report)
    task_files = [Path(name) for name in (schema, examples) if name]
    destination.check([*files, *task_files])
    read_options = ReadOptions((column,), note, kind, encoding, sheet, "Choose one with --column.")
    with Table(files, read_options, exclude=[*task_files, *destination.paths]) as table:
        run_job(
            job,
            table,
            destination,
            model,
            show_prompt=show_prompt,
            report_column=column,
            open_mapper=open_mapper,
        )
