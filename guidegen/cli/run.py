"""`guidegen run`: run a template once, or for each row of a file."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Option

from guidegen.cli import options
from guidegen.errors import InputError
from guidegen.files import read_text


def run(
    template: Annotated[str, Argument(help="A Jinja file, or the name of a bundled template.")],
    model: options.ModelName = None,
    variables: Annotated[
        list[str] | None,
        Option(
            "--var",
            "-v",
            metavar="NAME=VALUE",
            help="An input, as text. NAME:=VALUE reads JSON, and NAME@=FILE reads a file's text.",
        ),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    quantize: options.Quantize = None,
    context: options.Context = None,
) -> None:
    """Run a template, and show its text as it is written."""
    from guidegen.cli.display import LiveText
    from guidegen.programs.arguments import checked
    from guidegen.programs.program import Program

    program = Program.from_file(options.path_or_bundled(template))
    inputs = dict(map(_read_variable, variables or []))
    settings = checked("run", {"max_tokens": max_tokens, "temperature": temperature, "seed": seed})
    program.check_inputs(inputs)
    with (
        _opened(output) as file,
        options.load_model(model, device, dtype, quantize, context) as lm,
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
