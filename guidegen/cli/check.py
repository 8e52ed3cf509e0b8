"""`guidegen check`: find the errors in a template, grammar or schema without a model."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

from guidegen.cli.options import path_or_bundled
from guidegen.errors import GuidegenError

_KINDS: dict[str, Literal["schema", "grammar"]] = {
    ".json": "schema",
    ".yaml": "schema",
    ".yml": "schema",
    ".lark": "grammar",
    ".gbnf": "grammar",
}


def check(
    file: Annotated[
        str,
        Argument(help="A grammar (.lark, .gbnf), a schema (.json, .yaml), a template or its name."),
    ],
) -> None:
    """Check a template, grammar or schema without a model."""
    from guidegen.constraints import prepare
    from guidegen.programs.program import Program
    from guidegen.records.calls import Constraint

    path = path_or_bundled(file)
    if kind := _KINDS.get(path.suffix.lower()):
        try:
            source = _schema_in(path) if kind == "schema" else path
            prepare(Constraint(kind, source))
        except GuidegenError as error:
            raise (error if path.name in str(error) else error.inside(file)) from None
        print(f"{file}: a valid {kind}")
    else:
        program = Program.from_file(path)
        print(f"{file}: a valid template")
        print(f"inputs: {', '.join(program.inputs) or 'none'}")
        print(f"captures: {', '.join(program.captures) or 'none'}")


def _schema_in(path: Path) -> Any:
    """Return the schema in a file, as an extractor would understand it."""
    from guidegen.constraints import schema_document
    from guidegen.extraction.mistakes import intended_schema
    from guidegen.extraction.schemas import load_schema

    is_json = path.suffix.lower() == ".json"  # Only JSON may hold a bare `true`.
    return intended_schema(schema_document(path if is_json else load_schema(str(path))))
