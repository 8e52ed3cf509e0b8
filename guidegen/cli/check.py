"""`guidegen check`: find the errors in a template, grammar or schema without a model."""

from typing import Annotated, Literal

from typer import Argument

from guidegen.cli.options import path_or_bundled
from guidegen.errors import GuidegenError

_KINDS: dict[str, Literal["schema", "grammar"]] = {
    ".json": "schema",
    ".lark": "grammar",
    ".gbnf": "grammar",
}


def check(
    file: Annotated[
        str,
        Argument(help="A grammar (.lark, .gbnf), a schema (.json), a template, or a bundled name."),
    ],
) -> None:
    """Check a template, grammar or schema without a model."""
    from guidegen.constraints import prepare
    from guidegen.programs.program import Program
    from guidegen.records.calls import Constraint

    path = path_or_bundled(file)
    if kind := _KINDS.get(path.suffix.lower()):
        try:
            prepare(Constraint(kind, path))
        except GuidegenError as error:
            raise (error if path.name in str(error) else error.inside(file)) from None
        print(f"{file}: a valid {kind}")
    else:
        program = Program.from_file(path)
        print(f"{file}: a valid template")
        print(f"inputs: {', '.join(program.inputs) or 'none'}")
        print(f"captures: {', '.join(program.captures) or 'none'}")
