"""`guidegen run`: run a template once, or for each row of a file."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Option

from guidegen.cli import batch_options, options
from guidegen.errors import InputError
from guidegen.files import read_text


@options.takes_model()
def run(
    model: options.ModelChoice,
    template: Annotated[str, Argument(help="A Jinja file, or the name of a bundled template.")],
    variables: Annotated[
        list[str] | None,
        Option(
            "--var",
            "-v",
            metavar="NAME=VALUE",
            help="An input, as text. NAME:=VALUE reads JSON, and NAME@=FILE reads a file's text.",
        ),
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option(
            "--inputs",
            metavar="FILE",
            help="Run once for each row of this file or folder. Its columns are the inputs.",
        ),
    ] = None,
    output: batch_options.OutputFile = None,
    to: batch_options.To = None,
    overwrite: batch_options.Overwrite = False,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    kind: batch_options.Format = None,
    encoding: batch_options.Encoding = None,
    sheet: batch_options.Sheet = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
) -> None:
    """Run a template, and show its text as it is written. Or run it for each row of a file."""
    from guidegen.batch.rows import Reading
    from guidegen.cli.batch import Target, note
    from guidegen.cli.display import LiveText
    from guidegen.cli.run_rows import run_rows
    from guidegen.programs.arguments import checked
    from guidegen.programs.program import Program

    path = options.path_or_bundled(template)
    program = Program.from_file(path)
    inputs = dict(map(_read_variable, variables or []))
    settings = checked("run", {"max_tokens": max_tokens, "temperature": temperature, "seed": seed})
    target = Target(None if output == Path("-") else output, to, overwrite)
    if files:
        names = tuple(name for name in program.inputs if name not in inputs)
        reading = Reading(names, note, kind, encoding, sheet, "The template's inputs need columns.")
        run_rows(program, path, inputs, files, reading, target, model, settings, as_json)
        return
    if to or kind or encoding or sheet:
        raise InputError("--to, --format, --encoding and --sheet go with --inputs FILE.")
    program.check_inputs(inputs)
    _check_output(target.output, overwrite)
    with (
        options.load_model(model) as lm,
        _opened(target.output) as file,
        closing(LiveText(file)) as display,
        lm.stream(program, inputs, on_progress=display.show_progress, **settings) as stream,
    ):
        if as_json:
            print(json.dumps(stream.result().to_dict(), ensure_ascii=False), file=file)
        else:
            for chunk in stream:
                display.show(chunk)


def _read_variable(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals or not name.rstrip(":@").isidentifier():
        raise InputError(f'-v needs NAME=VALUE, not "{assignment}".')
    if name.endswith("@"):
        return name[:-1], read_text(Path(value))
    if not name.endswith(":"):
        return name, value
    try:
        return name[:-1], json.loads(value)
    except ValueError as error:
        raise InputError(f"-v {name}= needs JSON, and {value!r} is not: {error}.") from None


def _check_output(path: Path | None, overwrite: bool) -> None:
    """Before the model loads. The file is opened after, so that a failed load leaves it whole."""
    from guidegen.batch.output import holds_data, is_stream

    if path and not path.parent.is_dir():
        raise InputError("Cannot write the file: its folder does not exist.").at(str(path))
    if path and holds_data(path) and not is_stream(path) and not overwrite:
        raise InputError("The file exists already. Name another, or give --overwrite.").at(
            str(path)
        )


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    try:
        file = path.open("w", encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the file: {error.strerror}.").at(str(path)) from None
    with file:
        yield file
